"""Reads many records' payloads with few requests, all in flight at once."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from feedrate.formats import filling
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE, Spans

if TYPE_CHECKING:
    from feedrate.formats.dataset import Dataset

Allocate = Callable[[int], NDArray[np.uint8]]
Numbers = NDArray[np.int64]
_Task = tuple[Numbers, Spans, Numbers]  # records, what to fetch for each, and where it goes

SMALL = 1 << 13  # up to this size, copying a payload costs less than handing over a view of it
_WITH_SLACK = 1.25  # whole chunks may take this much more room, as inflating in place spares a copy
_BLOCK = 4096  # a direct read's offset, length and memory are multiples of it
_INFLATED = 1 << 21  # bytes in one task, so that a small window too keeps many cores busy


class Gathering:
    """The reads start at once, in `pool`, which must run its tasks in the order they came.

    With `direct` they pass the page cache by, if `allocate` gives memory that starts on a page.
    """

    def __init__(
        self,
        dataset: "Dataset",
        field: Field,
        indices: NDArray[np.int64],
        pool: Executor,
        allocate: Allocate = lambda size: np.empty(size, np.uint8),
        direct: bool = False,
    ) -> None:
        spans = dataset.spans[field.name].take(indices)
        self.lengths = lengths = spans["length"].copy()
        self._starts = starts = np.zeros(len(indices), np.int64)
        there, no_file = lengths > 0, spans["file"] == NO_FILE
        (spanned,), (spanless,) = (there & ~no_file).nonzero(), (there & no_file).nonzero()

        size, merged, block = 0, [], _BLOCK if direct else 1
        if len(spanned):
            found, firsts, starts[spanned] = ranges.merge(spans[spanned], block=block)
            merged = [*zip(found.tolist(), indices[spanned[firsts]].tolist(), strict=True)]
            size = int(ranges.in_blocks(found["offset"], found["length"], block).sum())
        tasks: list[_Task] = []
        self._ends: Numbers | None = None  # where the payloads lie back to back as they were asked
        if len(spanless):
            spanless, places = spanless[indices[spanless].argsort()], None
            sizes = np.maximum(lengths, 0)
            if not merged and (ends := sizes.cumsum())[-1] <= SMALL * len(ends):
                self._ends, places = ends, (ends - sizes)[spanless]
            plan = _plan(dataset, field, indices[spanless], spans.take(spanless), size, places)
            tasks, starts[spanless], size = plan
        self._memory = allocate(size)

        reads, at, data = [], 0, self._memory.data
        for (file, offset, length), blamed in merged:
            room = data[at : (at := at + ranges.in_blocks(offset, length, block))]
            if direct:
                reads.append(pool.submit(_read_direct, dataset, blamed, file, offset, length, room))
            else:
                reads.append(pool.submit(dataset.read_span, blamed, file, offset, room))
        reads += (pool.submit(dataset.fetch_into, field, *task, data) for task in tasks)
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

    def joined(self, first: int, stop: int) -> NDArray[np.uint8] | None:
        """Wait, then give those payloads' bytes, if they lie back to back already."""
        self._wait()
        if (ends := self._ends) is None:
            return None
        return self._memory[ends[first - 1] if first else 0 : ends[min(stop, len(ends)) - 1]]

    def copy(self, first: int, stop: int | None, target: NDArray[np.uint8]) -> int:
        """Wait, then lay those payloads back to back in `target`. Gives their bytes."""
        self._wait()
        return ranges.copy(self._memory, self._starts[first:stop], self.lengths[first:stop], target)


def _read_direct(
    dataset: "Dataset", index: int, file: int, offset: int, length: int, room: memoryview
) -> None:
    """The usual read serves where the file system has no such way, and names what is wrong."""
    lead = offset % _BLOCK
    if dataset.files.read_direct(file, offset - lead, room) < lead + length:
        dataset.read_span(index, file, offset, room[lead : lead + length])


def _plan(
    dataset: "Dataset", field: Field, indices: Numbers, spans: Spans, at: int, given: Numbers | None
) -> tuple[list[_Task], Numbers, int]:
    """For sorted records with no span: the tasks, where each payload will be, and where all end.

    Unless their places are `given`, they are laid out from `at` in the order of storage.
    """
    chunks = filling.chunk_numbers(dataset, field, indices, spans)
    starts = places = at + spans["length"].cumsum() - spans["length"]
    if given is None and chunks is not None and (size := filling.chunk_bytes(dataset, field)):
        inside = spans["offset"] - chunks * size
        owners, nth = ranges.repeats(-(-(inside + spans["length"]) // size))
        wanted, firsts = np.unique(chunks[owners] + nth, return_index=True)
        if len(wanted) * size <= _WITH_SLACK * spans["length"].sum():
            starts = at + wanted.searchsorted(chunks) * size + inside
            indices, spans, chunks = indices[owners[firsts]], spans[owners[firsts]], wanted
            spans["offset"], spans["length"] = wanted * size, size
            places = at + np.arange(len(wanted)) * size

    # Neighbours stay together, and no chunk is cut.
    here = chunks is not None and not dataset.manifest.remote
    most = _INFLATED if here else ranges.LARGEST
    steps = np.diff(indices if chunks is None else chunks)
    (lasts,) = steps.nonzero()
    cuts = np.diff(places[lasts + 1] // most, prepend=at // most) > 0
    if not here:  # each gap may mean another request, and those should wait side by side
        cuts |= steps[lasts] > 1
    bounds = pairwise([0, *(lasts[cuts] + 1).tolist(), len(indices)])
    end = int(places[-1] + spans["length"][-1])
    if given is not None:
        starts = places = given
    return [(indices[a:b], spans[a:b], places[a:b]) for a, b in bounds], starts, end


def _finish(dataset: "Dataset", reads: list[Future[None]], spans_only: bool) -> None:
    for read in reads:
        read.result()
    dataset.refuse_if_replaced(spans_only)
