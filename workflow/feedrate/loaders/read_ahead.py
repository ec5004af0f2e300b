"""Gathers the windows of an epoch ahead of the batches that are cut from them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.formats.dataset import Dataset
from feedrate.formats.gathering import Allocate, Gathering
from feedrate.records.fields import Field
from feedrate.records.ranges import LARGEST

Read = Callable[[], Sequence[Any]]

_WINDOW_BYTES, _MOST_IN_A_WINDOW = 1 << 28, 1 << 17
_RUNS = 16  # the least in a window, so that a batch mixes many parts of the dataset


@dataclass(frozen=True)
class Windows:
    """How an epoch is cut into stretches that are read together. The order depends on them."""

    shuffle_buffer: int = 0  # 0 for a full permutation
    size: int = 0  # 0 if every batch is read by itself
    run: int = 1  # records that are neighbours in storage and come in the same window
    ahead: int = 0
    requests: int = 1

    @classmethod
    def choose(
        cls, dataset: Dataset, batch_size: int, shuffle: bool, buffer: int | None, requests: int
    ) -> "Windows":
        if not dataset.manifest.remote and not (shuffle and buffer):
            return cls()
        # The first records do for a mean, as the stored order is a shuffle.
        sizes = (np.maximum(spans["length"][: 1 << 16], 0) for spans in dataset.spans.values())
        mean = max(1, sum(int(own.sum()) // len(own) for own in sizes))
        if buffer is None:
            buffer = max(2 * batch_size, min(_WINDOW_BYTES // mean, _MOST_IN_A_WINDOW))
        if not shuffle or not buffer:
            size = max(requests, min(_WINDOW_BYTES // mean // 4, 8 * batch_size))
            return cls(0, size, 1, 3, requests)
        run = max(1, min(LARGEST // mean, buffer // _RUNS))
        return cls(buffer, buffer, run, -(-requests * run // buffer), requests)


class ReadAhead:
    """Positions in `order` must be asked for from first to last, by one thread."""

    def __init__(
        self,
        dataset: Dataset,
        fields: Sequence[Field],
        order: NDArray[np.int64],
        windows: Windows,
        allocate: Allocate,
    ) -> None:
        self._pool = ThreadPoolExecutor(windows.requests, "feedrate-request")
        self._gather = partial(Gathering, dataset, pool=self._pool, allocate=allocate)
        self._fields, self._order, self._windows = fields, order, windows
        self._held: dict[int, dict[Field, Gathering]] = {}

    def reader(self, field: Field, first: int, stop: int) -> Read:
        """A function that waits for these positions' payloads, and gives them as views."""
        size = self._windows.size
        needed = range(first // size, (stop - 1) // size + 1)
        self._held = {number: own for number, own in self._held.items() if number >= needed.start}
        for number in range(needed.start, needed.stop + self._windows.ahead):
            if number not in self._held and number * size < len(self._order):
                indices = self._order[number * size : (number + 1) * size]
                self._held[number] = {f: self._gather(f, indices) for f in self._fields}
        parts = [(self._held[n][field], max(first - n * size, 0), stop - n * size) for n in needed]
        return lambda: [view for gathering, *where in parts for view in gathering.views(*where)]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
