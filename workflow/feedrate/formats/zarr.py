"""A Zarr v3 group with a sub-group for each split. Chunks are uncompressed, so they have spans.

Bytes, text and arrays of varying shape are *flat*: `<field>/data` holds them back to back, and
`<field>/start` and `<field>/length` say where. Numbers and arrays of fixed shape are *dense*.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from feedrate.durable import Buffer, Stored, store
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Fetch, Plan, Written
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import Field, Record, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Spans
from feedrate.records.table import Split, Table
from feedrate.sequences import batched

LIBRARY = "zarr"
_RECORDS_A_CHUNK = 64
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 18, 1 << 24
_TINY_CHUNK = 4096  # a file takes a block of the disk anyway
_COLUMN_ROWS = 1 << 16


def _is_flat(field: Field) -> bool:
    return field.kind not in ("int", "float") and not field.fixed_size


def _sizes(table: Table, field: Field, start: int, stop: int) -> Iterator[int]:
    """-1 where the field is absent."""
    if field.payload:
        return (-1 if n is None else n for n in table.column(f"{field.key}.size", start, stop))
    return (-1 if t is None else len(t.encode()) for t in table.column(field.key, start, stop))


def _place(position: int, size: int, chunk: int) -> int:
    """Where a value starts: in the next chunk, if it would fit there and not here."""
    if size <= chunk < position % chunk + size:
        return position + -position % chunk
    return position


def _chunk_size(table: Table, field: Field, shards: Sequence[Shard]) -> int:
    totals = [sum(max(n, 0) for n in _sizes(table, field, s.start, s.stop)) for s in shards]
    wanted = min(max(_RECORDS_A_CHUNK * sum(totals) // len(table), _SMALLEST_CHUNK), _LARGEST_CHUNK)
    # Each shard ends with a padded chunk, so let a whole number of chunks just hold a full shard.
    # One that a huge record made larger must not set the size for all.
    usual = 1.25 * median_high(totals)
    full = max(total for total in totals if total <= usual)
    pieces = max(1, -(-full // wanted))
    slack = sum(totals) // len(table) if pieces > 1 else 0
    return max(-(-full // pieces) + slack, _TINY_CHUNK)


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Path, options: Options
) -> dict[str, Any]:
    """Two writers in one chunk would lose data, so each shard gets whole chunks of its own."""
    flat, dense = {}, {}
    for field in table.schema.fields:
        if _is_flat(field):
            chunk, bounds = _chunk_size(table, field, shards), []
            for _, members in groupby(shards, lambda shard: shard.split):
                position = 0
                for shard in members:
                    first = position // chunk
                    for size in _sizes(table, field, shard.start, shard.stop):
                        position = _place(position, size, chunk) + max(size, 0)
                    position += -position % chunk
                    bounds.append([first, position // chunk])
            flat[field.key] = {"chunk": chunk, "shard_chunks": bounds}
        elif field.fixed_size:
            rows = max(_RECORDS_A_CHUNK, _SMALLEST_CHUNK // field.fixed_size)
            most = min(_LARGEST_CHUNK // field.fixed_size, max(map(len, shards)))
            dense[field.key] = {"rows": max(1, min(rows, most))}
    return {"flat": flat, "dense": dense}


def footprint(plan: Plan) -> Footprint:
    keys = "|".join(field.key for field in plan.table.schema.fields)
    inside = rf"zarr\.json|({keys})(-present|/data|/start|/length)?/(zarr\.json|c(/\d+)+)"
    return Footprint(["zarr.json"], {safe_key(split.name): inside for split in plan.table.splits})


class _FlatWriter:
    """Fills one shard's chunks of one flat field."""

    def __init__(self, plan: Plan, shard: Shard, field: Field, written: Written) -> None:
        layout = plan.layout["flat"][field.key]
        self._folder, self._written, self._chunk = plan.folder, written, layout["chunk"]
        self._prefix = f"{safe_key(shard.split)}/{field.key}/data/c/"
        self._number, self._pending = layout["shard_chunks"][shard.number][0], bytearray()
        self._file = NO_FILE

    def append(self, data: bytes) -> tuple[int, int, int]:
        if _place(len(self._pending), len(data), self._chunk) > len(self._pending):
            self.flush()
        span = (NO_FILE, self._number * self._chunk + len(self._pending), len(data))
        if 0 < len(data) <= self._chunk:
            if self._file == NO_FILE:
                self._file = len(self._written.paths)
                self._written.paths.append(f"{self._prefix}{self._number}")
            span = (self._file, len(self._pending), len(data))
        rest = memoryview(data)
        while rest:
            room = self._chunk - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
            if len(self._pending) == self._chunk:
                self.flush()
        return span

    def flush(self) -> None:
        if self._pending:
            self._pending += bytes(self._chunk - len(self._pending))
            name = f"{self._prefix}{self._number}"
            self._written.files.append(store(self._folder, name, self._pending))
            self._number, self._pending, self._file = self._number + 1, bytearray(), NO_FILE


