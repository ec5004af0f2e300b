"""Cuts many windows of one array out of its tiles, with no Python for each window.

A tile that lies in a file as it is, is read whole once, to verify it. After that only the bytes
from a window's first value in it to its last are read. Any other tile is always read whole.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate import native
from feedrate.dataset.reader import Dataset
from feedrate.formats.decompression import scratch_buffer
from feedrate.records.ranges import repeats
from feedrate.records.spans import NO_FILE, Bytes, Integers
from feedrate.records.tiling import unpack_into
from feedrate.records.window_grid import WindowGrid

_AT_A_TIME = 1 << 23  # bytes. Threads run side by side only during long calls


class _Pieces(NamedTuple):
    """Each is what one tile has of one window. All but `windows` and `records` count values."""

    windows: Integers
    records: Integers  # -1 where the tile is not stored
    starts: Integers  # in the tile
    strides: Integers
    extents: Integers
    places: Integers  # in the windows, laid back to back

    def take(self, which: Any) -> "_Pieces":
        return _Pieces._make(own[which] for own in self)


def _strides(shapes: Integers) -> Integers:
    """In C order, along the last axis of `shapes`."""
    strides = np.ones_like(shapes)
    strides[..., :-1] = shapes[..., :0:-1].cumprod(axis=-1)[..., ::-1]
    return strides


def _batches_of(sizes: Integers) -> Iterator[tuple[int, int]]:
    cuts = np.flatnonzero(np.diff((sizes.cumsum() - 1) // _AT_A_TIME)) + 1
    return pairwise([0, *cuts.tolist(), len(sizes)] if len(sizes) else [])


class TileReader:
    """`positions` are those of the dataset's records."""

    def __init__(self, dataset: Dataset, positions: Integers, grid: WindowGrid, name: str) -> None:
        self._dataset, self._positions, self._grid = dataset, positions, grid
        (self._field,), self._arrays = dataset.manifest.schema.payloads, grid.arrays(name)
        self._shape = np.array(grid.shape_in(self._arrays[0]))
        self._dtype, self._window_strides = np.dtype(self._arrays[0].dtype), _strides(self._shape)
        self._tiles = np.array([array.tile for array in self._arrays])
        self._tile_strides = _strides(self._tiles)
        self._grid_strides = _strides(np.array([array.counts for array in self._arrays]))
        self._firsts = np.array([array.first for array in self._arrays])
        self._has_gaps = positions[-1] - positions[0] >= len(positions)
        self._unpacks = any(array.unpacks for array in self._arrays)

    def _pieces(self, origins: Integers) -> _Pieces:
        groups, low = origins[:, 0], self._grid.corners(self._arrays[0], origins)
        coordinates = low // (tiles := self._tiles[groups])
        counts = (low + (self._shape - 1)) // tiles - coordinates + 1
        windows, nth = repeats(counts.prod(axis=1))
        groups, low, tiles, coordinates = (
            own[windows] for own in (groups, low, tiles, coordinates)
        )
        for axis in range(len(self._shape) - 1, 0, -1):
            nth, step = np.divmod(nth, counts[windows, axis])
            coordinates[:, axis] += step
        coordinates[:, 0] += nth
        corners, strides = coordinates * tiles, self._tile_strides[groups]
        begin = np.maximum(low, corners)
        return _Pieces(
            windows=windows,
            records=self._records(
                self._firsts[groups] + (coordinates * self._grid_strides[groups]).sum(axis=1)
            ),
            starts=((begin - corners) * strides).sum(axis=1),
            strides=strides,
            extents=np.minimum(low + self._shape, corners + tiles) - begin,
            places=windows * self._shape.prod()
            + ((begin - low) * self._window_strides).sum(axis=1),
        )

    def _records(self, positions: Integers) -> Integers:
        known = self._positions
        records = known.searchsorted(positions) if self._has_gaps else positions - known[0]
        records = np.minimum(records, len(known) - 1)
        return np.where(known[records] == positions, records, -1)

    def records(self, origins: Integers) -> Integers:
        """Those that the windows are cut from."""
        records = np.unique(self._pieces(origins).records)
        return records[records >= 0]

    def read_into(self, origins: Integers, target: NDArray[Any], verify: bool) -> None:
        """`target` has a row for each window, of the type that is delivered."""
        values = np.empty(target.shape, self._dtype) if self._unpacks else target
        pieces = self._pieces(origins)
        if (absent := pieces.records < 0).any():
            for window in np.unique(pieces.windows[absent]).tolist():
                values[window] = self._arrays[origins[window, 0]].fill_value
            pieces = pieces.take(~absent)
        spans, verified = self._dataset.spans[self._field.name], self._dataset.verified(self._field)
        whole = spans["file"][pieces.records] == NO_FILE
        whole |= verify and ~verified[pieces.records]
        if whole.any():
            self._from_whole_tiles(pieces.take(whole), values, verify)
            verified[pieces.records[whole]] |= verify
            pieces = pieces.take(~whole)
        self._from_parts(pieces, values)
        for window, group in enumerate(origins[:, 0].tolist()) if self._unpacks else ():
            unpack_into(target[window], values[window], self._arrays[group])

    def _from_whole_tiles(self, pieces: _Pieces, values: NDArray[Any], verify: bool) -> None:
        pieces = pieces.take(pieces.records.argsort())
        firsts = np.flatnonzero(np.diff(pieces.records, prepend=-1))
        records, bounds = pieces.records[firsts], [*firsts.tolist(), len(pieces.records)]
        sizes = self._dataset.spans[self._field.name]["length"][records]
        for start, stop in _batches_of(sizes):
            own, ends = pieces.take(slice(bounds[start], bounds[stop])), sizes[start:stop].cumsum()
            memory = scratch_buffer("tiles", ends.item(-1))
            self._dataset.read_into(self._field, records[start:stop], memory.data, verify)
            tiles = (ends - sizes[start:stop])[records[start:stop].searchsorted(own.records)]
            self._copy(memory, tiles + own.starts * self._dtype.itemsize, own, values)

    def _from_parts(self, pieces: _Pieces, values: NDArray[Any]) -> None:
        item = self._dtype.itemsize
        sizes = (((pieces.extents - 1) * pieces.strides).sum(axis=1) + 1) * item
        for start, stop in _batches_of(sizes):
            own, lengths = pieces.take(slice(start, stop)), sizes[start:stop]
            memory = scratch_buffer("tiles", (ends := lengths.cumsum()).item(-1))
            self._dataset.read_parts(self._field, own.records, own.starts * item, lengths, memory)
            self._copy(memory, ends - lengths, own, values)

    def _copy(self, memory: Bytes, starts: Integers, pieces: _Pieces, values: NDArray[Any]) -> None:
        item, boxes = self._dtype.itemsize, (pieces.strides, pieces.extents, pieces.places)
        kind = 0 if values.itemsize == item else -item if self._dtype.kind == "i" else item
        how = (len(starts), len(self._shape), item, kind, self._window_strides)
        if native.load("boxes").copy_boxes(
            memory, len(memory), starts, *boxes, *how, values, values.nbytes
        ):
            raise ValueError("a window lies outside its tiles")
