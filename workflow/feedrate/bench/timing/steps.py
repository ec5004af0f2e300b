"""Takes a loader's batches as every trial does, and turns their times into a trial's values."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedrate.adapters.contract import BUFFER, BUFFERS_IN_A_TRIAL, Feed, Task
from feedrate.bench import batches
from feedrate.bench.isolation import enter_barrier, heartbeat
from feedrate.bench.timing import usage
from feedrate.errors import Wrong
from feedrate.loader.batch import Batch
from feedrate.stages import TRANSFERRING

# A window of this many queues is off by at most one part in that many, however full the queue is
# at either end. Short epochs are timed whole, from a batch to the same batch of a later epoch:
# the queue is then in the same state at both ends.
LONG = 8
_WAITS_KEPT = 200

Clock = Callable[[], float]


class Step(NamedTuple):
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


def steps_of(feed: Feed, task: Task) -> Iterator[Step]:
    """The batches of endless epochs. The next epoch starts only when it is asked for."""
    for epoch in itertools.count():
        if own_batches := feed.own_batches:
            for position, size in enumerate(map(consume, feed), 1):
                yield Step(size, epoch, position, position == own_batches)
            continue
        count = position = 0
        expected = task.own if task.world_size > 1 else len(task.indices)
        for batch in feed:
            size = consume(batch)
            count, position = count + size, position + 1
            del batch  # a consumer that is done with a batch lets the loader have its memory
            if count > expected:
                break
            yield Step(size, epoch, position, count == expected)
        if count != expected:
            raise Wrong(f"a timed epoch gave {count:,} samples for {expected:,}")


def steady_batches(feed: Feed, task: Task) -> int:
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


def wait_for_ranks(step: Callable[[], object]) -> None:
    """Goes on reading, or the slower ranks would end with the storage to themselves."""
    all_done = enter_barrier()
    while not all_done(0):
        step()
