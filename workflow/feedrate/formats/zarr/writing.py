"""Cuts one shard's records into chunks, and notes their spans."""

from collections.abc import Callable

from feedrate.durable import Buffer
from feedrate.formats.contract import Plan, Span, Written
from feedrate.formats.zarr import stores
from feedrate.formats.zarr.compression import compress
from feedrate.formats.zarr.layout import Grid, is_flat, place
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE
from feedrate.sequences import batched

Put = Callable[[Grid, int, Buffer], None]
Extents = dict[Field, tuple[int, int]]  # a record's values: where each starts in its grid, and size


class _FlatWriter:
    """Fills one shard's chunks of one flat field."""

    def __init__(self, grid: Grid, first: int, put: Put) -> None:
        self._grid, self._number, self._put, self._pending = grid, first, put, bytearray()

    def append(self, data: bytes) -> tuple[int, int]:
        chunk = self._grid.chunk
        if place(len(self._pending), len(data), chunk) > len(self._pending):
            self.flush()
        start, rest = self._number * chunk + len(self._pending), memoryview(data)
        while rest:
            room = chunk - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
            if len(self._pending) == chunk:
                self.flush()
        return start, len(data)

    def flush(self) -> None:
        if self._pending:
            self._pending += bytes(self._grid.chunk - len(self._pending))
            self._put(self._grid, self._number, self._pending)
            self._number, self._pending = self._number + 1, bytearray()


class _SpanFinder:
    def __init__(self, store: stores.Store, compressed: bool, written: Written) -> None:
        self._store, self._compressed, self._written = store, compressed, written
        self._numbers: dict[str, int] = {}

    def span(self, grid: Grid, start: int, size: int) -> Span:
        number, offset = divmod(start, grid.chunk)
        whole = 0 < size <= grid.chunk and not self._compressed
        if not whole or not (found := self._store.find(grid, number)):
            return NO_FILE, start, size
        path, chunk_offset = found
        if path not in self._numbers:
            self._numbers[path] = len(self._written.paths)
            self._written.paths.append(path)
        return self._numbers[path], chunk_offset + offset, size


def _write_dense(plan: Plan, shard: Shard, field: Field, grid: Grid, put: Put) -> list[int]:
    """A file belongs to the shard that holds its first row. Gives each row's start in the grid."""
    assert field.fixed_size
    split = next(split for split in plan.table.splits if split.name == shard.split)
    rows, blank = grid.chunk // field.fixed_size, bytes(field.fixed_size)
    own = range(shard.start - split.start, shard.stop - split.start)
    start, stop = (row + -row % (rows * grid.per_file) for row in (own.start, own.stop))
    last = min(split.start + stop, split.stop)
    if split.start + start < last:
        records = plan.table.records(split.start + start, last, [field])
        values = (record.get(field.name, blank) for _, record in records)
        for number, chunk in enumerate(batched(values, rows), start // rows):
            put(grid, number, b"".join(chunk).ljust(grid.chunk, b"\0"))
    return [row * field.fixed_size for row in own]


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written, compression = plan.table.schema, Written(), plan.layout.get("compression")
    chunked = [field for field in schema.fields if field.payload or is_flat(field)]
    grids = {field: Grid.of(plan.layout, shard.split, field) for field in chunked}
    with stores.opened(plan, shard, written) as store:

        def put(grid: Grid, number: int, data: Buffer) -> None:
            store.put(grid, number, compress(compression, data))

        finder, flat, dense = _SpanFinder(store, bool(compression), written), {}, {}
        for field, grid in grids.items():
            if is_flat(field):
                first = plan.layout["flat"][field.key]["shard_chunks"][shard.number][0]
                flat[field] = _FlatWriter(grid, first, put)
            else:
                starts = _write_dense(plan, shard, field, grid, put)
                dense[field] = [finder.span(grid, at, field.fixed_size or 0) for at in starts]
        pending: list[tuple[dict[str, Span], Extents]] = []
        records = plan.table.records(shard.start, shard.stop, [*flat])
        for position, (row, record) in enumerate(records):
            spans = {f.name: own[position] for f, own in dense.items() if f.name in row.values}
            extents = {
                field: writer.append(value if field.payload else value.encode())
                for field, writer in flat.items()
                if (value := record.get(field.name)) is not None
            }
            pending.append((spans, extents))
        for writer in flat.values():
            writer.flush()
    # Only now does a zip store know where each chunk is.
    for spans, extents in pending:
        spans |= {f.name: finder.span(grids[f], *extent) for f, extent in extents.items()}
        written.add(schema.payloads, spans)
    return written
