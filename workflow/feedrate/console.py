"""What the user sees in the terminal while a step runs."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

# Set while the run's own process shows a live line. Jobs then relay all that they say to it, and
# start the messages that are meant for that line with one of these characters.
LIVE = "FEEDRATE_LIVE"
STATUS, SECONDS_LEFT = "\x1e", "\x1f"
_LIVE_EVERY_S, _LONGEST_SILENCE_S = 0.25, 30

_terminal: TextIO | None = None
_said_at = time.monotonic()


def divert_to_log(log: Path, relay: Path | None = None) -> None:
    """Send all that libraries print to `log`. Only `say` still reaches the terminal, or `relay`."""
    global _terminal
    _terminal = open(relay or os.dup(2), "a" if relay else "w", errors="backslashreplace")  # noqa: SIM115
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def say(line: str) -> None:
    global _said_at
    _said_at = time.monotonic()
    for stream in filter(None, (_terminal, sys.stderr)):
        with suppress(OSError):  # the log may be on the disk that just filled up
            stream.write(line + "\n")
            stream.flush()


def _show_live(message: str) -> bool:
    """Whether there is a live line."""
    if not (_terminal and LIVE in os.environ):
        return False
    with suppress(OSError):
        print(message, file=_terminal, flush=True)
    return True


def status(line: str, plain: bool = True) -> None:
    """What is under way. Where there is no live line, it is said if `plain`, or after a silence."""
    if not _show_live(STATUS + line):
        if plain or time.monotonic() - _said_at > _LONGEST_SILENCE_S:
            say(line)
    elif plain:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)  # into the log


def expect(seconds: float) -> None:
    """Tells the live line how long the rest of the run should take."""
    _show_live(f"{SECONDS_LEFT}{seconds}")


class Progress:
    """How far a step has come: on the live line, or else on a plain one every few seconds."""

    def __init__(self, what: str, total: int | None, every: float = 5.0) -> None:
        self._what, self._total, self._every = what, total, every
        self._done = 0
        self._start = self._shown = self._said = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        if now - self._shown < min(_LIVE_EVERY_S, self._every) or self._done == self._total:
            return
        self._shown, rate = now, self._done / max(now - self._start, 1e-9)
        line = f"{self._what}: {self._done:,} so far, {rate:,.0f}/s"
        if self._total and rate:
            left = duration((self._total - self._done) / rate)
            line = f"{self._what}: {self._done:,} of {self._total:,}, {rate:,.0f}/s, {left} to go"
        if is_due := now - self._said >= self._every:
            self._said = now
        status(line, plain=is_due)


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
