"""Reads many records' payloads with few requests, all in flight at once."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import cache
from itertools import pairwise
from typing import Protocol

import numpy as np

from feedrate.dataset.manifest import Manifest
from feedrate.errors import FeedrateError, StorageError
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE, Bytes, Integers, SpanFiles, Spans

Allocate = Callable[[int], Bytes]
_Task = tuple[Integers, Spans, Integers]  # records, what to fetch for each, and where it goes

SMALL = 1 << 13  # up to this size, copying a payload costs less than handing over a view of it
_WITH_SLACK = 1.25  # whole chunks may take this much more room, as inflating in place spares a copy
_BLOCK = 4096  # a direct read's offset, length and memory are multiples of it
_INFLATED = 1 << 21  # bytes in one task, so that a small window too keeps many cores busy
KEYS_A_TASK = 32  # which a database is asked for together


class Readable(Protocol):
    """What these reads need of a `Dataset`."""

    manifest: Manifest
    spans: dict[str, Spans]
    files: SpanFiles

    def read_span(self, index: int, file: int, offset: int, target: memoryview) -> None: ...
    def fetch_into(
        self, field: Field, indices: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None: ...
    def chunk_numbers(self, field: Field, indices: Integers, spans: Spans) -> Integers | None: ...
    def chunk_bytes(self, field: Field) -> int: ...
    def verify(self, field: Field, indices: Integers, memory: Bytes, starts: Integers) -> None: ...
    def has_moved(self, seen: object, now: bool = False) -> bool: ...
    @property
    def places(self) -> object: ...


class RangeReads:
    """The reads start at once, in `pool`, which must run its tasks in the order they came.

    With `direct` they pass the page cache by, if `allocate` gives memory that starts on a page.
    With `verify`, no payload is given out unless all have their checksums.
    """

    def __init__(
        self,
        dataset: Readable,
        field: Field,
        indices: Integers,
        pool: Executor,
        allocate: Allocate = lambda size: np.empty(size, np.uint8),
        direct: bool = False,
        verify: bool = False,
    ) -> None:
        self._dataset, self._lock = dataset, threading.Lock()
        self._arguments = field, indices, pool, allocate, direct, verify
        self._start_reads(*self._arguments)

    def _start_reads(
        self,
        field: Field,
        indices: Integers,
        pool: Executor,
        allocate: Allocate,
        direct: bool,
        verify: bool,
    ) -> None:
        dataset, seen = self._dataset, self._dataset.places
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
        self._ends: Integers | None = None  # where the payloads lie back to back as they were asked
        if len(spanless):
            spanless, places = spanless[indices[spanless].argsort()], None
            sizes = np.maximum(lengths, 0)
            if not merged and (ends := sizes.cumsum())[-1] <= SMALL * len(ends):
                self._ends, places = ends, (ends - sizes)[spanless]
            plan = _plan(dataset, field, indices[spanless], spans.take(spanless), size, places)
            tasks, starts[spanless], size = plan
        self._memory = memory = allocate(size)
        by_start, data = spanned[starts[spanned].argsort()], memory.data
        sorted_starts = starts[by_start]

        def check(positions: Integers) -> None:
            if verify and len(positions):
                dataset.verify(field, indices[positions], memory, starts[positions])

        def read(file: int, offset: int, length: int, blamed: int, start: int, stop: int) -> None:
            if direct:
                _read_direct(dataset, blamed, file, offset, length, data[start:stop])
            else:
                dataset.read_span(blamed, file, offset, data[start:stop])
            check(by_start[slice(*sorted_starts.searchsorted([start, stop]))])

        def finish() -> bool:
            """Whether the bytes are of this version."""
            try:
                for future in reads:
                    future.result()
                check(spanless)  # only now, as a payload may lie in the chunks of two tasks
            except FeedrateError as error:
                if isinstance(error, StorageError) or not dataset.has_moved(seen, now=True):
                    raise
            return not dataset.has_moved(seen)

        reads, stop = list[Future[None]](), 0
        self.futures = reads
        for (file, offset, length), blamed in merged:
            start, stop = stop, stop + ranges.in_blocks(offset, length, block)
            reads.append(pool.submit(read, file, offset, length, blamed, start, stop))
        reads += (pool.submit(dataset.fetch_into, field, *task, data) for task in tasks)
        # On S3 it may take a request. On a disk it would only keep a thread from its work.
        self._finish = pool.submit(finish).result if dataset.manifest.remote else cache(finish)

    def _wait(self) -> None:
        with self._lock:
            while not self._finish():
                self._start_reads(*self._arguments)

    def views(self, first: int = 0, stop: int | None = None) -> list[memoryview | None]:
        """Wait, then give the payloads at these positions; None for an absent one."""
        self._wait()
        data = self._memory.data
        places = zip(
            self._starts[first:stop].tolist(), self.lengths[first:stop].tolist(), strict=True
        )
        return [None if length < 0 else data[start : start + length] for start, length in places]

    def joined(self, first: int, stop: int) -> Bytes | None:
        """Wait, then give those payloads' bytes, if they lie back to back already."""
        self._wait()
        if (ends := self._ends) is None:
            return None
        return self._memory[ends[first - 1] if first else 0 : ends[min(stop, len(ends)) - 1]]

    def copy(
        self, first: int, stop: int | None, target: Bytes, places: Integers | None = None
    ) -> int:
        """Wait, then lay those payloads in `target`, back to back or at their `places`."""
        self._wait()
        pieces = self._starts[first:stop], self.lengths[first:stop]
        return ranges.copy(self._memory, *pieces, target, places)


