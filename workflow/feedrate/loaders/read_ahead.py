"""Gathers the windows of an epoch ahead of the batches that are cut from them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.formats.gathering import Allocate, Gathering
from feedrate.loaders.samples import Samples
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
        cls, samples: Samples, batch_size: int, shuffle: bool, buffer: int | None, requests: int
    ) -> "Windows":
        if not samples.dataset.manifest.remote and not (shuffle and buffer):
            return cls()
        mean = samples.mean_bytes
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
        self, samples: Samples, order: NDArray[np.int64], windows: Windows, allocate: Allocate
    ) -> None:
        self._pool = ThreadPoolExecutor(windows.requests, "feedrate-request")
        self._gather = partial(Gathering, samples.dataset, pool=self._pool, allocate=allocate)
        self._samples, self._order, self._windows = samples, order, windows
        self._held: dict[int, dict[Field, Gathering]] = {}

    def readers(self, first: int, stop: int) -> list[Read]:
        """For each field, a function that waits for these positions' payloads, and gives views."""
        size, each = self._windows.size, self._samples.frames or 1
        needed = range(first // size, (stop - 1) // size + 1)
        self._held = {number: own for number, own in self._held.items() if number >= needed.start}
        for number in range(needed.start, needed.stop + self._windows.ahead):
            if number not in self._held and number * size < len(self._order):
                records = self._samples.records(self._order[number * size : (number + 1) * size])
                self._held[number] = {f: self._gather(f, records) for f in self._samples.fields}
        parts = [
            (self._held[n], each * max(first - n * size, 0), each * (stop - n * size))
            for n in needed
        ]

        def read(field: Field) -> list[Any]:
            return [view for held, *where in parts for view in held[field].views(*where)]

        return [partial(read, field) for field in self._samples.fields]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
