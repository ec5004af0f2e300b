"""LMDB, which maps keys to bytes and leaves their layout to its user.

A key is the record's index, as 8 bytes, big-endian. A value begins with the length of each field,
as little-endian int64, or -1 where it is absent. The fields follow: bytes as they are, arrays in C
order, text in UTF-8, and numbers as little-endian int64 or float64. `fields.json` lists them.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from feedrate.peers import ENVS
from feedrate.peers.columns import stacked, stacks, stored
from feedrate.plugins import Field, Records, Task

TITLE = "LMDB"
LIBRARIES = ("lmdb",)
REQUIREMENTS = ENVS / "lmdb.txt"

_KEY = struct.Struct(">Q")
_NUMBERS = {"int": struct.Struct("<q"), "float": struct.Struct("<d")}
# LMDB refuses to open a file twice in a process, or in one that was forked from it.
_OPEN: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()


def _encoded(field: Field, value: Any) -> bytes:
    if field.kind in _NUMBERS:
        return _NUMBERS[field.kind].pack(value)
    return value.encode() if field.kind == "text" else stored(value)


def _value(record: dict[str, Any], fields: Sequence[Field]) -> bytes:
    parts = [None if record[f.name] is None else _encoded(f, record[f.name]) for f in fields]
    lengths = [-1 if part is None else len(part) for part in parts]
    return b"".join([struct.pack(f"<{len(parts)}q", *lengths), *filter(None, parts)])


def write(records: Records, folder: Path) -> None:
    import lmdb

    fields = records.fields[:-1]
    keys = ("name", "kind", "dtype", "shape")
    layout = [{key: asdict(field)[key] for key in keys} for field in fields]
    (folder / "fields.json").write_text(json.dumps(layout))
    pairs = ((_KEY.pack(record["index"]), _value(record, fields)) for record in records)
    room = (1 << 40) + 2 * records.size  # address space only: the file grows as it is filled
    with lmdb.open(str(folder), map_size=room, lock=False, sync=False) as environment:
        for shard in records.shards:  # a transaction holds its pages in memory
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(islice(pairs, len(shard)), append=True)
        environment.sync(True)


def _environment(folder: Path, readahead: bool) -> Any:
    import lmdb

    status = (folder / "data.mdb").stat()
    if (environment := _OPEN.get(key := (status.st_dev, status.st_ino))) is None:
        environment = lmdb.open(str(folder), readonly=True, lock=False, readahead=readahead)
        _OPEN[key] = environment
    return environment


def _decoded(field: Field, views: list[Any]) -> Any:
    """Each is copied, as a view of the map ends with its transaction."""
    if stacks(field):
        return stacked(field, views)
    if field.kind in _NUMBERS:
        unpack = _NUMBERS[field.kind].unpack
        return [None if view is None else unpack(view)[0] for view in views]
    if field.kind == "text":
        return [None if view is None else str(view, "utf-8") for view in views]
    return [None if view is None else view.tobytes() for view in views]


class _Rows:
    def __init__(self, folder: Path, fields: Sequence[Field], readahead: bool) -> None:
        self._folder, self._fields, self._readahead = folder, fields[:-1], readahead
        self._names = [own["name"] for own in json.loads((folder / "fields.json").read_bytes())]
        self._environment: Any = None  # opened by each worker

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        if self._environment is None:
            self._environment = _environment(self._folder, self._readahead)
        with self._environment.begin(buffers=True) as transaction:
            values = [*map(transaction.get, map(_KEY.pack, indices))]
            if any(value is None for value in values):
                raise KeyError(f"{self._folder} has no record {indices[values.index(None)]}")
            return self._columns(values) | {"index": indices}

    def _columns(self, values: list[memoryview]) -> dict[str, Any]:
        head, columns = 8 * len(self._names), {}
        heads = np.frombuffer(b"".join([value[:head] for value in values]), "<i8")
        lengths = heads.reshape(len(values), len(self._names))
        ends = head + np.maximum(lengths, 0).cumsum(axis=1)
        for field in self._fields:
            at = self._names.index(field.name)
            spans = zip(values, ends[:, at].tolist(), lengths[:, at].tolist(), strict=True)
            views = [None if size < 0 else value[end - size : end] for value, end, size in spans]
            columns[field.name] = _decoded(field, views)
        return columns


def read(folder: Path, fields: Sequence[Field]) -> Iterator[dict[str, Any]]:
    rows, environment = _Rows(folder, fields, True), _environment(folder, True)
    for index in range(environment.stat()["entries"]):
        columns = rows.__getitems__([index])
        yield {
            f.name: columns[f.name].tobytes() if stacks(f) else columns[f.name][0] for f in fields
        }


def choices(task: Task) -> dict[str, list[Any]]:
    return task.data_loader_choices | {"readahead": [True, False]}


def loader(task: Task) -> Any:
    return task.data_loader(_Rows(Path(task.path), task.fields, task.settings["readahead"]))
