"""One timing of one loader."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedrate import console
from feedrate.adapters.contract import BUFFER, BUFFERS_IN_A_TRIAL, Feed, Task
from feedrate.bench import batches
from feedrate.bench.cells import COLD, WARM
from feedrate.bench.isolation import barrier, enter_barrier, heartbeat
from feedrate.bench.timing import cache, memory, usage
from feedrate.bench.trial_config import TrialConfig, enough
from feedrate.errors import Wrong
from feedrate.loader.batch import Batch
from feedrate.stages import TRANSFERRING

# A window of this many queues is off by at most one part in that many, however full the queue is
# at either end. Short epochs are timed whole, from a batch to the same batch of a later epoch:
# the queue is then in the same state at both ends.
LONG = 8
_WARM_UP_S = 0.2
_WAITED_S = 0.05  # handing over a batch that is ready takes far less
_WAITS_KEPT = 200
# How the values of several ranks are combined.
_SUMMED = "samples cpu_s bytes_read peak_memory_bytes".split()
_WORST = "seconds build_s first_batch_s wait_p50_s wait_p99_s wait_max_s later_epoch_s".split()

Clock = Callable[[], float]
Consumer = Callable[[Feed, Task], dict[str, Any]]


class _Step(NamedTuple):
    samples: int
    epoch: int
    position: int  # the batch's number in its epoch, from 1
    last: bool


class Start(NamedTuple):
    """The moment before a loader is built, since building may read."""

    used: usage.Snapshot
    time: float


def consume(batch: Batch) -> int:
    """Every clock is read after this, so no batch counts before it has arrived."""
    with TRANSFERRING:
        batches.touch(batch)
    heartbeat()
    return batches.count(batch)


def steps_of(feed: Feed, task: Task) -> Iterator[_Step]:
    """The batches of endless epochs. The next epoch starts only when it is asked for."""
    for epoch in itertools.count():
        if own_batches := feed.own_batches:
            for position, size in enumerate(map(consume, feed), 1):
                yield _Step(size, epoch, position, position == own_batches)
            continue
        count = position = 0
        expected = task.own if task.world_size > 1 else len(task.indices)
        for batch in feed:
            size = consume(batch)
            count, position = count + size, position + 1
            del batch  # a consumer that is done with a batch lets the loader have its memory
            if count > expected:
                break
            yield _Step(size, epoch, position, count == expected)
        if count != expected:
            raise Wrong(f"a timed epoch gave {count:,} samples for {expected:,}")


def _window(feed: Feed, task: Task) -> int:
    """The batches that a steady rate needs."""
    buffered = BUFFERS_IN_A_TRIAL * task.settings.get(BUFFER, 0)
    return max(LONG * max(feed.queue, 1), -(-buffered // task.batch_size))


def values_of(samples: int, times: list[float], used: usage.Snapshot) -> dict[str, Any]:
    seconds, waits = times[-1] - times[0], np.diff(times)
    return usage.between(used, usage.snapshot()) | {
        "peak_memory_bytes": usage.peak_memory(),
        "samples_per_s": samples / seconds,
        "samples": samples,
        "seconds": seconds,
        "wait_p50_s": float(np.median(waits)),
        "wait_p99_s": float(np.percentile(waits, 99)),
        "wait_max_s": float(waits.max()),
        "waits_ms": [float(f"{1000 * wait:.3g}") for wait in waits[:_WAITS_KEPT]],
    }


def steady(
    feed: Feed, task: Task, window_s: float, clock: Clock = time.perf_counter
) -> dict[str, Any]:
    """The rate after a warm-up."""
    window = _window(feed, task)
    # Starting an epoch costs time. A small dataset pays that in training too, so all its loaders
    # must. For a subset it would be an artefact, so the window lies inside an epoch if it can.
    small = len(task.indices) / task.world_size < enough(task.samples, task.cores, task.batch_size)
    batches_an_epoch = feed.own_batches or task.batches
    small &= batches_an_epoch <= 8 * task.batches  # the user's own may be far longer
    whole_epochs = small or batches_an_epoch < window + 3 * feed.queue + 2
    steps, started = steps_of(feed, task), clock()
    mark, first_batch_s = next(steps), clock() - started
    warm_up = 2 * feed.queue + 2
    if whole_epochs:
        warm_up = min(batches_an_epoch, feed.queue + 1)
    while (mark.epoch == 0 and mark.position < warm_up) or clock() - started < _WARM_UP_S:
        asked, mark = clock(), next(steps)
        if whole_epochs and clock() - asked > _WAITED_S:  # so the queue is empty
            warm_up = 0

    # A snapshot takes milliseconds, in which a queue would fill, so it is inside the window.
    samples, times = 0, [clock()]
    used = usage.snapshot()
    for step in steps:
        samples += step.samples
        times.append(clock())
        if whole_epochs:  # where workers end on short batches, their number varies
            short = step.last and (mark.last or step.position < mark.position)
            alike = step.position == mark.position and not mark.last
            done = step.epoch > mark.epoch and (alike or short)
        else:
            done = len(times) > window
        if done and times[-1] - times[0] >= window_s:
            break
    values, all_done = values_of(samples, times, used), enter_barrier()
    while not all_done(0):  # or the slower ranks would end with the storage to themselves
        next(steps)
    return values | {"first_batch_s": first_batch_s}


def from_start(
    feed: Feed,
    task: Task,
    epochs: int,
    start: Start,
    clock: Clock = time.perf_counter,
    later: bool = False,
) -> dict[str, Any]:
    """The rate over whole epochs, with the building of the loader and its first batch.

    With `later`, one more epoch is timed apart.
    """
    samples, times, built = 0, [start.time], clock()
    steps = steps_of(feed, task)  # kept, so that the loader stays as it is
    for step in steps:
        samples += step.samples
        times.append(clock())
        if step.last and step.epoch + 1 == epochs:
            break
    values = values_of(samples, times, start.used) | {"first_batch_s": times[1] - built}
    if later:
        barrier()
        samples, began = 0, clock()
        while not (step := next(steps)).last:
            samples += step.samples
        values["later_epoch_s"] = clock() - began
        values["later_epoch_per_s"] = (samples + step.samples) / values["later_epoch_s"]
    return values


def doubt(state: str, values: dict[str, Any], least_read: float) -> str:
    """Why the trial was not in the state that it claims, or ""."""
    share, read = values["resident"], values["bytes_read"]
    if state == COLD and (share or 0) >= cache.MOST_WHEN_COLD:
        return f"{share:.0%} of the data stayed in the page cache; is another program reading it?"
    if state == COLD and read < least_read:
        return f"only {console.size(read)} came from the device, of {console.size(least_read)}"
    delivered = values["mb_per_s"] * 1e6 * values["seconds"]
    lost = read > (1 - cache.LEAST_WHEN_WARM) * delivered + 2**20  # code is paged in too
    if state == WARM and (lost or (share is not None and share < cache.LEAST_WHEN_WARM)):
        return "the data did not stay in the page cache; is memory short?"
    return ""


def data_files(task: Task) -> list[bytes]:
    """Those that an epoch reads through the page cache."""
    records = np.unique(task.samples.records(task.indices))
    return [] if task.remote else task.dataset.data_files(records)


def cache_doubts(config: TrialConfig) -> dict[str, str]:
    return cache.doubts(data_files(config.task()))


def run_trial(
    config: TrialConfig, window_s: float, epochs: int = 0, consumer: Consumer | None = None
) -> dict[str, Any]:
    """With `epochs`, or on a cache that is not warm, the clock starts before the first read.

    A `consumer` takes the batches in its own way, and may stop within an epoch.
    """
    task, adapter = config.task(), config.adapter
    adapter.prepare(task)
    records = task.samples.records(task.indices)
    payload, stored = task.samples.bytes_of(records), task.samples.bytes_of(np.unique(records))
    paths = data_files(task)
    least_read = 1.0  # how far some samples shrank is not known, so for them any read has to do
    manifest = task.dataset.manifest
    if config.cache == COLD and not (manifest.compressed or manifest.plugged or consumer):
        least_read = cache.FROM_THE_DEVICE * min(stored, cache.size(paths))
    resident = None if task.remote else cache.evict(paths) if task.cold else cache.warm(paths)
    if epochs or task.cold:  # room for the page cache's copy, the loader's own, and its processes
        memory.reclaim(2 * stored + (32 << 20), task.world_size)
    barrier()
    start = Start(usage.snapshot(), time.perf_counter())
    with adapter.feed(task) as feed:
        build_s = time.perf_counter() - start.time
        if consumer:
            values = consumer(feed, task)
        elif (epochs or task.cold) and not feed.own_batches:
            values = from_start(feed, task, epochs or 1, start, later=config.caches)
        else:
            barrier()
            values = steady(feed, task, window_s)
    needed = min(
        _window(feed, task) * task.batch_size, enough(task.samples, task.cores, task.batch_size)
    )
    values |= {
        "mb_per_s": values["samples_per_s"] * payload / len(task.indices) / 1e6,
        "build_s": build_s,
        "epoch_samples": len(task.indices),
        "steady_samples": 0 if task.on_demand else needed * task.world_size,
        "resident": resident,
        "note": feed.note,
    }
    if feed.own_batches:  # it reads files that we know nothing of
        return values | {"doubt": "", "resident": None}
    if task.cold and len(task.requests) > 1 and values["bytes_read"] > 1.2 * stored:
        values["note"] = "it read more than was asked for, so some requests met a warm cache"
    if config.is_serial(task.dataset.manifest):
        values["note"] = (
            f"it sends one request at a time, so it was timed on {len(task.indices):,} samples"
        )
    if task.world_size > 1:  # one rank's reading may serve another, so only their sum tells
        return values | {"doubt": doubt(config.cache, values, 0), "least_read": least_read}
    return values | {"doubt": doubt(config.cache, values, least_read)}


def combine(ranks: Sequence[dict[str, Any]], whole_epochs: bool) -> dict[str, Any]:
    """One trial's values, from those of its ranks.

    Epochs from a common start end with the last rank. Steady rates side by side add up.
    """
    first, rates = ranks[0], [rank["samples_per_s"] for rank in ranks]
    values = dict(first)
    for names, together in ((_SUMMED, sum), (_WORST, max)):
        known = (name for name in names if all(rank.get(name) is not None for rank in ranks))
        values |= {name: together(rank[name] for rank in ranks) for name in known}
    if "utilisation" in values:  # ranks wait for each other, so the slowest one counts
        slowest = min(ranks, key=lambda rank: rank["utilisation"])
        values |= {name: slowest[name] for name in ("utilisation", "stalls", "steps", "waits_ms")}
    if "later_epoch_s" in values:
        # Not `samples`, which may be those of several epochs.
        later = sum(rank["later_epoch_per_s"] * rank["later_epoch_s"] for rank in ranks)
        values["later_epoch_per_s"] = later / values["later_epoch_s"]
    total = values["samples"] / values["seconds"] if whole_epochs else sum(rates)
    return values | {
        "samples_per_s": total,
        "mb_per_s": first["mb_per_s"] * total / rates[0],
        "slowest_rank_per_s": min(rates),
        "other_load": None,  # to each rank, the others look like other programs
        **{name: next(filter(None, (r[name] for r in ranks)), "") for name in ("note", "doubt")},
    }
