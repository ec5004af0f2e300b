"""NumPy's memory map. A whole batch is one gather, with no Python for each sample."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.adapters.readers.base import RandomAccessReader, Record
from feedrate.adapters.split import Numbers, Split
from feedrate.stages import READING
from feedrate.workloads.blobs import DeferredRows


def _gather_rows(rows: NDArray[np.uint8], numbers: Numbers, target: NDArray[np.uint8]) -> None:
    with READING:  # mode="raise" would buffer it
        rows.take(numbers, 0, target.reshape(len(numbers), -1), mode="clip")


class MemoryMap(RandomAccessReader):
    def __init__(self, split: Split) -> None:
        super().__init__(split)
        paths = (split.path(f"{split.key}/{field.key}.npy") for field in self.inputs)
        arrays = (split.files.array(path, slice(split.records)) for path in paths)
        self._arrays = [array.reshape(len(array), -1).view(np.uint8) for array in arrays]

    def record(self, number: int) -> Record:
        return [rows[number].tobytes() for rows in self._arrays]

    def columns(self, numbers: Numbers) -> list[Sequence[Any]]:
        return [
            DeferredRows(len(numbers), rows.shape[1], partial(_gather_rows, rows, numbers))
            for rows in self._arrays
        ]
