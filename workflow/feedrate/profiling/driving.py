"""Runs a cell's loader for a profiler, with the cache in the state that its trials had."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from feedrate.bench import batches, cache, trial, usage
from feedrate.bench.isolation import beat
from feedrate.bench.subject import Subject
from feedrate.loaders.contract import Batch, Task


class Window(NamedTuple):
    start: float
    end: float
    samples: int
    cpu_s: float  # of all processes


def _set_cache(task: Task) -> None:
    if not task.remote:
        paths = task.dataset.data_files(np.unique(task.samples.records(task.indices)))
        (cache.evict if task.cold else cache.warm)(paths)


def _prepared(subject: Subject) -> Task:
    if subject.world_size > 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: subject.cores])
    _set_cache(task := subject.task())
    return task


def timed(subject: Subject, seconds: float) -> Window:
    """The window that a trial would time, in which as much is made as is delivered."""
    task, last = _prepared(subject), 0.0

    def clock() -> float:
        nonlocal last
        return (last := time.perf_counter())

    start = trial.Start(usage.snapshot(), clock())
    with subject.adapter.feed(task) as feed:
        if task.cold:
            values = trial.from_start(feed, task, 1, start, clock)
        else:
            values = trial.steady(feed, task, seconds, clock)
    return Window(last - values["seconds"], last, values["samples"], values["cpu_s"])


@contextmanager
def endless(subject: Subject) -> Iterator[Iterator[Batch]]:
    """The batches of one epoch after another."""
    task = _prepared(subject)

    def epochs(feed: Any) -> Iterator[Batch]:
        while True:
            for batch in feed:
                batches.touch(batch)
                beat()
                yield batch
                del batch  # so that the loader may use its memory again
            if task.cold:
                _set_cache(task)

    with subject.adapter.feed(task) as feed:
        stream: Any = epochs(feed)
        try:
            yield stream
        finally:
            stream.close()  # it holds on to the workers


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() >= deadline