def _read_direct(
    dataset: Readable, index: int, file: int, offset: int, length: int, blocks: memoryview
) -> None:
    """The usual read serves where the file system has no such way, and names what is wrong."""
    lead = offset % _BLOCK
    if dataset.files.read_direct(file, offset - lead, blocks) < lead + length:
        dataset.read_span(index, file, offset, blocks[lead : lead + length])


def _plan(
    dataset: Readable,
    field: Field,
    indices: Integers,
    spans: Spans,
    at: int,
    given: Integers | None,
) -> tuple[list[_Task], Integers, int]:
    """For sorted records with no span: the tasks, where each payload will be, and where all end.

    Unless their places are `given`, they are laid out from `at` in the order of storage.
    """
    chunks = dataset.chunk_numbers(field, indices, spans)
    starts = places = at + spans["length"].cumsum() - spans["length"]
    if given is None and chunks is not None and (size := dataset.chunk_bytes(field)):
        inside = spans["offset"] - chunks * size
        owners, nth = ranges.repeats(-(-(inside + spans["length"]) // size))
        wanted, firsts = np.unique(chunks[owners] + nth, return_index=True)
        if len(wanted) * size <= _WITH_SLACK * spans["length"].sum():
            starts = at + wanted.searchsorted(chunks) * size + inside
            indices, spans, chunks = indices[owners[firsts]], spans[owners[firsts]], wanted
            spans["offset"], spans["length"] = wanted * size, size
            places = at + np.arange(len(wanted)) * size

    # Neighbours stay together, and no chunk is cut.
    cpu_bound = chunks is not None and not dataset.manifest.remote
    most = _INFLATED if cpu_bound else ranges.LARGEST
    steps = np.diff(indices if chunks is None else chunks)
    (lasts,) = steps.nonzero()
    cuts = np.diff(places[lasts + 1] // most, prepend=at // most) > 0
    if not cpu_bound:  # each gap may mean another request, and those should wait side by side
        cuts |= steps[lasts] > 1
    bounds = pairwise([0, *(lasts[cuts] + 1).tolist(), len(indices)])
    if dataset.manifest.in_database:
        bounds = pairwise([*range(0, len(indices), KEYS_A_TASK), len(indices)])
    end = int(places[-1] + spans["length"][-1])
    if given is not None:
        starts = places = given
    return [(indices[a:b], spans[a:b], places[a:b]) for a, b in bounds], starts, end