def _write_dense(plan: Plan, shard: Shard, field: Field, written: Written) -> list[tuple[int, int]]:
    """A chunk belongs to the shard that holds its first row. Gives each row's file and offset."""
    assert field.fixed_size and field.shape is not None
    split = next(split for split in plan.table.splits if split.name == shard.split)
    rows, blank = plan.layout["dense"][field.key]["rows"], bytes(field.fixed_size)
    places = []
    for first in range(shard.start - (shard.start - split.start) % rows, shard.stop, rows):
        name = f"{safe_key(split.name)}/{field.key}/c/{(first - split.start) // rows}"
        name += "/0" * len(field.shape)
        if first >= shard.start:
            records = plan.table.records(first, min(first + rows, split.stop), [field])
            data = b"".join(record.get(field.name, blank) for _, record in records)
            written.files.append(store(plan.folder, name, data.ljust(rows * len(blank), b"\0")))
        for number in range(max(first, shard.start), min(first + rows, shard.stop)):
            places.append((len(written.paths), (number - first) * len(blank)))
        written.paths.append(name)
    return places


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written = plan.table.schema, Written()
    flat = {f: _FlatWriter(plan, shard, f, written) for f in schema.fields if _is_flat(f)}
    dense = {f: _write_dense(plan, shard, f, written) for f in schema.payloads if f not in flat}
    for position, (row, record) in enumerate(plan.table.records(shard.start, shard.stop, [*flat])):
        spans: dict[str, Any] = {}
        for field, writer in flat.items():
            if (value := record.get(field.name)) is not None:
                spans[field.name] = writer.append(value if field.payload else value.encode())
        for field, places in dense.items():
            if field.name in row.values:
                spans[field.name] = (*places[position], field.fixed_size)
        written.add(schema.payloads, spans)
    for writer in flat.values():
        writer.flush()
    return written


def _starts(plan: Plan, field: Field, shards: Iterable[Shard]) -> Iterator[int]:
    layout = plan.layout["flat"][field.key]
    for shard in shards:
        position = layout["shard_chunks"][shard.number][0] * layout["chunk"]
        for size in _sizes(plan.table, field, shard.start, shard.stop):
            position = _place(position, size, layout["chunk"])
            yield position
            position += max(size, 0)


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    """The columns of numbers, and the metadata that makes the chunks into arrays."""
    import zarr

    metadata: dict[str, Any] = {}
    about = {"classes": list(plan.table.schema.classes)}
    root = zarr.create_group(zarr.storage.MemoryStore(metadata), zarr_format=3, attributes=about)
    files = []
    for split in plan.table.splits:
        files += _index_split(plan, split, root.create_group(safe_key(split.name)))
    # With consolidated metadata, zarr lists the group without tripping over dataset.json.
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(root.store)
    return files + [
        store(plan.folder, name, metadata[name].to_bytes()) for name in sorted(metadata)
    ]


