"""Notes which stage each thread is in. A moment belongs to the innermost stage alone."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

from feedrate.profiling.workers import collecting

Stage = str | Callable[..., str]  # a function is given the arguments of the call


class Span(NamedTuple):
    stage: str
    start: float
    end: float
    cpu_s: float
    waits: bool  # for a thread whose time is counted already, so that only its CPU time counts
    thread: int


class _Thread(threading.local):
    stage, waits, since, cpu = "", False, 0.0, 0.0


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

    def reassign(self, stage: str, cpu_s: float) -> None:
        """Give `stage` so much of the current one, for a kernel that has timed its own parts."""
        self._switch(self._thread.stage, self._thread.waits)
        thread = threading.get_native_id()
        at = next(n for n in range(len(self._spans))[::-1] if self._spans[n][-1] == thread)
        if cpu_s and (whole := Span._make(self._spans[at])).cpu_s > cpu_s:
            cut = whole.end - (whole.end - whole.start) * cpu_s / whole.cpu_s
            self._spans[at] = tuple(whole._replace(end=cut, cpu_s=whole.cpu_s - cpu_s))
            self._spans.append(tuple(whole._replace(stage=stage, start=cut, cpu_s=cpu_s)))

    def timing(self, function: Any, stage: Stage, waits: bool = False) -> Callable[..., Any]:
        """`waits` holds only where the function is called outside any other stage."""

        @wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            name = stage if isinstance(stage, str) else stage(*arguments, **options)
            outer, outer_waits = self._thread.stage, self._thread.waits
            if not name or name == outer:
                return function(*arguments, **options)
            self._switch(name, waits and not outer)
            try:
                return function(*arguments, **options)
            finally:
                self._switch(outer, outer_waits)

        return timed

    def mark(self, stage: Stage, owner: Any, names: str, waits: bool = False) -> None:
        """Count these functions of a module or class as `stage`, for the rest of the process."""
        for name in names.split():
            timed = self.timing(function := getattr(owner, name), stage, waits)
            takes_self = hasattr(function, "__get__") and not hasattr(function, "__self__")
            plain = takes_self or not isinstance(owner, type)
            setattr(owner, name, timed if plain else staticmethod(timed))

    @contextmanager
    def recording(self) -> Iterator[dict[int, list[Span]]]:
        """On leaving, the dict holds the spans by process."""
        found: dict[int, list[Span]] = {}
        with collecting(lambda: self._spans, self._reset) as notes:
            yield found
        found |= {process: [*map(Span._make, spans)] for process, spans in notes.items()}
