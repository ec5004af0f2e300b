"""Runs one piece of work on every core at once, with no GIL between the cores."""

import multiprocessing
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from feedrate.bench.isolation import Outcome, attempt, beat
from feedrate.errors import FeedrateError

# From a worker's number and their count, the amounts that it does, one step after the other.
Steps = Callable[[int, int], Iterable[float]]


def _work(steps: Steps, workers: range, count: int, start: Any, seconds: float) -> Any:
    def one(worker: int) -> tuple[float, float]:
        done = 0.0
        for amount in steps(worker, count):
            done += amount
            beat()
            if time.monotonic() > began + seconds:
                break
        return done, time.monotonic()

    with ThreadPoolExecutor(len(workers)) as pool:
        start.wait()
        began = time.monotonic()
        return [(done, began, ended) for done, ended in pool.map(one, workers)]


def spread(steps: Steps, processes: int, threads: int, seconds: float) -> list[tuple[float, ...]]:
    """For each worker: how much it did, and when it began and ended."""
    context = multiprocessing.get_context("fork")
    start, children = context.Barrier(processes), []
    for first in range(0, processes * threads, threads):
        receiver, sender = context.Pipe(duplex=False)
        job = (steps, range(first, first + threads), processes * threads, start, seconds)
        child = context.Process(target=lambda s=sender, j=job: s.send(attempt(_work, j)))
        child.start()
        sender.close()
        children.append((child, receiver))
    outcomes: list[Outcome] = [receiver.recv() for _, receiver in children]
    for child, _ in children:
        child.join()
    if failed := next((outcome for outcome in outcomes if outcome.status != "ok"), None):
        raise FeedrateError(failed.reason)
    return [worker for outcome in outcomes for worker in outcome.value]
