"""Cuts one shard's records into chunks, and notes their spans."""

import numpy as np

from feedrate.formats.rows import Column
from feedrate.formats.spec import WritePlan, WrittenShard
from feedrate.formats.zarr.layout import Grid, is_flat, place, sizes
from feedrate.formats.zarr.stores import Store, open_store
from feedrate.records.blocks import RecordBlock, blocks
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Integers
from feedrate.sequences import batched

# Where each value starts in its grid, and its size.
Extents = dict[Field, tuple[Integers, Integers]]


class _FlatWriter:
    """Fills one shard's chunks of one flat field."""

    def __init__(self, grid: Grid, first: int, store: Store) -> None:
        self._grid, self._number, self._store = grid, first, store
        self.chunk, self.filled = np.empty(grid.chunk, np.uint8), 0

    @property
    def position(self) -> int:
        return self._number * self._grid.chunk + self.filled

    def append(self, data: bytes) -> int:
        """Gives where it starts."""
        chunk, rest = self._grid.chunk, memoryview(data)
        if place(self.filled, len(data), chunk) > self.filled:
            self.flush()
        start = self.position
        while piece := rest[: chunk - self.filled]:
            self.chunk.data[self.filled : self.filled + len(piece)] = piece
            self.filled, rest = self.filled + len(piece), rest[len(piece) :]
            if self.filled == chunk:
                self.flush()
        return start

    def flush(self) -> None:
        if self.filled:
            self.chunk[self.filled :] = 0
            self._store.put(self._grid, self._number, self.chunk.data)
            self._number, self.filled = self._number + 1, 0


def _write_flat(block: RecordBlock, writers: dict[Field, _FlatWriter]) -> Extents:
    """Payloads are read straight into their chunks, but for a record that finishes a chunk."""
    texts = {
        field.name: [None if text is None else text.encode() for text in block.values(field)]
        for field in writers
        if not field.payload
    }
    lengths = block.sizes | {name: Column.from_pieces(texts[name]).sizes for name in texts}
    bounds = {f: np.append(0, np.maximum(lengths[f.name], 0).cumsum()) for f in writers}
    starts, row = {field: np.zeros(len(block), np.int64) for field in writers}, 0
    while row < len(block):
        stop = min(
            int(bounds[f].searchsorted(bounds[f][row] + len(w.chunk) - w.filled)) - 1
            for f, w in writers.items()
        )
        if stop > row:
            places = {}
            for field, writer in writers.items():
                inside = bounds[field][row : stop + 1] - bounds[field][row]
                starts[field][row:stop] = writer.position + inside[:-1]
                if field.payload:
                    places[field.name] = writer.chunk, writer.filled + inside[:-1]
                    writer.filled += int(inside[-1])
                else:
                    writer.append(b"".join(filter(None, texts[field.name][row:stop])))
            block.read(slice(row, stop), places)
        if stop < len(block):
            record = block.record(stop) | {name: encoded[stop] for name, encoded in texts.items()}
            for field, writer in writers.items():
                starts[field][stop] = writer.append(record.get(field.name) or b"")
        row = stop + 1
    return {field: (starts[field], lengths[field.name]) for field in writers}


def _write_dense(plan: WritePlan, shard: Shard, field: Field, grid: Grid, store: Store) -> Extents:
    """A file belongs to the shard that holds its first row."""
    assert field.fixed_size
    split = plan.split_of(shard)
    rows, blank = grid.chunk // field.fixed_size, bytes(field.fixed_size)
    bounds = (shard.start - split.start, shard.stop - split.start)
    start, stop = (row + -row % (rows * grid.per_file) for row in bounds)
    last = min(split.start + stop, split.stop)
    if split.start + start < last:
        read = blocks(plan.table, split.start + start, last, [field])
        lists = (found[field.name] for block in read for found in block.lists())
        values = (value or blank for found in lists for value in found)
        for number, chunk in enumerate(batched(values, rows), start // rows):
            store.put(grid, number, b"".join(chunk).ljust(grid.chunk, b"\0"))
    lengths = np.concatenate([*sizes(plan.table, field, shard.start, shard.stop)])
    return {field: (np.arange(*bounds) * field.fixed_size, lengths)}


def _add_spans(
    store: Store, grids: dict[Field, Grid], extents: Extents, numbers: dict[str, int]
) -> None:
    """`numbers` gains the files, in the order in which the records come to them."""
    spans, wanted = {}, []
    for position, (field, (starts, lengths)) in enumerate(extents.items()):
        chunk = grids[field].chunk
        spans[field] = np.full(len(starts), NO_FILE), starts.copy(), lengths
        room = field.fixed_size or lengths
        rows = np.flatnonzero(np.broadcast_to((room > 0) & (room <= chunk), len(starts)))
        if len(rows) and not store.compression:
            runs = np.split(rows, np.flatnonzero(np.diff(starts[rows] // chunk)) + 1)
            wanted += [(run[0], position, field, run) for run in runs]
    for first, _, field, run in sorted(wanted, key=lambda item: item[:2]):
        (files, offsets, _), grid = spans[field], grids[field]
        number = int(offsets[first]) // grid.chunk
        if found := store.find(grid, number):
            files[run] = numbers.setdefault(found[0], len(numbers))
            offsets[run] += found[1] - number * grid.chunk
    for field in (field for field in spans if field.payload):
        store.written.extend(field, *spans[field])


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    chunked = [field for field in plan.table.schema.fields if field.payload or is_flat(field)]
    grids = {field: Grid.of(plan.layout, shard.split, field) for field in chunked}
    flat, pending = {}, []
    with open_store(plan, shard) as store:
        for field, grid in grids.items():
            if is_flat(field):
                first = plan.layout["flat"][field.key]["shard_chunks"][shard.number][0]
                flat[field] = _FlatWriter(grid, first, store)
            else:
                pending.append(_write_dense(plan, shard, field, grid, store))
        read = blocks(plan.table, shard.start, shard.stop, [*flat]) if flat else ()
        pending += (_write_flat(block, flat) for block in read)
        for writer in flat.values():
            writer.flush()
    # Only now does a zip store know where each chunk is.
    numbers: dict[str, int] = {}
    for extents in pending:
        _add_spans(store, grids, extents, numbers)
    store.written.paths = [*numbers]
    return store.written
