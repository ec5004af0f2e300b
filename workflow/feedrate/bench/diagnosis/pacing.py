"""A consumer that takes batches as a model would: it computes for a fixed time on each."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from feedrate.adapters.contract import Feed, Task
from feedrate.bench.timing import usage
from feedrate.bench.timing.steps import LONG, Clock, steps_of, values_of, wait_for_ranks
from feedrate.errors import Unsupported

_LEAST_STEPS, _LEAST_S = 4, 1.0
_STALL = 0.1  # of a step


@dataclass(frozen=True)
class PacedConsumer:
    target: float  # samples a second, over all ranks
    rate: float  # what the loader gave when nothing held it back
    most_s: float
    full_epoch: float = 0  # samples in an epoch of training, if it has more than the trial's
    clock: Clock = time.perf_counter
    sleep: Callable[[float], None] = time.sleep

    def __call__(self, feed: Feed, task: Task) -> dict[str, Any]:
        """As in MLPerf Storage, the wait for the first batch does not count."""
        each_s = task.world_size / self.target
        # A step in which the loader could make three batches tells all that a longer one would.
        longest_s = max(0.5, 3 * task.batch_size * task.world_size / self.rate)
        evicted = task.cold and not task.served  # so a second epoch would find it cached

        steps, asked = steps_of(feed, task), self.clock()
        step, began = next(steps), self.clock()
        first_batch_s, used = began - asked, usage.snapshot()
        samples, busy, owed, whole_epoch = 0, 0.0, 0.0, False
        waits, starts = list[float](), list[float]()

        def advance() -> float:
            nonlocal step, owed
            owed, start = owed + min(step.samples * each_s, longest_s), self.clock()
            if owed > 0:
                self.sleep(owed)
            asked = self.clock()
            owed -= asked - start  # a sleep runs over, and the next one makes up for it
            step = next(steps)
            return self.clock() - asked

        while not (evicted and step.last):
            samples, busy = samples + step.samples, busy + step.samples * each_s
            waits.append(advance())
            if step.position == 1:
                starts.append(waits[-1])
            whole_epoch |= step.epoch > 0 or task.batches > LONG * feed.queue
            elapsed = self.clock() - began
            settled = len(waits) >= LONG * feed.queue and whole_epoch and elapsed >= _LEAST_S
            if len(waits) >= _LEAST_STEPS and (settled or elapsed >= self.most_s):
                break
        if not waits:
            raise Unsupported("a cold epoch of one batch has no steps to pace")

        # The start of an epoch counts as often as it comes in training, wherever the trial ended.
        epochs = samples * task.world_size / max(len(task.indices), self.full_epoch)
        waited = sum(waits) - sum(starts) + epochs * fmean(starts or [0])
        values = values_of(samples, [0.0, *np.cumsum(waits)], used)
        seconds = self.clock() - began
        wait_for_ranks(advance)
        return values | {
            "samples_per_s": samples / (busy + waited),
            "seconds": seconds,
            "first_batch_s": first_batch_s,
            "utilisation": busy / (busy + waited),
            "stalls": sum(wait > _STALL * task.batch_size * each_s for wait in waits),
            "steps": len(waits),
        }
