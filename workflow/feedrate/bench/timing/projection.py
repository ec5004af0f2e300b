"""A trial on a source that exceeds memory: the first part of a real epoch, over all shards."""

import mmap
import time
from typing import Any, NamedTuple

import numpy as np

from feedrate import machine
from feedrate.adapters.contract import BUFFER, DIRECT, Feed, Task
from feedrate.bench.timing import cache, usage
from feedrate.bench.timing.steps import LONG, Clock, Start, steps_of, values_of, wait_for_ranks
from feedrate.bench.trial_config import TrialConfig
from feedrate.sequences import spread

_EPOCHS = 2  # the rate is that of so many, with the building of the loader
FROM_THE_DEVICE = 0.9  # the least share of what a trial delivers
_WASTEFUL = 1.25  # bytes read for each that is delivered or held ready
_UNASKED = 1.1  # and for each that is asked for. It is less, as a subset soon hides the waste.
_PROBED = 512  # records whose files stand for all
_BUFFERS = 3  # the shuffle buffers that a loader may hold, and the least that are timed
_WINDOWS = 6  # a trial lasts this many times as long as a warm one
_FILLING = 8  # and this many times as long again, if that fills the page cache
_NEARLY_ALL = 1.05  # a source so little larger than its copy is no different
_SMALL_CACHE = 0.2  # a cache that holds less of the data saves a wasteful reader little

_SUBSET = (
    "it reads far more than it delivers, which serves later samples of this subset, so its rate "
    "on the whole source cannot be told"
)
_SHORT = "this subset is too small to tell its rate on the whole source, so raise limit"
_UNFILLED = (
    "it reads far more than it delivers, and a full page cache would serve some of that, so a "
    "whole epoch may be faster"
)


def evict(task: Task) -> float | None:
    """Gives the share that is in the page cache.

    Evicting a million files takes a minute. A shuffled trial has an order of its own, and reads
    little of such a dataset, so that is seldom needed.
    """
    some = np.array(spread(range(len(task.dataset)), _PROBED))
    probed = task.dataset.data_files(some)
    share = cache.resident(probed) if task.shuffle else None
    if share is not None and share < cache.MOST_WHEN_COLD:
        return share
    return cache.evict(task.dataset.data_files(np.arange(len(task.dataset))), probed)


class _Mark(NamedTuple):
    samples: int
    time: float
    used: usage.Snapshot


class _Epoch:
    """Takes the batches of one epoch, a stretch at a time."""

    def __init__(self, feed: Feed, task: Task, clock: Clock) -> None:
        self.steps, self._clock = steps_of(feed, task), clock
        self.samples, self.times, self.ended = 0, list[float](), False

    def until(self, samples: int) -> _Mark:
        while not self.ended and self.samples < samples:
            step = next(self.steps)
            self.samples, self.ended = self.samples + step.samples, step.last
            self.times.append(self._clock())
        return _Mark(self.samples, self.times[-1], usage.snapshot())

    def stretch(self, mark: _Mark, samples: int, seconds: float) -> _Mark:
        """Whole multiples of `samples`, as a loader with windows delivers in bursts."""
        end = mark
        while not self.ended and (end is mark or end.time - mark.time < seconds):
            end = self.until(end.samples + samples - (end.samples - mark.samples) % samples)
        return end


def first_part(
    feed: Feed,
    task: Task,
    config: TrialConfig,
    start: Start,
    window_s: float,
    clock: Clock = time.perf_counter,
) -> dict[str, Any]:
    """Times the start and a steady stretch of an epoch, and projects them to whole epochs."""
    epoch, built, least_s = _Epoch(feed, task, clock), clock(), _WINDOWS * window_s
    size, mean = task.own, task.samples.mean_bytes
    queued, buffer = max(feed.queue, 1) * task.batch_size, task.settings.get(BUFFER, 0)
    steady = max(LONG * queued, _BUFFERS * buffer)
    scale = max(1.0, config.source_records / len(task.dataset))
    is_subset = scale > _NEARLY_ALL

    def read(mark: _Mark) -> int:
        return mark.used.bytes_read - start.used.bytes_read

    def is_wasteful(mark: _Mark) -> bool:
        """Whether it leaves bytes in the page cache that later samples will want."""
        each = mean + mmap.PAGESIZE * len(task.samples.fields)  # a device gives whole blocks
        allowed = _WASTEFUL * (mark.samples + queued + _BUFFERS * buffer)
        # What it may hold ready is much of a subset, so its calls tell more, if it maps no files.
        asked = (mark.used.bytes_asked - start.used.bytes_asked) / mean
        if is_subset and asked >= mark.samples:
            allowed = min(allowed, _UNASKED * asked)
        return not task.settings.get(DIRECT) and read(mark) > each * allowed

    first = epoch.until(1 + min(queued + buffer, size // 8))
    # Late in an epoch of a subset, the cache holds all that was read too early.
    early = epoch.until(min(first.samples + steady, size // 4))
    wasteful, note = is_wasteful(early), ""
    if is_subset and (wasteful or size < _BUFFERS * (queued + buffer)):
        note = _SUBSET if wasteful else _SHORT
    elif wasteful and config.memory > _SMALL_CACHE * mean * len(task.samples):
        room, deadline = min(config.memory, machine.cache_memory()), early.time + _FILLING * least_s
        first = early
        while not epoch.ended and read(first) * task.world_size < room and first.time < deadline:
            first = epoch.stretch(first, queued, 0)
        if not epoch.ended and read(first) * task.world_size < room:
            note = _UNFILLED
    last = epoch.stretch(first, steady, least_s)
    if last.samples == first.samples:  # an epoch of a few batches
        first = _Mark(0, built, start.used)

    total = _EPOCHS * size * scale
    share = (total - first.samples) / (last.samples - first.samples)
    seconds = first.time - start.time + share * (last.time - first.time)
    read_per_byte = (read(first) + share * (read(last) - read(first))) / (total * mean)
    if note == _SUBSET:
        read_per_byte = read(early) / (early.samples * mean)
    elif epoch.ended:  # its last batches had been read before they were asked for
        read_per_byte = read(last) / (size * mean)
    values = values_of(last.samples, [start.time, *epoch.times], start.used)
    values["first_batch_s"] = epoch.times[0] - built
    wait_for_ranks(epoch.steps.__next__)
    return values | {
        "samples_per_s": total / seconds,
        "read_per_byte": read_per_byte,
        "projected": not note,
        "note": note,
    }