def _index_split(plan: Plan, split: Split, group: Any) -> list[Stored]:
    table, count, files = plan.table, split.stop - split.start, []
    shards = [shard for shard in plan.shards if shard.split == split.name]

    def declare(name: str, dtype: DTypeLike, shape: Sequence[int], rows: int) -> None:
        chunks = (rows, *shape[1:])
        group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, compressors=None)

    def column(name: str, dtype: DTypeLike, values: Iterable[Any]) -> None:
        rows = min(count, _COLUMN_ROWS)
        declare(name, dtype, (count,), rows)
        for number, piece in enumerate(batched(values, rows)):
            data = np.array(piece + (0,) * (rows - len(piece)), dtype).tobytes()
            files.append(store(plan.folder, f"{group.path}/{name}/c/{number}", data))

    for field in table.schema.fields:
        if _is_flat(field):
            layout = plan.layout["flat"][field.key]
            size = layout["shard_chunks"][shards[-1].number][1] * layout["chunk"]
            declare(f"{field.key}/data", "u1", (size,), layout["chunk"])
            column(f"{field.key}/start", "<i8", _starts(plan, field, shards))
            column(f"{field.key}/length", "<i8", _sizes(table, field, split.start, split.stop))
            continue
        source = (f"{field.key}.size" if field.payload else field.key, split.start, split.stop)
        if field.optional:
            column(f"{field.key}-present", "?", (v is not None for v in table.column(*source)))
        if field.shape is not None:
            rows = plan.layout["dense"][field.key]["rows"]
            declare(field.key, field.stored_dtype, (count, *field.shape), rows)
        else:
            blank = -1 if field.kind == "int" else np.nan
            values = (blank if v is None else v for v in table.column(*source))
            column(field.key, field.stored_dtype, values)
    return files


def open_split(manifest: Manifest, split: str) -> Any:
    import zarr

    return zarr.open_group(zarr.storage.LocalStore(manifest.folder), mode="r")[safe_key(split)]


def _flat_values(group: Any, field: Field, rows: slice) -> Iterator[Any]:
    data, held, held_from = group[f"{field.key}/data"], memoryview(b""), 0
    starts, lengths = group[f"{field.key}/start"][rows], group[f"{field.key}/length"][rows]
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        stop = start + length
        if length > 0 and stop > held_from + len(held):
            held, held_from = data[start : stop + -stop % data.chunks[0]].data, start
        value = held[start - held_from : stop - held_from]
        yield None if length < 0 else value if field.payload else str(value, "utf-8")


def _dense_values(group: Any, field: Field, rows: slice) -> Iterator[Any]:
    array = group[field.key]
    for first in range(rows.start, rows.stop, array.chunks[0]):
        piece = slice(first, min(first + array.chunks[0], rows.stop))
        values = array[piece]
        values = [row.tobytes() for row in values] if field.payload else values.tolist()
        present = group[f"{field.key}-present"][piece] if field.optional else [True] * len(values)
        yield from (value if there else None for value, there in zip(values, present, strict=True))


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    group, fields = open_split(manifest, shard.split), manifest.schema.fields
    first = next(other.start for other in manifest.shards if other.split == shard.split)
    rows = slice(shard.start - first, shard.stop - first)
    columns = [(_flat_values if _is_flat(f) else _dense_values)(group, f, rows) for f in fields]
    for values in zip(*columns, strict=True):
        yield {f.name: value for f, value in zip(fields, values, strict=True) if value is not None}


def fetcher(manifest: Manifest, split: str) -> Fetch:
    """For a value that crosses chunks, the span's offset is its start in the flat array."""

    def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> list[Buffer]:
        chunk, values = manifest.layout["flat"][field.key]["chunk"], []
        for _, start, length in spans.tolist():
            value = bytearray()
            while len(value) < length:
                number, offset = divmod(start + len(value), chunk)
                path = manifest.folder / f"{safe_key(split)}/{field.key}/data/c/{number}"
                with open(path, "rb") as file:
                    file.seek(offset)
                    wanted = min(chunk - offset, length - len(value))
                    if len(piece := file.read(wanted)) < wanted:
                        raise FeedrateError(f"{quoted(path)} is cut short")
                value += piece
            values.append(value)
        return [*values]

    return fetch


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    chunk, wanted = manifest.layout["flat"][field.key]["chunk"], set[int]()
    for _, start, length in spans.tolist():
        wanted.update(range(start // chunk, (start + length - 1) // chunk + 1))
    return [f"{safe_key(split)}/{field.key}/data/c/{number}" for number in sorted(wanted)]
