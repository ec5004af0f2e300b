"""Runs a cell's loader for a profiler, and collects what the profiler has noted in its workers.

The page cache is in the state that the cell's trials had.
"""

import json
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import util
from pathlib import Path
from typing import Any, NamedTuple

from feedrate import machine
from feedrate.adapters.contract import Task
from feedrate.bench.timing import cache, trial, usage
from feedrate.bench.timing.steps import Start, consume
from feedrate.bench.trial_config import TrialConfig
from feedrate.errors import FeedrateError
from feedrate.loader.batch import Batch

_collections: list["_Collection"] = []


class _Collection:
    """A worker's file is empty until it has its notes."""

    def __init__(self, folder: Path, notes: Callable[[], Any], begin: Callable[[], Any]) -> None:
        self.folder, self._notes, self._begin = folder, notes, begin
        self._asked = multiprocessing.RawValue("b")
        util.register_after_fork(self, _Collection._forked)

    def _forked(self) -> None:
        (self.folder / str(os.getpid())).touch()
        self._begin()
        self._writing = threading.Lock()
        util.Finalize(None, self._write, exitpriority=0)
        threading.Thread(target=self._write_when_asked, daemon=True).start()

    def _write_when_asked(self) -> None:
        while not self._asked.value:
            time.sleep(0.05)
        self._write()

    def _write(self) -> None:
        with self._writing:
            if not (path := self.folder / str(os.getpid())).stat().st_size:
                (begun := self.folder.with_name(path.name)).write_text(json.dumps(self._notes()))
                begun.replace(path)

    def ask(self) -> None:
        self._asked.value = 1
        for worker in multiprocessing.active_children():
            path = self.folder / str(worker.pid)
            while worker.is_alive() and not (path.exists() and path.stat().st_size):
                time.sleep(0.01)


def _ask_workers() -> None:
    """Before the loader closes, as a DataLoader kills a worker that is slow to finish its batch."""
    for collection in _collections:
        collection.ask()


@contextmanager
def collecting(notes: Callable[[], Any], begin: Callable[[], Any]) -> Iterator[dict[int, Any]]:
    """On leaving, the dict holds `notes()` by process. A worker calls `begin` when it is forked."""
    found: dict[int, Any] = {}
    with tempfile.TemporaryDirectory(prefix="feedrate-profile-") as scratch:
        (folder := Path(scratch, "notes")).mkdir()
        _collections.append(_Collection(folder, notes, begin))
        yield found
        found[os.getpid()] = notes()
        _collections.pop().ask()
        for path in folder.iterdir():
            try:
                found[int(path.name)] = json.loads(path.read_text())
            except ValueError:
                raise FeedrateError("a worker ended without leaving its profile") from None


class Window(NamedTuple):
    start: float
    end: float
    samples: int
    cpu_s: float  # of all processes


def _set_cache(task: Task) -> None:
    (cache.evict if task.cold else cache.warm)(trial.data_files(task))


def _prepared(config: TrialConfig) -> Task:
    if config.world_size > 1:
        machine.pin(config.cores)
    _set_cache(task := config.task())
    return task


def timed(config: TrialConfig, seconds: float) -> Window:
    """The window that a trial would time, in which as much is made as is delivered."""
    task, last = _prepared(config), 0.0

    def clock() -> float:
        nonlocal last
        return (last := time.perf_counter())

    start = Start(usage.snapshot(), clock())
    with config.adapter.feed(task) as feed:
        if task.cold:
            values = trial.from_start(feed, task, 1, start, clock)
        else:
            values = trial.steady(feed, task, seconds, clock)
        _ask_workers()
    return Window(last - values["seconds"], last, values["samples"], values["cpu_s"])


@contextmanager
def endless(config: TrialConfig) -> Iterator[Iterator[Batch]]:
    """The batches of one epoch after another."""
    task = _prepared(config)

    def epochs(feed: Any) -> Iterator[Batch]:
        while True:
            for batch in feed:
                consume(batch)
                yield batch
                del batch  # so that the loader may use its memory again
            if task.cold:
                _set_cache(task)

    with config.adapter.feed(task) as feed:
        stream: Any = epochs(feed)
        try:
            yield stream
            _ask_workers()
        finally:
            stream.close()  # it holds on to the workers


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() >= deadline
