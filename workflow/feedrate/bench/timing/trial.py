"""One timing of one loader."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedrate import console
from feedrate.adapters.contract import Feed, Task
from feedrate.bench.cells import COLD, WARM
from feedrate.bench.isolation import barrier
from feedrate.bench.timing import cache, memory, projection, usage
from feedrate.bench.timing.steps import (
    Clock,
    Start,
    steady_batches,
    steps_of,
    values_of,
    wait_for_ranks,
)
from feedrate.bench.trial_config import TrialConfig, enough
from feedrate.records.roles import VIDEO

_WARM_UP_S = 0.1
_WAITED_S = 0.05  # handing over a batch that is ready takes far less
# How the values of several ranks are combined.
_SUMMED = "samples cpu_s bytes_read peak_memory_bytes".split()
_WORST = "seconds build_s first_batch_s wait_p50_s wait_p99_s wait_max_s later_epoch_s".split()
_WORST.append("read_per_byte")

Consumer = Callable[[Feed, Task], dict[str, Any]]


def steady(
    feed: Feed, task: Task, window_s: float, clock: Clock = time.perf_counter
) -> dict[str, Any]:
    """The rate after a warm-up."""
    window = steady_batches(feed, task)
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
    values = values_of(samples, times, used)
    wait_for_ranks(steps.__next__)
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
    return [] if task.served else task.dataset.data_files(task.samples.stored(task.indices))


def cache_doubts(config: TrialConfig) -> dict[str, str]:
    return cache.doubts(data_files(config.task()))


def run_trial(
    config: TrialConfig, window_s: float, epochs: int = 0, consumer: Consumer | None = None
) -> dict[str, Any]:
    """With `epochs`, or on a cache that is not warm, the clock starts before the first read.

    A `consumer` takes the batches in its own way, and may stop within an epoch.
    """
    task, adapter = config.task(timed=True), config.adapter
    adapter.prepare(task)
    records = task.samples.records(task.indices)
    payload, stored = task.samples.bytes_of(records), task.samples.bytes_of(np.unique(records))
    paths = [] if task.whole else data_files(task)
    manifest, mean_bytes = task.dataset.manifest, payload / len(task.indices)
    if task.whole:
        resident = projection.evict(task)
    else:
        resident = None if task.served else cache.evict(paths) if task.cold else cache.warm(paths)
    if task.whole:
        memory.reclaim_for_cache(task.world_size)
    elif epochs or task.cold:  # room for the page cache's copy, the loader's own, and its processes
        memory.reclaim(2 * stored + (32 << 20), task.world_size)
    barrier()
    start = Start(usage.snapshot(), time.perf_counter())
    with adapter.feed(task) as feed:
        build_s = time.perf_counter() - start.time
        if consumer:
            values = consumer(feed, task)
        elif task.whole:
            values = projection.first_part(feed, task, config, start, window_s)
        elif (epochs or task.cold) and not feed.own_batches:
            values = from_start(feed, task, epochs or 1, start, later=config.caches)
            if task.cold and not task.served and task.world_size == 1:
                values["read_per_byte"] = values["bytes_read"] / max(payload, 1)
        else:
            barrier()
            values = steady(feed, task, window_s)
    needed = min(
        steady_batches(feed, task) * task.batch_size,
        enough(task.samples, task.cores, task.batch_size),
    )
    values |= {
        "mb_per_s": values["samples_per_s"] * mean_bytes / 1e6,
        "build_s": build_s,
        "epoch_samples": len(task.indices),
        "steady_samples": 0 if task.on_demand else needed * task.world_size,
        "resident": resident,
        "note": "; ".join(filter(None, (feed.note, values.get("note")))),
    }
    if (read_per_byte := task.samples.read_bytes / task.samples.mean_bytes) > 1:
        values["read_per_byte"] = read_per_byte
    if feed.own_batches:  # it reads files that we know nothing of
        return values | {"doubt": "", "resident": None}
    if task.cold and len(task.requests) > 1 and values["bytes_read"] > 1.2 * stored:
        values["note"] = "it read more than was asked for, so some requests met a warm cache"
    if config.is_serial(task.dataset.manifest):
        values["note"] = (
            f"it sends one request at a time, so it was timed on {len(task.indices):,} samples"
        )
    least_read = 1.0  # where samples shrank, overlap or are read in part, any read has to do
    in_part = manifest.schema.tiling or task.work.content == VIDEO
    if config.cache == COLD and not (
        manifest.compressed or manifest.plugged or consumer or in_part
    ):
        least_read = cache.FROM_THE_DEVICE * min(stored, cache.size(paths))
        if task.whole:  # a clip's frames serve its neighbours too
            taken = values["samples"] * mean_bytes * stored / max(payload, 1)
            least_read = projection.FROM_THE_DEVICE * taken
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
        "projected": first.get("projected") and all(rank["projected"] for rank in ranks),
        "other_load": None,  # to each rank, the others look like other programs
        **{name: next(filter(None, (r[name] for r in ranks)), "") for name in ("note", "doubt")},
    }
