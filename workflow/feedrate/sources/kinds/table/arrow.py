"""Arrow's own files and streams, such as those of Hugging Face's `save_to_disk`."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedrate import limits
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.sources.kinds.table.arrow_columns import ArrowColumns
from feedrate.sources.kinds.table.table_file import Lines, TableFile

_BATCH_ROWS = 256
_END_OF_STREAM = b"\xff" * 4 + bytes(4)


def open_arrow(path: Path) -> TableFile:
    with _opened(path) as (schema, _):
        columns = ArrowColumns(path, _with_features(schema, path.with_name("dataset_info.json")))

    def lines(wanted: Collection[str] | None) -> Lines:
        number, tops = 0, columns.tops_of(wanted)
        with _opened(path) as (_, batches):
            for batch in batches:
                batch.validate(full=True)  # it has no checksums, and a wrong offset would crash us
                for first in range(0, batch.num_rows, _BATCH_ROWS):
                    rows = columns.rows(batch.slice(first, _BATCH_ROWS), tops)
                    yield from enumerate(rows, number + 1)
                    number += len(rows)

    return columns.table("Arrow file", lines)


def _with_features(schema: Any, info: Path) -> Any:
    """Older files have them only in the JSON beside them."""
    if b"huggingface" in (schema.metadata or {}) or not info.is_file():
        return schema
    with suppress(FeedrateError):
        return schema.with_metadata({"huggingface": json.dumps({"info": limits.load_json(info)})})
    return schema


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    try:
        with pa.memory_map(str(path)) as file:
            if file.read_at(min(6, file.size()), 0) == b"ARROW1":
                whole = pa.ipc.open_file(file)
                yield whole.schema, map(whole.get_batch, range(whole.num_record_batches))
                return
            # A stream that is cut between two batches would read as a shorter one.
            if file.size() < 8 or file.read_at(8, file.size() - 8) != _END_OF_STREAM:
                raise ValueError("it lacks the mark at its end")
            stream = pa.ipc.open_stream(file)
            yield stream.schema, iter(stream)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FeedrateError(
            f"{quoted(path)} is no Arrow file, or is cut short or damaged "
            f"({quoted(describe(error)[:120])}). Copy it again."
        ) from None
