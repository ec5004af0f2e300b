"""NumPy's memory map. A whole batch is one gather, with no Python for each sample."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.adapters.readers.base import RandomAccessReader, Record
from feedrate.adapters.split import Numbers, Split
from feedrate.stages import READING
from feedrate.workloads.blobs import Blobs


class _MappedRows(Blobs):
    """They are read only as they are copied into their batch."""

    def __init__(self, rows: NDArray[np.uint8], numbers: Numbers) -> None:
        self._rows, self._numbers = rows, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:  # type: ignore[override]
        return np.full(len(self._numbers), self._rows.shape[1])

    @cached_property
    def memory(self) -> NDArray[np.uint8]:  # type: ignore[override]
        return self._rows.take(self._numbers, axis=0).reshape(-1)

    def copy_to(self, target: NDArray[np.uint8]) -> None:
        with READING:  # mode="raise" would buffer it
            self._rows.take(self._numbers, 0, target.reshape(len(self), -1), mode="clip")


class MemoryMap(RandomAccessReader):
    def __init__(self, split: Split) -> None:
        super().__init__(split)
        paths = (split.path(f"{split.key}/{field.key}.npy") for field in self.inputs)
        arrays = (split.files.array(path, slice(split.records)) for path in paths)
        self._arrays = [array.reshape(len(array), -1).view(np.uint8) for array in arrays]

    def record(self, number: int) -> Record:
        return [rows[number].tobytes() for rows in self._arrays]

    def columns(self, numbers: Numbers) -> list[Sequence[Any]]:
        return [_MappedRows(rows, numbers) for rows in self._arrays]
