"""A dense TileDB array over the record number, one for each split."""

import os
import re
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer, Stored, copy, measure
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats.claim import Footprint, clear_tree
from feedrate.formats.contract import Fetch, Plan, Span, Written
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import Field, Record, Schema, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, NO_FILE, Spans
from feedrate.records.table import Table
from feedrate.sequences import in_order
from feedrate.storage import Location, S3Path, concurrency, delete, download, names_under
from feedrate.storage.libraries import tiledb_config

LIBRARY = "tiledb"
_TILE_BYTES = 1 << 16  # a read takes whole tiles
_FRAGMENT_BYTES = 1 << 26  # bounds memory; many smaller fragments would slow reads
_FRAGMENT_ROWS = 1 << 17
_FILES = r"__schema/__[0-9a-f_]+|__commits/__\w+\.wrt|__fragments/__\w+/\w+\.tdb"
_FILTERS = {"gzip": ("GzipFilter", 6), "lz4": ("LZ4Filter", 1), "zstd": ("ZstdFilter", 3)}
_DIMENSION = "record-number"  # no field's key has a hyphen


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    rows = (options.chunk_size or _TILE_BYTES) * len(table) // max(table.bytes, 1)
    # A fragment is padded to whole tiles, so a tile longer than a shard would only add padding.
    most = min(max(map(len, shards)), _FRAGMENT_ROWS) if options.chunk_size else 1024
    return {"tile": max(1, min(most, rows))}


def footprint(plan: Plan) -> Footprint:
    return Footprint(trees={safe_key(split.name): _FILES for split in plan.table.splits})


def _is_number(field: Field) -> bool:
    return field.kind in ("int", "float")


def _schema_files(array: Location) -> list[str]:
    return sorted(f"__schema/{n}" for n in names_under(array / "__schema") if n.startswith("__"))


@contextmanager
def _workshop(array: Location) -> Iterator[Path]:
    """The array itself; or for one on S3, a local one with its schema, to write and then send."""
    if isinstance(array, Path):
        yield array
        return
    with tempfile.TemporaryDirectory(prefix="feedrate-tiledb-") as temporary:
        local = Path(temporary, "array")
        for name in _schema_files(array):
            download(array / name, local / name)
            for folder in ("__commits", "__fragments"):
                (local / folder).mkdir(exist_ok=True)
        yield local


def _keep(plan: Plan, array: Location, local: Path, pattern: str) -> list[Stored]:
    """Take the workshop's files that match into the dataset."""

    def keep(path: Path) -> Stored:
        name = f"{array.name}/{path.relative_to(local)}"
        if local == array:
            return measure(plan.folder, name)
        stored = copy(path, plan.folder, name)
        path.unlink()
        return stored

    paths = sorted(filter(Path.is_file, local.glob(pattern)))
    return [*in_order(keep, paths, concurrency(array))]


def create(plan: Plan) -> None:
    import tiledb

    attributes, filters = [], None
    if compression := plan.layout.get("compression"):
        name, level = _FILTERS[compression]
        filters = tiledb.FilterList([getattr(tiledb, name)(level=level)])
    for field in plan.table.schema.fields:
        # "blob", since TileDB's string types lose a value that is a single NUL.
        dtype = field.stored_dtype if _is_number(field) else "blob"
        attributes.append(tiledb.Attr(field.key, dtype, var=not _is_number(field), filters=filters))
        if field.optional:
            attributes.append(tiledb.Attr(f"{field.key}-present", np.uint8))
    for split in plan.table.splits:
        array, count = plan.folder / safe_key(split.name), split.stop - split.start
        with _workshop(array) as local:
            try:
                tiledb.ArraySchema.load(str(local))
            except tiledb.TileDBError:  # not made yet, or made in part
                clear_tree(array, _FILES)
                clear_tree(local, _FILES)
                tile = min(plan.layout["tile"], count)
                dimension = tiledb.Dim(_DIMENSION, (0, count - 1), tile, dtype=np.int64)
                described = tiledb.ArraySchema(tiledb.Domain(dimension), attributes)
                tiledb.Array.create(str(local), described)
                _keep(plan, array, local, "__schema/__*")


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


def _fragments_worth(plan: Plan, shard: Shard) -> Iterator[list[Record]]:
    records: list[Record] = []
    size = 0
    for _, record in plan.table.records(shard.start, shard.stop):
        if size >= _FRAGMENT_BYTES or len(records) == _FRAGMENT_ROWS:
            yield records
            records, size = [], 0
        records.append(record)
        size += sum(len(value) for value in record.values() if isinstance(value, bytes | str))
    yield records


def _chunks(file: int) -> Iterator[tuple[int, int]]:
    """Offsets and lengths. A tile is a count of chunks; a chunk has three sizes, then its data."""
    position = 0
    while len(count := os.pread(file, 8, position)) == 8:
        position += 8
        for _ in range(int.from_bytes(count, "little")):
            if len(sizes := os.pread(file, 12, position)) < 12:
                return
            _, length, metadata = struct.unpack("<III", sizes)
            yield position + 12 + metadata, length
            position += 12 + metadata + length


