"""Whether delivered windows are the right slices of their arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from feedrate.adapters.contract import Task
from feedrate.bench.check.samples import ExpectedSamples, Identity
from feedrate.bench.isolation import heartbeat
from feedrate.durable import checksum
from feedrate.errors import Wrong, quoted
from feedrate.loader.batch import INDEX, Batch
from feedrate.loader.window_samples import WindowSamples
from feedrate.records.fields import Field
from feedrate.records.tiling import unpack_into
from feedrate.records.window_grid import ORIGIN

_HELD_BYTES = 1 << 28


class ExpectedWindows(ExpectedSamples):
    """A window is known by its number, as the grid may shift. Its values are held against NumPy's
    slices of whole, verified tiles.
    """

    def __init__(self, task: Task, samples: WindowSamples) -> None:
        self._task, self._samples = task, samples
        self.by_index = {index: (str(index), None) for index in task.indices.tolist()}
        self.names = {str(index): f"window {index}" for index in self.by_index}
        self.stored = [*self.by_index.values()]
        self._records = {position: n for n, position in enumerate(samples.positions.tolist())}
        largest = max(array.tile_bytes for group in samples.grid.groups for array in group.arrays)
        self._tile = lru_cache(max(4, _HELD_BYTES // largest))(self._read_tile)

    def _read_tile(self, position: int) -> Any:
        if (record := self._records.get(position)) is None:
            return None
        dataset = self._samples.dataset
        heartbeat()
        return dataset.read(dataset.manifest.schema.payloads[0], np.array([record]), None, True)[0]

    def _checksums(self, field: Field, origins: Any) -> list[str]:
        if field.name == ORIGIN:
            return [checksum(own.tobytes()) for own in origins]
        found, window = [], np.empty(field.shape or (), field.stored_dtype)
        for array, region in self._samples.grid.regions(field.name, origins):
            unpack_into(window, array.assembled(region, self._tile), array)
            found.append(checksum(window.reshape(-1).view(np.uint8).data))
        return found

    def identify(self, batch: Batch, found: Sequence[Identity], epoch: int) -> list[Identity]:
        task, samples = self._task, self._samples
        if task.work.shifts_windows(task.shuffle):
            samples = samples.in_epoch(task.seed, epoch)
        indices = np.asarray(batch[INDEX])
        if len(strangers := indices[(indices < 0) | (indices >= len(samples))]):
            raise Wrong(f"a batch has window {strangers[0]}, and there are {len(samples):,}")
        origins = samples.origins(indices)
        expected = zip(*(self._checksums(field, origins) for field in samples.fields), strict=True)
        for index, (digest, _), sums in zip(indices.tolist(), found, expected, strict=True):
            if digest != " ".join(sums):
                raise Wrong(f"{quoted(samples.name_of(index))} is not that slice of its arrays")
        return [(str(index), None) for index in indices.tolist()]
