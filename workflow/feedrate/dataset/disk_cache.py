"""Keeps the payloads that were read from S3 in a local folder, for later epochs and other ranks.

Each field of a split has a sparse file, with its payloads back to back, and a file with a byte for
each record that says whether it is there. So a payload's place needs no lock and no index. Only as
many records as fit have a place: an epoch reads all, so none would gain from pushing out another.
Whatever comes from the cache is checked against the dataset's own checksums.
"""

import fcntl
import mmap
import os
import re
import shutil
import warnings
import weakref
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from feedrate.dataset.range_reads import Allocate, RangeReads
from feedrate.dataset.reader import Dataset
from feedrate.durable import fingerprint
from feedrate.errors import quoted
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import SPAN, Bytes, Integers, SpanFiles

_ENTRY = re.compile(r"feedrate-[0-9a-f]{16}\.have")
_TASK_BYTES = 1 << 22


def _is_unused(flags: Path) -> bool:
    """Each loader holds a shared lock on the entries that it uses."""
    with suppress(OSError), open(flags, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _size(flags: Path) -> int:
    """All that the entry may come to take."""
    data = flags.with_suffix(".data")
    return flags.stat().st_size + (data.stat().st_size if data.exists() else 0)


def _make_room(folder: Path, wanted: int, limit: int | None) -> int:
    """Deletes unused entries, the oldest first, and gives the bytes that a new one may have."""
    entries = [path for path in folder.iterdir() if _ENTRY.fullmatch(path.name)]
    if limit is None:
        held = sum(512 * path.stat().st_blocks for path in folder.glob("feedrate-*.data"))
        limit = (shutil.disk_usage(folder).free + held) // 2
    room = limit - sum(map(_size, entries))
    for flags in sorted(entries, key=os.path.getmtime):
        if room < wanted and _is_unused(flags):
            room += _size(flags)
            flags.with_suffix(".data").unlink(missing_ok=True)
            flags.unlink()
    return max(0, min(room, wanted))


class FieldCache:
    def __init__(self, dataset: Dataset, field: Field, folder: Path, limit: int | None) -> None:
        self.dataset, self.field = dataset, field
        self._lengths = np.maximum(dataset.spans[field.name]["length"], 0)
        self._ends = self._lengths.cumsum()
        key = fingerprint(dataset.manifest.table.id, dataset.split, len(dataset), field.name)
        flags, data = folder / f"feedrate-{key}.have", folder / f"feedrate-{key}.data"
        with open(folder / "feedrate.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._prepare(flags, data, limit)
            self._flags = self._open(flags)
            fcntl.flock(self._flags, fcntl.LOCK_SH)
            self._data = self._open(data)
        self._size = os.fstat(self._data).st_size
        self._have = np.frombuffer(mmap.mmap(self._flags, 0, prot=mmap.PROT_READ), np.uint8)
        name = np.frombuffer(os.fsencode(data.name), np.uint8)
        self._files = SpanFiles(folder, name, np.array([len(name)]))

    def _open(self, path: Path) -> int:
        weakref.finalize(self, os.close, descriptor := os.open(path, os.O_RDWR))
        return descriptor

    def _prepare(self, flags: Path, data: Path, limit: int | None) -> None:
        count, total = len(self._ends), int(self._ends[-1])
        if flags.exists() and data.exists() and flags.stat().st_size == count:
            os.utime(flags)
            if not _is_unused(flags):
                return
            kept = flags.read_bytes()  # it gets the size that the limit allows now
        else:
            kept = bytes(count)
        flags.unlink(missing_ok=True)
        size = max(0, _make_room(flags.parent, count + total, limit) - count)
        # In full, as a page of a mapping that has no room on the disk would end the process.
        with open(os.open(flags, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write((np.frombuffer(kept, np.uint8) * (self._ends <= size)).tobytes())
        with open(os.open(data, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.truncate(size)

    def has(self, records: Integers) -> NDArray[np.bool_]:
        return (self._have[records] != 0) | (self._lengths[records] == 0)

    def read(self, records: Integers, places: Integers, memory: Bytes) -> Integers:
        """Gives the positions of those that are not as they should be."""
        (positions,) = self._lengths[records].nonzero()
        spans, own = np.zeros(len(positions), SPAN), records[positions]
        spans["length"], spans["offset"] = self._lengths[own], self._ends[own] - self._lengths[own]
        places, checksums = places[positions], self.dataset.checksums(self.field)[own]
        done, damaged = 0, []
        while done < len(spans):
            done += self._files.read_many(
                spans[done:], places[done:], memory, False, checksums[done:]
            )
            damaged += positions[done : (done := done + 1)].tolist()
        return np.array(damaged, np.int64)

    def write(self, records: Integers, places: Integers, memory: Bytes) -> None:
        """Neighbours go together. On a full disk, they are simply not kept."""
        records, firsts = np.unique(records, return_index=True)
        fit = self._ends[records] <= self._size
        records, places, lengths = records[fit], places[firsts[fit]], self._lengths[records[fit]]
        apart = (np.diff(records) > 1) | (np.diff(self._ends[records] // _TASK_BYTES) > 0)
        for start, stop in pairwise([0, *(apart.nonzero()[0] + 1).tolist(), len(records)]):
            if start == stop:
                return
            first, run = int(records[start]), np.empty(lengths[start:stop].sum(), np.uint8)
            ranges.copy(memory, places[start:stop], lengths[start:stop], run)
            with suppress(OSError):
                if os.pwrite(self._data, run.data, self._ends[first] - lengths[start]) == len(run):
                    os.pwrite(self._flags, b"\1" * (stop - start), first)


def open_caches(
    dataset: Dataset, fields: Sequence[Field], folder: Path, limit: int | None
) -> dict[Field, FieldCache]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return {field: FieldCache(dataset, field, folder, limit) for field in fields}
    except OSError as error:
        message = f"the cache {quoted(folder)} cannot be used: {error.strerror}. Reading from S3."
        warnings.warn(message, stacklevel=2)
        return {}


class CachedReads:
    """As `RangeReads`. The payloads lie back to back, in the order in which they were asked for."""

    def __init__(
        self, cache: FieldCache, indices: Integers, pool: Executor, allocate: Allocate
    ) -> None:
        self._cache, self._indices, dataset = cache, indices, cache.dataset
        self.lengths = dataset.spans[cache.field.name]["length"][indices]
        self._bounds = np.append(0, np.maximum(self.lengths, 0).cumsum())
        self._memory = allocate(int(self._bounds[-1]))
        is_there = cache.has(indices)
        (hits,), (misses,) = is_there.nonzero(), (~is_there).nonzero()
        # Each with the first position that it fills.
        self._tasks: list[tuple[int, Future[None]]] = []
        if len(misses):
            reads = RangeReads(dataset, cache.field, indices[misses], pool, verify=True)
            waiting = ThreadPoolExecutor(1)  # not in `pool`, to which it may add reads
            self._tasks.append((misses[0], waiting.submit(self._keep, reads, misses)))
            waiting.shutdown(wait=False)
        cuts = np.flatnonzero(np.diff(self._bounds[hits] // _TASK_BYTES)) + 1
        pieces = np.split(hits, cuts) if len(hits) else ()
        self._tasks += ((piece[0], pool.submit(self._read, piece)) for piece in pieces)

    def _keep(self, reads: RangeReads, positions: Integers) -> None:
        reads.copy(0, None, self._memory, self._bounds[positions])
        self._cache.write(self._indices[positions], self._bounds[positions], self._memory)

    def _read(self, positions: Integers) -> None:
        cache, memory = self._cache, self._memory
        damaged = positions[cache.read(self._indices[positions], self._bounds[positions], memory)]
        if len(damaged):
            records, places = self._indices[damaged], self._bounds[damaged]
            data, lengths = cache.dataset.read(cache.field, records, verify=True)
            ranges.copy(data, lengths.cumsum() - lengths, lengths, memory, places)
            cache.write(records, places, memory)

    def joined(self, first: int, stop: int | None) -> Bytes:
        stop = len(self.lengths) if stop is None else min(stop, len(self.lengths))
        for start, task in self._tasks:
            if start < stop:
                task.result()
        return self._memory[self._bounds[first] : self._bounds[stop]]

    def views(self, first: int, stop: int) -> list[memoryview | None]:
        data, starts = self.joined(first, stop).data, self._bounds[first:] - self._bounds[first]
        places = zip(starts.tolist(), self.lengths[first:stop].tolist(), strict=False)
        return [None if length < 0 else data[start : start + length] for start, length in places]

    def copy(self, first: int, stop: int, target: Bytes) -> int:
        data = self.joined(first, stop)
        target[: len(data)] = data
        return len(data)