def _find_spans(path: Path, number: int, values: list[bytes | None], skip: int) -> Iterator[Span]:
    """With no filters, TileDB keeps each value in one piece, so our reader can do without it.

    The first tile starts with `skip` fill values of one byte. A value that is not where we expect
    it gets no span, and is read through the library.
    """
    with open(path, "rb", buffering=0) as file:
        chunks, offset, left = _chunks(file.fileno()), 0, -skip
        for value in values:
            if not value:
                yield ABSENT if value is None else (NO_FILE, 0, 0)
                continue
            while left <= 0 and (chunk := next(chunks, None)):
                offset, left = chunk[0] - left, chunk[1] + left
            found = os.pread(file.fileno(), len(value), offset) == value
            yield (number, offset, len(value)) if found else (NO_FILE, 0, len(value))
            offset, left = offset + len(value), left - len(value)


def _drop_fragments(array: Location, start: str) -> None:
    """Those whose names have this start, their commits first."""
    for folder in ("__commits", "__fragments"):
        if isinstance(array, S3Path):
            delete(array / folder, [o.name for o in (array / folder).objects(start=start)])
            continue
        for path in (array / folder).glob(f"{start}*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_shard(plan: Plan, shard: Shard) -> Written:
    import tiledb

    schema, written = plan.table.schema, Written()
    array = plan.folder / safe_key(shard.split)
    # Fragments have random names that start with their timestamp. With the shard's number for a
    # timestamp we can tell which are this shard's, and drop those of an attempt that died.
    stamp = shard.number + 1
    _drop_fragments(array, start := f"__{stamp}_{stamp}_")

    row = shard.start - next(s.start for s in plan.table.splits if s.name == shard.split)
    fragments: set[Path] = set()
    with _workshop(array) as local:
        for records in _fragments_worth(plan, shard):
            try:
                with tiledb.open(str(local), "w", timestamp=stamp) as target:
                    target[row : row + len(records)] = _columns(schema, records)
                    attributes, tile = target.schema.attr_names, int(target.dim(0).tile)
            except tiledb.TileDBError as error:
                raise FeedrateError(f"{quoted(local)}: {describe(error)}") from None
            (fragment,) = set(local.glob(f"__fragments/{start}*")) - fragments
            fragments.add(fragment)
            for field in schema.payloads:
                values = [record.get(field.name) for record in records]
                if "compression" in plan.layout:
                    spanless = (ABSENT if v is None else (NO_FILE, 0, len(v)) for v in values)
                    written.spans.setdefault(field.name, []).extend(spanless)
                    continue
                path = fragment / f"a{attributes.index(field.key)}_var.tdb"
                spans = _find_spans(path, len(written.paths), values, skip=row % tile)
                written.spans.setdefault(field.name, []).extend(spans)
                written.paths.append(f"{array.name}/{path.relative_to(local)}")
            row += len(records)
        for pattern in (f"__fragments/{start}*/*", f"__commits/{start}*"):
            written.files += _keep(plan, array, local, pattern)
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    arrays = [safe_key(split.name) for split in plan.table.splits]
    names = (f"{array}/{name}" for array in arrays for name in _schema_files(plan.folder / array))
    return [measure(plan.folder, name) for name in names]


def open_split(manifest: Manifest, split: str, shard: Shard | None = None) -> Any:
    """With `shard`, only its fragments: opening reads a file of each."""
    import tiledb

    array = manifest.folder / safe_key(split)
    context = _context((*tiledb_config(array).items(),)) if isinstance(array, S3Path) else None
    stamps = (shard.number + 1,) * 2 if shard else None
    return tiledb.open(str(array), timestamp=stamps, ctx=context)


@cache
def _context(config: tuple[tuple[str, str], ...]) -> Any:
    import tiledb

    return tiledb.Ctx(dict(config))


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    first = next(other.start for other in manifest.shards if other.split == shard.split)
    table, tile = manifest.table, manifest.layout["tile"]
    step = tile * max(1, min(256, _FRAGMENT_BYTES * len(table) // max(table.bytes * tile, 1)))
    with open_split(manifest, shard.split, shard) as array:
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


def range_reader(
    manifest: Manifest, split: str, fields: Sequence[Field]
) -> Callable[[int, int], list[Sequence[Any]]]:
    """Reads a split's rows from a start to a stop through the library: a column for each field.

    A payload is a buffer of its stored bytes, or None. A missing label is -1.
    """
    flags = [f"{field.key}-present" for field in fields if field.optional and field.payload]
    query = open_split(manifest, split).query(attrs=[*(f.key for f in fields), *flags], dims=[])

    def column(found: dict[str, Any], field: Field) -> Sequence[Any]:
        if not field.payload:
            return found[field.key].tolist()
        values = [*map(bytes, found[field.key])]
        if not field.optional:
            return values
        present = found[f"{field.key}-present"]
        return [value if there else None for value, there in zip(values, present, strict=True)]

    def read(start: int, stop: int) -> list[Sequence[Any]]:
        found = query.multi_index[start : stop - 1]
        return [column(found, field) for field in fields]

    return read


def fetcher(manifest: Manifest, split: str) -> Fetch:
    array = open_split(manifest, split)
    first = next(shard.start for shard in manifest.shards if shard.split == split)

    def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> Sequence[Buffer]:
        rows, back = np.unique(np.asarray(numbers) - first, return_inverse=True)
        query = array.query(attrs=[field.key], dims=[])
        return query.multi_index[rows.tolist()][field.key][back]

    return fetch


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    """The library needs a fragment's offsets and metadata too, so these are whole shards."""
    stamps = {str(shard.number + 1) for shard in manifest.shards_of(numbers)}
    found = (re.search(r"/__fragments/__(\d+)_", file.name) for file in manifest.files)
    return [match.string for match in found if match and match[1] in stamps]
