"""A dense TileDB array over the record number, one for each split."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import Buffer, Stored, measure
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats.claim import Footprint, clear_tree
from feedrate.formats.contract import Fetch, Plan, Written
from feedrate.formats.manifest import Manifest
from feedrate.records.fields import Field, Record, Schema, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Spans
from feedrate.records.table import Table

_TILE_BYTES = 1 << 16  # a read takes whole tiles
_FRAGMENT_BYTES = 1 << 26  # bounds memory; many smaller fragments would slow reads
_FRAGMENT_ROWS = 1 << 17
_FILES = r"__schema/__[0-9a-f_]+|__commits/__\w+\.wrt|__fragments/__\w+/\w+\.tdb"
_DIMENSION = "record-number"  # no field's key has a hyphen


def choose_layout(table: Table, shards: Sequence[Shard], folder: Path) -> dict[str, Any]:
    return {"tile": max(1, min(1024, _TILE_BYTES * len(table) // max(table.bytes, 1)))}


def footprint(plan: Plan) -> Footprint:
    return Footprint(trees={safe_key(split.name): _FILES for split in plan.table.splits})


def _is_number(field: Field) -> bool:
    return field.kind in ("int", "float")


def _schema_files(array: Path) -> list[Path]:
    return sorted(path for path in array.glob("__schema/__*") if path.is_file())


def create(plan: Plan) -> None:
    import tiledb

    attributes = []
    for field in plan.table.schema.fields:
        # "blob", since TileDB's string types lose a value that is a single NUL.
        dtype = field.stored_dtype if _is_number(field) else "blob"
        attributes.append(tiledb.Attr(field.key, dtype, var=not _is_number(field)))
        if field.optional:
            attributes.append(tiledb.Attr(f"{field.key}-present", np.uint8))
    for split in plan.table.splits:
        array, count = plan.folder / safe_key(split.name), split.stop - split.start
        try:
            tiledb.ArraySchema.load(str(array))
        except tiledb.TileDBError:  # not made yet, or made in part
            clear_tree(array, _FILES)
            tile = min(plan.layout["tile"], count)
            domain = tiledb.Domain(tiledb.Dim(_DIMENSION, (0, count - 1), tile, dtype=np.int64))
            tiledb.Array.create(str(array), tiledb.ArraySchema(domain, attributes))


def _columns(schema: Schema, records: list[Record]) -> dict[str, Any]:
    columns = {}
    for field in schema.fields:
        values = [record.get(field.name) for record in records]
        if field.optional:
            columns[f"{field.key}-present"] = np.array([v is not None for v in values], np.uint8)
        if _is_number(field):
            blank = -1 if field.kind == "int" else np.nan
            filled = [blank if v is None else v for v in values]
            columns[field.key] = np.array(filled, field.stored_dtype)
        else:
            filled = [v.encode() if isinstance(v, str) else v or b"" for v in values]
            columns[field.key] = np.array(filled, object)
    return columns


def write_shard(plan: Plan, shard: Shard) -> Written:
    import tiledb

    schema, written = plan.table.schema, Written()
    array = plan.folder / safe_key(shard.split)
    # Fragments have random names that start with their timestamp. With the shard's number for a
    # timestamp we can tell which are this shard's, and drop those of an attempt that died.
    stamp = shard.number + 1
    for commit in array.glob(f"__commits/__{stamp}_{stamp}_*.wrt"):
        commit.unlink()
    for fragment in array.glob(f"__fragments/__{stamp}_{stamp}_*"):
        shutil.rmtree(fragment)

    first = next(split.start for split in plan.table.splits if split.name == shard.split)
    pending: list[Record] = []
    size = 0
    for done, (_, record) in enumerate(plan.table.records(shard.start, shard.stop), 1):
        present = [field.name for field in schema.payloads if field.name in record]
        written.add(schema.payloads, {name: (NO_FILE, 0, len(record[name])) for name in present})
        pending.append(record)
        size += sum(len(record[name]) for name in present)
        if size >= _FRAGMENT_BYTES or len(pending) == _FRAGMENT_ROWS or done == len(shard):
            stop = shard.start - first + done
            try:
                with tiledb.open(str(array), "w", timestamp=stamp) as target:
                    target[stop - len(pending) : stop] = _columns(schema, pending)
            except tiledb.TileDBError as error:
                raise FeedrateError(f"{quoted(array)}: {describe(error)}") from None
            pending, size = [], 0
    for pattern in (f"__fragments/__{stamp}_{stamp}_*/*", f"__commits/__{stamp}_{stamp}_*"):
        written.files += _measured(plan, sorted(array.glob(pattern)))
    return written


def _measured(plan: Plan, paths: list[Path]) -> list[Stored]:
    return [measure(plan.folder, str(path.relative_to(plan.folder))) for path in paths]


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    arrays = (plan.folder / safe_key(split.name) for split in plan.table.splits)
    return _measured(plan, [path for array in arrays for path in _schema_files(array)])


def open_split(manifest: Manifest, split: str) -> Any:
    import tiledb

    return tiledb.open(str(manifest.folder / safe_key(split)))


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    first = next(other.start for other in manifest.shards if other.split == shard.split)
    step = 256 * manifest.layout["tile"]
    with open_split(manifest, shard.split) as array:
        for start in range(shard.start - first, shard.stop - first, step):
            stop = min(start + step, shard.stop - first)
            columns = array[start:stop]
            for position in range(stop - start):
                record = {}
                for field in manifest.schema.fields:
                    if not field.optional or columns[f"{field.key}-present"][position]:
                        value = columns[field.key][position]
                        if field.kind == "text":
                            value = str(value, "utf-8")
                        record[field.name] = value.item() if _is_number(field) else value
                yield record


def fetcher(manifest: Manifest, split: str) -> Fetch:
    array = open_split(manifest, split)
    first = next(shard.start for shard in manifest.shards if shard.split == split)

    def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> Sequence[Buffer]:
        rows, back = np.unique(np.asarray(numbers) - first, return_inverse=True)
        query = array.query(attrs=[field.key], dims=[])
        return query.multi_index[rows.tolist()][field.key][back]

    return fetch
