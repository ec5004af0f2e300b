"""`raw`: the stored bytes, copied into memory and not decoded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Blobs(Sequence[Any]):
    """A batch's payloads in one buffer. Each item is a memoryview, or None if it is absent."""

    def __init__(self, data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> None:
        self._data, self._lengths = data, lengths
        self._ends = np.cumsum(np.maximum(lengths, 0))

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        length, end = self._lengths[index], self._ends[index]
        return None if length < 0 else self._data.data[end - length : end]

    def __iter__(self) -> Iterator[Any]:
        data = self._data.data
        for length, end in zip(self._lengths.tolist(), self._ends.tolist(), strict=True):
            yield None if length < 0 else data[end - length : end]
