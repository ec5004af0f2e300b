"""Deep Lake 4, on a local disk."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.peers import ENVS
from feedrate.peers.columns import by_shard, stacked, stacks
from feedrate.plugins import Field, Records, Task

TITLE = "Deep Lake"
LIBRARIES = ("deeplake",)
REQUIREMENTS = ENVS / "deeplake.txt"
OFFLINE = True  # its reports of usage cannot be turned off

# A column that is not nullable gives None for these.
_EMPTY = {"bytes": b"", "array": b"", "text": ""}


def _type(field: Field) -> Any:
    from deeplake import types

    # Its Image decodes more slowly than Pillow, and its Array is slow to gather from.
    plain = {"int": types.Int64, "float": types.Float64, "text": types.Text}
    own = plain.get(field.kind, types.Bytes)()
    return types.Nullable(own) if field.optional else own


def write(records: Records, folder: Path) -> None:
    import deeplake

    dataset = deeplake.create(str(folder))
    for field in records.fields:
        dataset.add_column(field.name, _type(field))
    for columns in by_shard(records):
        dataset.append(columns)
        dataset.commit()


def _restored(field: Field, column: Any) -> Any:
    if field.kind not in _EMPTY:
        if isinstance(column, np.ndarray):
            return column.tolist()
        return [None if value is None else np.asarray(value).item() for value in column]
    return column if field.optional else [value or _EMPTY[field.kind] for value in column]


def read(folder: Path, fields: Sequence[Field]) -> Iterator[dict[str, Any]]:
    import deeplake

    names = [field.name for field in fields]
    for batch in deeplake.open_read_only(str(folder)).batches(64):
        columns = [_restored(field, batch[field.name]) for field in fields]
        for row in zip(*columns, strict=True):
            yield dict(zip(names, row, strict=True))


class _Rows:
    """Its own `pytorch()` asks for one value at a time, which takes several times as long."""

    def __init__(self, task: Task) -> None:
        self._path, self._fields = str(task.path), task.fields
        self._dataset: Any = None  # opened by each worker, as it does not survive a fork

    def __getitems__(self, indices: list[int]) -> dict[str, Any]:
        import deeplake

        if self._dataset is None:
            self._dataset = deeplake.open_read_only(self._path)
        run = range(indices[0], indices[0] + len(indices))
        rows = slice(run.start, run.stop) if indices == [*run] else indices
        asked = [(field, self._dataset[field.name].get_async(rows)) for field in self._fields]
        columns = [(field, _restored(field, future.result())) for field, future in asked]
        return {field.name: stacked(field, own) if stacks(field) else own for field, own in columns}


def loader(task: Task) -> Any:
    return task.data_loader(_Rows(task))
