"""Columns of stored bytes, which `raw` delivers and the decoders take."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.caching import cached_value
from feedrate.sequences import batched


class Blobs(Sequence[Any]):
    """A batch's payloads in one buffer. Each item is a memoryview, or None if it is absent."""

    def __init__(self, data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> None:
        self.memory, self.lengths = data, lengths

    @cached_value
    def _ends(self) -> NDArray[np.int64]:
        return np.maximum(self.lengths, 0).cumsum()

    @classmethod
    def of(cls, column: Sequence[Any]) -> "Blobs":
        if isinstance(column, Blobs):
            return column
        lengths = np.array([-1 if data is None else len(data) for data in column], np.int64)
        return cls(np.frombuffer(bytearray().join(filter(None, column)), np.uint8), lengths)

    def between(self, start: int, stop: int) -> "Blobs":
        """Some of them, and at least one, in the same memory."""
        first = self._ends[start - 1] if start else 0
        return Blobs(self.memory[first : self._ends[stop - 1]], self.lengths[start:stop])

    def copy_to(self, target: NDArray[np.uint8]) -> None:
        target[:] = self.memory

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        length, end = self.lengths[index], self._ends[index]
        return None if length < 0 else self.memory.data[end - length : end]

    def __iter__(self) -> Iterator[Any]:
        data = self.memory.data
        for length, end in zip(self.lengths.tolist(), self._ends.tolist(), strict=True):
            yield None if length < 0 else data[end - length : end]


class DeferredRows(Blobs):
    """Payloads of one size. They are read only as they are copied into a batch, or looked at."""

    def __init__(
        self,
        count: int,
        size: int,
        fill: Callable[[NDArray[np.uint8]], None],
        take: Callable[[int], Any] | None = None,
    ) -> None:
        self.lengths, self._size = np.full(count, size), count * size
        self._fill, self._take = fill, take

    @cached_value
    def memory(self) -> NDArray[np.uint8]:
        data = np.asarray(self._take(self._size)) if self._take else np.empty(self._size, np.uint8)
        self._fill(data)
        return data

    def copy_to(self, target: NDArray[np.uint8]) -> None:
        if "memory" in vars(self):
            target[:] = self.memory
        else:
            self._fill(target)


def by_clip(column: Sequence[Any], frames: int) -> Sequence[Any]:
    """With `frames`, each item becomes a list of that many."""
    return [[*clip] for clip in batched(column, frames)] if frames else column
