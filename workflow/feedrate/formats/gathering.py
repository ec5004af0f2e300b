"""Reads many records' payloads with few requests, all in flight at once."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE

if TYPE_CHECKING:
    from feedrate.formats.dataset import Dataset

Allocate = Callable[[int], NDArray[np.uint8]]


class Gathering:
    """The reads start at once, in `pool`, which must run its tasks in the order they came."""

    def __init__(
        self,
        dataset: "Dataset",
        field: Field,
        indices: NDArray[np.int64],
        pool: Executor,
        allocate: Allocate = lambda size: np.empty(size, np.uint8),
    ) -> None:
        spans = dataset.spans[field.name][indices]
        self._lengths = lengths = spans["length"]
        self._starts = starts = np.zeros(len(indices), np.int64)
        spanned = np.flatnonzero((lengths > 0) & (spans["file"] != NO_FILE))
        spanless = np.flatnonzero((lengths > 0) & (spans["file"] == NO_FILE))
        spanless = spanless[np.argsort(indices[spanless], kind="stable")]

        merged = ranges.merge(spans[spanned])
        size = int(merged.ranges["length"].sum())
        starts[spanned] = merged.starts
        starts[spanless] = size + np.cumsum(lengths[spanless]) - lengths[spanless]
        self._data = data = allocate(size + int(lengths[spanless].sum())).data

        reads, at = [], 0
        blamed = indices[spanned[merged.firsts]].tolist()
        for (file, offset, length), index in zip(merged.ranges.tolist(), blamed, strict=True):
            reads.append(
                pool.submit(dataset.read_span, index, file, offset, data[at : at + length])
            )
            at += length
        # Neighbours share a chunk or a tile, so the format's module gets them together.
        apart = (np.diff(indices[spanless]) > 1) | (np.diff(starts[spanless] // ranges.LARGEST) > 0)
        cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(spanless)] if len(spanless) else []
        for run in (spanless[first:stop] for first, stop in pairwise(cuts)):
            pieces = [data[s : s + n] for s, n in zip(starts[run], lengths[run], strict=True)]
            reads.append(pool.submit(dataset.fetch_into, field, indices[run], pieces))
        self._done = pool.submit(_finish, dataset, reads, not len(spanless))

    def views(self, first: int = 0, stop: int | None = None) -> list[memoryview | None]:
        """Wait, then give the payloads at these positions; None for an absent one."""
        self._done.result()
        data = self._data
        places = zip(
            self._starts[first:stop].tolist(), self._lengths[first:stop].tolist(), strict=True
        )
        return [None if length < 0 else data[start : start + length] for start, length in places]


def _finish(dataset: "Dataset", reads: list[Future[None]], spans_only: bool) -> None:
    for read in reads:
        read.result()
    dataset.refuse_if_replaced(spans_only)
