"""One timing of one loader."""

import mmap
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import psutil

from feedrate.bench import cache
from feedrate.bench.isolation import Wrong, beat
from feedrate.bench.subject import Subject, enough_samples
from feedrate.loaders.contract import Batch, Feed, Task

# A window of this many queues is off by at most one part in that many, however full the queue is
# at either end. A shorter epoch is timed whole: the queue is in the same state at both its ends.
LONG = 8


def _consume(batch: Batch) -> int:
    """Touch every page, so that memory which was only mapped is paid for."""
    images = batch["image"]
    if hasattr(images, "numpy"):
        images.permute(0, 2, 3, 1).numpy().reshape(-1)[:: mmap.PAGESIZE].sum()
    else:
        for data in images:
            data[:: mmap.PAGESIZE].tobytes()
    beat()
    return len(images)


def _steps(feed: Feed, expected: int) -> Iterator[tuple[int, bool]]:
    """For each batch of endless epochs: its size, and whether it completes an epoch."""
    while True:
        count = 0
        for batch in feed:
            size = _consume(batch)
            count += size
            del batch  # a consumer that is done with a batch lets the loader have its memory
            yield size, count == expected
            if count > expected:
                break
        if count != expected:
            raise Wrong(f"a timed epoch gave {count:,} samples for {expected:,}")


def _cpu_seconds() -> float:
    total = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


def measure(
    feed: Feed, task: Task, window_s: float, clock: Callable[[], float] = time.perf_counter
) -> dict[str, Any]:
    window = LONG * max(feed.queue, 1)
    whole_epochs = task.batches <= 2 * window
    steps, started = _steps(feed, len(task.dataset)), clock()
    _, boundary = next(steps)
    first_batch_s, batches = clock() - started, 1
    while not (boundary if whole_epochs else batches >= 2 * feed.queue + 2):
        _, boundary = next(steps)
        batches += 1

    # Counting CPU takes milliseconds, in which a queue would fill, so it is inside the window.
    samples, times = 0, [clock()]
    cpu_before = _cpu_seconds()
    for size, boundary in steps:
        samples += size
        times.append(clock())
        if times[-1] - times[0] >= window_s and (boundary if whole_epochs else len(times) > window):
            break
    seconds, waits = times[-1] - times[0], np.diff(times)
    return {
        "samples_per_s": samples / seconds,
        "samples": samples,
        "seconds": seconds,
        "cpu_s": _cpu_seconds() - cpu_before,
        "first_batch_s": first_batch_s,
        "wait_p50_s": float(np.median(waits)),
        "wait_p99_s": float(np.percentile(waits, 99)),
        "wait_max_s": float(waits.max()),
        "steady_samples": min(
            window * task.batch_size, enough_samples(task.cores, task.batch_size)
        ),
    }


def run_trial(subject: Subject, window_s: float) -> dict[str, Any]:
    task = subject.task()
    resident = cache.warm(cache.data_files(task.dataset))
    adapter, started = subject.adapter, time.perf_counter()
    with adapter.feed(task) as feed:
        build_s = time.perf_counter() - started
        values = measure(feed, task, window_s)
    mean_size = float(task.dataset.spans["image"]["length"].mean())
    return values | {
        "mb_per_s": values["samples_per_s"] * mean_size / 1e6,
        "build_s": build_s,
        "epoch_samples": len(task.dataset),
        "resident": resident,
        "note": feed.note,
    }
