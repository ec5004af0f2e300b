"""Gathers the windows of an epoch ahead of the batches that are cut from them."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedrate import machine
from feedrate.dataset.disk_cache import CachedReads, FieldCache
from feedrate.dataset.range_reads import KEYS_A_TASK, SMALL, Allocate, RangeReads
from feedrate.formats import spec_of
from feedrate.loader.order import Runs
from feedrate.loader.samples import Indices, Samples
from feedrate.records.fields import Field
from feedrate.records.ranges import LARGEST, repeats
from feedrate.records.roles import VIDEO, subject_of
from feedrate.workloads.blobs import Blobs

Read = Callable[[], Sequence[Any]]

_WINDOW_BYTES, _MOST_IN_A_WINDOW = 1 << 28, 1 << 17
# From this size on, shards are read in windows. It must not depend on the machine, or ranks on
# unlike nodes would disagree on the order.
_LARGE_BYTES = 1 << 30
_DIRECT_FROM = 0.8  # of the memory that the page cache can have
_RUNS = 16  # the least in a window, so that a batch mixes many parts of the dataset
_LONGEST = 4  # a chunk is one run even so, unless a window would hold fewer than this


def _chunk_starts(samples: Samples) -> Indices | None:
    """The first sample in each compressed chunk of the largest field."""
    dataset = samples.dataset
    if not dataset.manifest.compressed:
        return None
    records = samples.first_records(np.arange(len(samples)))
    some = records[: 1 << 16]
    field = max(samples.fields, key=lambda field: dataset.ends(field, some)[-1])
    spans = dataset.spans[field.name]
    chunks = dataset.chunk_numbers(field, records, spans[records] if samples.frames else spans)
    if chunks is None:
        return None
    # A record that lacks the field may have 0 in place of a true number.
    known = np.maximum.accumulate(np.arange(len(chunks)) * (chunks > 0))
    return np.flatnonzero(np.diff(chunks[known], prepend=-1))


def _whole_chunks(starts: Indices, count: int, run: int, window: int) -> Indices:
    """Where runs start if small chunks are joined to about `run` samples, and huge ones cut."""
    starts = starts[np.diff(starts // run, prepend=-1) > 0]
    lengths = np.diff(starts, append=count)
    parts = -(-lengths // max(1, window // _LONGEST))
    owner, nth = repeats(parts)
    return starts[owner] + lengths[owner] * nth // parts[owner]


def reads_direct(samples: Samples) -> bool:
    """Whether it can: from shards on a disk, whose payloads lie there as they are."""
    manifest = samples.dataset.manifest
    is_other = manifest.remote or manifest.compressed or manifest.schema.tiling
    return spec_of(manifest.format).direct_reads and not (is_other or manifest.in_database)


def is_large(samples: Samples, count: int) -> bool:
    """Whether so many samples are read in windows by default.

    Only if neighbours are unrelated: not clips, nor the user's own shards, which may be sorted. Of
    videos, only parts are read.
    """
    manifest = samples.dataset.manifest
    related = samples.frames or spec_of(manifest.format).users_shards
    if subject_of(manifest.schema, samples.fields)[0] == VIDEO:
        return False
    return reads_direct(samples) and not related and count * samples.mean_bytes >= _LARGE_BYTES


def exceeds_memory(samples: Samples, count: int) -> bool:
    """If so, the page cache would drop each page before the next epoch wants it."""
    return count * samples.mean_bytes > _DIRECT_FROM * machine.cache_memory()


@dataclass(frozen=True)
class Windows:
    """How an epoch is cut into stretches that are read together. The order depends on them."""

    shuffle_buffer: int = 0  # 0 for a full permutation
    size: int = 0  # 0 if every batch is read by itself
    run: Runs = 1  # records that are neighbours in storage and come in the same window
    ahead: int = 0
    requests: int = 1
    direct: bool = False  # past the page cache

    @classmethod
    def choose(
        cls,
        samples: Samples,
        batch_size: int,
        shuffle: bool,
        buffer: int | None,
        requests: int,
        direct: bool = False,
        large: bool = False,
    ) -> "Windows":
        if samples.dataset.manifest.schema.tiling:  # a sample is no record, but parts of several
            return cls()
        if samples.dataset.manifest.in_database:  # where no order is cheaper than another
            each = batch_size * (samples.frames or 1) * len(samples.fields)
            return cls(0, batch_size, 1, -(-requests // each) + 1, -(-requests // KEYS_A_TASK))
        remote, direct = samples.dataset.manifest.remote, direct and reads_direct(samples)
        chunks = None if shuffle and buffer == 0 else _chunk_starts(samples)
        wanted = direct or (shuffle and (large if buffer is None else buffer))
        if not remote and chunks is None and not wanted:
            return cls()
        mean, count = samples.mean_bytes, len(samples)
        usual = max(2 * batch_size, min(_WINDOW_BYTES // mean, _MOST_IN_A_WINDOW))
        if chunks is not None and not remote:
            requests = min(requests, machine.cores())  # more would only queue for the GIL
            if shuffle:  # no latency to hide, and a smaller window starts sooner
                enough = max(_WINDOW_BYTES // 4 // mean, _RUNS * count // len(chunks))
                usual = max(2 * batch_size, min(usual, enough))
            if shuffle and buffer is None and count <= usual:
                return cls(0, count, 1, 0, requests)  # one window can hold any order
        if chunks is None and (not shuffle or buffer == 0):
            size = max(requests, min(_WINDOW_BYTES // mean // 4, 8 * batch_size))
            return cls(0, size, 1, 3, requests, direct)
        size = (buffer or usual) if shuffle else max(1, usual // 4)
        run = max(1, min(LARGEST // mean, size // _RUNS))
        runs = run if chunks is None else _whole_chunks(chunks, count, run, size)
        return cls(size * shuffle, size, runs, -(-requests * run // size), requests, direct)

    @property
    def chunks(self) -> int:
        """For a saved state: a mark of the chunks that the order follows, or 0 if of none."""
        if isinstance(self.run, int) or not self.shuffle_buffer:
            return 0
        return xxhash.xxh32_intdigest(self.run.astype("<i8").tobytes()) or 1


class _Window(NamedTuple):
    start: int
    stop: int
    fields: dict[Field, RangeReads | CachedReads]

    def futures(self) -> set[Future[None]]:
        reads = (own for own in self.fields.values() if isinstance(own, RangeReads))
        return {future for own in reads for future in own.futures}


class ReadAhead:
    """Positions in `order` must be asked for from first to last, by one thread."""

    def __init__(
        self,
        samples: Samples,
        order: NDArray[np.int64],
        windows: Windows,
        allocate: Allocate,
        verify: bool,
        caches: dict[Field, FieldCache],
    ) -> None:
        self._pool = pool = ThreadPoolExecutor(windows.requests, "feedrate-request")
        usual = min(windows.size, len(order)) * samples.mean_bytes

        def room(size: int) -> NDArray[np.uint8]:
            """So that any buffer can serve a later window. Untouched pages cost nothing."""
            return allocate(max(size, usual))[:size]

        def gather(field: Field, records: Indices) -> RangeReads | CachedReads:
            if field in caches:
                return CachedReads(caches[field], records, pool, room)
            return RangeReads(samples.dataset, field, records, pool, room, windows.direct, verify)

        self._gather = gather
        self._samples, self._order, self._windows = samples, order, windows
        self._held: deque[_Window] = deque()

    def _end(self, start: int) -> int:
        """A window goes on past its size, to the last sample of the runs that it has begun."""
        size, runs, order = self._windows.size, self._windows.run, self._order
        end = (start // size + 1) * size
        if isinstance(runs, int) or end >= len(order):
            return min(end, len(order))
        around = runs.searchsorted(order[start : end + size // _LONGEST], side="right")
        seen = np.zeros(len(runs) + 1, bool)
        seen[around[: end - start]] = True
        (begun,) = seen[around[end - start :]].nonzero()
        return end + (int(begun[-1]) + 1 if len(begun) else 0)

    def request(self, first: int, stop: int, ahead: int) -> None:
        """Start reading the windows of these positions, and `ahead` more."""
        held, samples = self._held, self._samples
        while held and held[0].stop <= first:
            held.popleft()
        while (start := held[-1].stop if held else first) < len(self._order) and (
            sum(window.start >= stop for window in held) < ahead or start < stop
        ):
            # A copy, as `put_arrived_at` may change the order.
            records = samples.records(self._order[start : (end := self._end(start))].copy())
            held.append(_Window(start, end, {f: self._gather(f, records) for f in samples.fields}))

    def has_failed(self) -> bool:
        futures = (future for window in self._held for future in window.futures())
        return any(future.done() and future.exception() for future in futures)

    def put_arrived_at(self, first: int) -> None:
        """Wait for any window. If one starts at `first`, the two change places in the order.

        The last two stay where they are, as they may be short or hold padding.
        """
        size, held, order = self._windows.size, self._held, self._order
        self.request(first, first + 1, self._windows.ahead)
        movable = [n for n, own in enumerate(held) if own.stop <= len(order) - 2 * size]
        if not movable or held[0].start != first:
            return
        waiting = [held[n].futures() for n in movable]
        while all(waiting):
            done = wait({*chain(*waiting)}, return_when=FIRST_COMPLETED).done
            waiting = [own - done for own in waiting]
        early, late = held[arrived := waiting.index(set())], held[0]
        held[0], held[arrived] = (
            late._replace(fields=early.fields),
            early._replace(fields=late.fields),
        )
        places = np.r_[late.start : late.stop, early.start : early.stop]
        order[places] = order[np.roll(places, size)]

    def readers(self, first: int, stop: int) -> list[Read]:
        """For each field, a function that waits for these positions' payloads, and gives them."""
        self.request(first, stop, self._windows.ahead)
        held, samples, each = self._held, self._samples, self._samples.frames or 1
        parts = [
            (window.fields, each * max(first - window.start, 0), each * (stop - window.start))
            for window in held
            if window.start < stop
        ]

        def read(field: Field) -> Sequence[Any]:
            pieces = [(own[field], first, stop) for own, first, stop in parts]
            own, first, stop = pieces[0]
            if len(pieces) == 1 and (data := own.joined(first, stop)) is not None:
                return Blobs(data, own.lengths[first:stop])
            lengths = np.concatenate([own.lengths[first:stop] for own, first, stop in pieces])
            if (size := int(np.maximum(lengths, 0).sum())) > SMALL * len(lengths):
                return [view for own, first, stop in pieces for view in own.views(first, stop)]
            data, at = np.empty(size, np.uint8), 0
            for own, first, stop in pieces:
                at += own.copy(first, stop, data[at:])
            return Blobs(data, lengths)

        return [partial(read, field) for field in samples.fields]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
