"""Cuts one shard's records into chunks, and notes their spans."""

from collections.abc import Callable

import numpy as np

from feedrate.durable import Buffer
from feedrate.formats.contract import Plan, Written
from feedrate.formats.rows import Column
from feedrate.formats.zarr import stores
from feedrate.formats.zarr.compression import compress
from feedrate.formats.zarr.layout import Grid, is_flat, place, sizes
from feedrate.records.blocks import Block, Integers, blocks
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE
from feedrate.sequences import batched

Put = Callable[[Grid, int, Buffer], None]
Extents = dict[
    Field, tuple[Integers, Integers]
]  # where each value starts in its grid, and its size


class _FlatWriter:
    """Fills one shard's chunks of one flat field."""

    def __init__(self, grid: Grid, first: int, put: Put) -> None:
        self._grid, self._number, self._put = grid, first, put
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
            self._put(self._grid, self._number, self.chunk.data)
            self._number, self.filled = self._number + 1, 0


def _write_flat(block: Block, writers: dict[Field, _FlatWriter]) -> Extents:
    """Payloads are read straight into their chunks, but for a record that finishes a chunk."""
    texts = {
        field.name: [None if text is None else text.encode() for text in block.values(field)]
        for field in writers
        if not field.payload
    }
    lengths = block.sizes | {name: Column.of(own).sizes for name, own in texts.items()}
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
            record = block.record(stop) | {name: own[stop] for name, own in texts.items()}
            for field, writer in writers.items():
                starts[field][stop] = writer.append(record.get(field.name) or b"")
        row = stop + 1
    return {field: (starts[field], lengths[field.name]) for field in writers}


def _write_dense(plan: Plan, shard: Shard, field: Field, grid: Grid, put: Put) -> Extents:
    """A file belongs to the shard that holds its first row."""
    assert field.fixed_size
    split = next(split for split in plan.table.splits if split.name == shard.split)
    rows, blank = grid.chunk // field.fixed_size, bytes(field.fixed_size)
    own = (shard.start - split.start, shard.stop - split.start)
    start, stop = (row + -row % (rows * grid.per_file) for row in own)
    last = min(split.start + stop, split.stop)
    if split.start + start < last:
        read = blocks(plan.table, split.start + start, last, [field])
        lists = (found[field.name] for block in read for found in block.lists())
        values = (value or blank for found in lists for value in found)
        for number, chunk in enumerate(batched(values, rows), start // rows):
            put(grid, number, b"".join(chunk).ljust(grid.chunk, b"\0"))
    lengths = np.concatenate([*sizes(plan.table, field, shard.start, shard.stop)])
    return {field: (np.arange(*own) * field.fixed_size, lengths)}


class _SpanFinder:
    def __init__(
        self, store: stores.Store, grids: dict[Field, Grid], compressed: bool, written: Written
    ) -> None:
        self._store, self._grids, self._compressed = store, grids, compressed
        self._written, self._numbers = written, dict[str, int]()

    def _number(self, path: str) -> int:
        if path not in self._numbers:
            self._numbers[path] = len(self._written.paths)
            self._written.paths.append(path)
        return self._numbers[path]

    def note(self, extents: Extents) -> None:
        """Files are numbered in the order in which the records come to them."""
        spans, wanted = {}, []
        for position, (field, (starts, lengths)) in enumerate(extents.items()):
            chunk = self._grids[field].chunk
            spans[field] = np.full(len(starts), NO_FILE), starts.copy(), lengths
            room = field.fixed_size or lengths
            rows = np.flatnonzero(np.broadcast_to((room > 0) & (room <= chunk), len(starts)))
            if len(rows) and not self._compressed:
                runs = np.split(rows, np.flatnonzero(np.diff(starts[rows] // chunk)) + 1)
                wanted += [(run[0], position, field, run) for run in runs]
        for first, _, field, run in sorted(wanted, key=lambda item: item[:2]):
            (files, offsets, _), grid = spans[field], self._grids[field]
            number = int(offsets[first]) // grid.chunk
            if found := self._store.find(grid, number):
                files[run] = self._number(found[0])
                offsets[run] += found[1] - number * grid.chunk
        for field in (field for field in spans if field.payload):
            self._written.extend(field, *spans[field])


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written, compression = plan.table.schema, Written(), plan.layout.get("compression")
    chunked = [field for field in schema.fields if field.payload or is_flat(field)]
    grids = {field: Grid.of(plan.layout, shard.split, field) for field in chunked}
    with stores.opened(plan, shard, written) as store:

        def put(grid: Grid, number: int, data: Buffer) -> None:
            store.put(grid, number, compress(compression, data))

        finder, flat = _SpanFinder(store, grids, bool(compression), written), {}
        for field, grid in grids.items():
            if is_flat(field):
                first = plan.layout["flat"][field.key]["shard_chunks"][shard.number][0]
                flat[field] = _FlatWriter(grid, first, put)
            else:
                finder.note(_write_dense(plan, shard, field, grid, put))
        read = blocks(plan.table, shard.start, shard.stop, [*flat]) if flat else ()
        pending = [_write_flat(block, flat) for block in read]
        for writer in flat.values():
            writer.flush()
    # Only now does a zip store know where each chunk is.
    for extents in pending:
        finder.note(extents)
    return written
