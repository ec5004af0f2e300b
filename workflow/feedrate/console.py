"""What the user sees in the terminal while a step runs."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_terminal: TextIO | None = None


def divert_to_log(log: Path, relay: Path | None = None) -> None:
    """Send all that libraries print to `log`. Only `say` still reaches the terminal, or `relay`."""
    global _terminal
    _terminal = open(relay or os.dup(2), "a" if relay else "w", errors="backslashreplace")  # noqa: SIM115
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def say(line: str) -> None:
    for stream in filter(None, (_terminal, sys.stderr)):
        with suppress(OSError):  # the log may be on the disk that just filled up
            stream.write(line + "\n")
            stream.flush()


class Progress:
    """A line every few seconds. Jobs share the terminal, so none of them redraws a bar."""

    def __init__(self, what: str, total: int | None, every: float = 5.0) -> None:
        self._what, self._total, self._every = what, total, every
        self._done = 0
        self._start = self._shown = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        if now - self._shown < self._every:
            return
        if self._total is None:
            self._shown = now
            say(f"{self._what}: {self._done:,} so far")
        elif 0 < self._done < self._total:
            self._shown = now
            left = (now - self._start) * (self._total / self._done - 1)
            say(f"{self._what}: {self._done:,} of {self._total:,}, about {duration(left)} left")


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    from pydantic import ByteSize  # slow to import, and most processes print no size

    return ByteSize(round(count)).human_readable(decimal=True, separator=" ")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
