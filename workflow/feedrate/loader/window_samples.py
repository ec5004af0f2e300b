"""What a loader yields from tiled arrays: windows. A window's number stands for its record."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedrate.dataset.reader import Dataset
from feedrate.errors import Unsupported, quoted
from feedrate.loader.samples import Indices, Samples
from feedrate.loader.tile_reader import TileReader
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE, Bytes
from feedrate.records.tiling import POSITION
from feedrate.records.window_grid import ORIGIN, WindowGrid
from feedrate.records.windows import ReadOptions, as_sampled
from feedrate.stages import READING
from feedrate.workloads.blobs import Blobs, DeferredRows

_AT_ONCE = 4096  # windows whose tiles are looked up


class WindowSamples(Samples):
    """`subset` is that of a `WindowGrid`."""

    def __init__(self, dataset: Dataset, view: ReadOptions, subset: Sequence[int] = ()) -> None:
        self.dataset, self.view, self.subset = dataset, view, subset
        self.scalars, self.frames, self.starts = [], 0, None
        fields = as_sampled(schema := dataset.manifest.schema, view).fields
        chosen = view.choose([field.name for field in fields])
        self.fields = tuple(field for field in fields if field.name in chosen)
        self.grid = grid = WindowGrid(
            schema.tiling, dataset.split, view.window, view.stride, subset
        )
        if not grid.count:
            lengths = [*grid.lengths.values()]
            raise Unsupported(f"no window of {lengths} fits into the split {quoted(dataset.split)}")
        self.names = [name for name in grid.names if name in chosen]
        self.positions = np.concatenate(
            [*dataset.table.integers(POSITION, dataset.start, dataset.stop)]
        )
        self._readers = {n: TileReader(dataset, self.positions, grid, n) for n in self.names}
        self._shifts: Any = None

    def __len__(self) -> int:
        return self.grid.count

    def in_epoch(self, seed: int, epoch: int) -> "WindowSamples":
        shifted = copy(self)
        shifted._shifts = self.grid.shifts(seed, epoch)
        return shifted

    def origins(self, indices: Indices) -> Indices:
        return self.grid.origins(indices, self._shifts)

    def stored(self, indices: Indices) -> Indices:
        """With the grid at both ends of what it may shift by."""
        parts = np.array_split(indices, -(-len(indices) // _AT_ONCE))
        origins = (self.grid.origins(own, by) for own in parts for by in (None, self.grid.spare))
        found = np.zeros(len(self.dataset), bool)
        for own in origins:
            for reader in self._readers.values():
                found[reader.records(own)] = True
        return np.flatnonzero(found)

    def bytes_of(self, records: Indices) -> int:
        return len(records) * self.mean_bytes

    @cached_property
    def mean_bytes(self) -> int:
        return max(1, self.grid.window_bytes(self.names))

    @cached_property
    def read_bytes(self) -> int:
        """For each window. Tiles that do not lie in a file as they are, are read whole."""
        (spans,) = self.dataset.spans.values()
        if not (spans["file"] == NO_FILE).any():
            return self.mean_bytes
        return max(1, int(self.mean_bytes * self.grid.read_per_byte(self.names or self.grid.names)))

    @property
    def delivered_bytes(self) -> int:
        return sum(field.fixed_size or 0 for field in self.fields)

    def read(
        self, field: Field, records: Indices, take: Callable[[int], Any] | None, verify: bool
    ) -> Blobs:
        fill = partial(self._fill, field, records, verify)
        return DeferredRows(len(records), field.fixed_size or 0, fill, take)

    def _fill(self, field: Field, indices: Indices, verify: bool, target: Bytes) -> None:
        rows = target.view(field.stored_dtype).reshape(len(indices), *field.shape or ())
        with READING:
            if field.name == ORIGIN:
                rows[...] = self.origins(indices)
            else:
                self._readers[field.name].read_into(self.origins(indices), rows, verify)

    @property
    def marks(self) -> dict[str, Any]:
        return {"window": self.grid.lengths, "stride": self.grid.steps}

    def name_of(self, record: int) -> str:
        return self.grid.name_of(record)

    def about(self, record: int) -> dict[str, Any]:
        return {"name": self.name_of(record)}


def samples_of(dataset: Dataset, view: ReadOptions, subset: Sequence[int] = ()) -> Samples:
    is_tiled = dataset.manifest.schema.tiling
    return WindowSamples(dataset, view, subset) if is_tiled else Samples(dataset, view)
