"""Notes which stage each thread is in. A moment belongs to the innermost stage alone."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from feedrate.bench.profile.driving import collecting
from feedrate.stages import COLLATING, DECODING, READING, TRANSFERRING, TRANSFORMING, Stage


class Span(NamedTuple):
    stage: str
    start: float
    end: float
    cpu_s: float
    waits: bool  # for a thread whose time is counted already, so that only its CPU time counts
    thread: int


class _Thread(threading.local):
    stage, waits, since, cpu = "", False, 0.0, 0.0

    def __init__(self) -> None:
        self.outer: list[tuple[str, bool]] = []


class Stopwatch:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._spans: list[tuple[Any, ...]] = []
        self._thread = _Thread()

    def _switch(self, stage: str, waits: bool) -> None:
        # Asking for the CPU time is where Linux takes the core from a thread that has had its turn.
        # It comes first, so that this wait goes to the stage that used the turn up.
        own, cpu, now = self._thread, time.thread_time(), time.perf_counter()
        if own.stage:
            thread = threading.get_native_id()
            self._spans.append((own.stage, own.since, now, cpu - own.cpu, own.waits, thread))
        own.stage, own.waits, own.since, own.cpu = stage, waits, now, cpu

    def reassign(self, name: str, cpu_s: float) -> None:
        """Give that stage so much of the current one."""
        self._switch(self._thread.stage, self._thread.waits)
        thread = threading.get_native_id()
        at = next(n for n in range(len(self._spans))[::-1] if self._spans[n][-1] == thread)
        if cpu_s and (whole := Span._make(self._spans[at])).cpu_s > cpu_s:
            cut = whole.end - (whole.end - whole.start) * cpu_s / whole.cpu_s
            self._spans[at] = tuple(whole._replace(end=cut, cpu_s=whole.cpu_s - cpu_s))
            self._spans.append(tuple(whole._replace(stage=name, start=cut, cpu_s=cpu_s)))

    def enter(self, name: str, waits: bool) -> None:
        """`waits` holds only outside any other stage."""
        own = self._thread
        own.outer.append((own.stage, own.waits))
        if name != own.stage:
            self._switch(name, waits and not own.stage)

    def leave(self) -> None:
        own = self._thread
        if own.outer and (outer := own.outer.pop())[0] != own.stage:  # none, after a fork
            self._switch(*outer)

    @contextmanager
    def recording(self) -> Iterator[dict[int, list[Span]]]:
        """On leaving, the dict holds the spans by process."""
        found: dict[int, list[Span]] = {}
        Stage.timer = self
        _mark_transfers()
        with collecting(lambda: [*self._spans], self._reset) as notes:
            yield found
        found |= {process: [*map(Span._make, spans)] for process, spans in notes.items()}


def mark_libraries() -> None:
    """The user's own loader has no marks, so the calls that most such loaders make get them."""
    import torch
    from PIL import Image, ImageFile
    from torchvision import transforms
    from torchvision.transforms import v2

    for stage, owner, name in (
        (READING, Image, "open"),
        (DECODING, ImageFile.ImageFile, "load"),
        (TRANSFORMING, transforms.Compose, "__call__"),
        (TRANSFORMING, v2.Compose, "forward"),
        (COLLATING, torch, "stack"),
    ):
        setattr(owner, name, stage(getattr(owner, name)))


def _mark_transfers() -> None:
    """Marks where Python's own code sends a batch between processes, for the rest of this one."""
    for name in ("dumps", "loads"):
        function = TRANSFERRING(getattr(ForkingPickler, name))
        setattr(ForkingPickler, name, staticmethod(function))
    waiting = Stage(TRANSFERRING.name, waits=True)
    for name in ("send_bytes", "recv_bytes"):
        setattr(Connection, name, waiting(getattr(Connection, name)))
