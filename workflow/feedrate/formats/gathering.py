"""Reads many records' payloads with few requests, all in flight at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import cache, partial
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE

if TYPE_CHECKING:
    from feedrate.formats.dataset import Dataset

Allocate = Callable[[int], NDArray[np.uint8]]

_INFLATED = 1 << 21  # bytes in one task, so that a small window too keeps many cores busy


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
        spans = dataset.spans[field.name].take(indices)
        self.lengths = lengths = spans["length"].copy()
        self._starts = starts = np.zeros(len(indices), np.int64)
        there, no_file = lengths > 0, spans["file"] == NO_FILE
        (spanned,), (spanless,) = (there & ~no_file).nonzero(), (there & no_file).nonzero()

        size, merged = 0, []
        if len(spanned):
            found, firsts, starts[spanned] = ranges.merge(spans[spanned])
            merged = [*zip(found.tolist(), indices[spanned[firsts]].tolist(), strict=True)]
            size = int(found["length"].sum())
        spanless = spanless[indices[spanless].argsort()]
        fetched, sizes = indices[spanless], lengths[spanless]
        starts[spanless] = places = size + sizes.cumsum() - sizes
        self._memory = allocate(size + int(sizes.sum()))

        reads, at, data = [], 0, self._memory.data
        for (file, offset, length), blamed in merged:
            reads.append(
                pool.submit(dataset.read_span, blamed, file, offset, data[at : at + length])
            )
            at += length
        for task in _tasks(dataset, field, fetched, places) if len(fetched) else ():
            reads.append(pool.submit(dataset.fetch_into, field, fetched[task], places[task], data))
        finish = partial(_finish, dataset, reads, not len(spanless))
        # On S3 it may take a request. On a disk it would only keep a thread from its work.
        self._wait = pool.submit(finish).result if dataset.manifest.remote else cache(finish)

    def views(self, first: int = 0, stop: int | None = None) -> list[memoryview | None]:
        """Wait, then give the payloads at these positions; None for an absent one."""
        self._wait()
        data = self._memory.data
        places = zip(
            self._starts[first:stop].tolist(), self.lengths[first:stop].tolist(), strict=True
        )
        return [None if length < 0 else data[start : start + length] for start, length in places]

    def copy(self, first: int, stop: int | None, target: NDArray[np.uint8]) -> int:
        """Wait, then lay those payloads back to back in `target`. Gives their bytes."""
        self._wait()
        return ranges.copy(self._memory, self._starts[first:stop], self.lengths[first:stop], target)


def _tasks(
    dataset: "Dataset", field: Field, indices: NDArray[np.int64], places: NDArray[np.int64]
) -> Iterator[slice]:
    """Of sorted records. Neighbours stay together, and no chunk is cut."""
    chunks = dataset.chunk_numbers(field, indices)
    here = chunks is not None and not dataset.manifest.remote
    chunks, most = indices if chunks is None else chunks, _INFLATED if here else ranges.LARGEST
    steps = chunks[1:] - chunks[:-1]
    (firsts,) = steps.nonzero()
    cuts = np.diff(places[firsts + 1] // most, prepend=places[0] // most) > 0
    if not here:  # each gap may mean another request, and those should wait side by side
        cuts |= steps[firsts] > 1
    return starmap(slice, pairwise([0, *(firsts[cuts] + 1).tolist(), len(indices)]))


def _finish(dataset: "Dataset", reads: list[Future[None]], spans_only: bool) -> None:
    for read in reads:
        read.result()
    dataset.refuse_if_replaced(spans_only)
