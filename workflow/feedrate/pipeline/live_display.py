"""Shows what jobs say in the run's own process: on a terminal, their progress on one line."""

import os
import shutil
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from feedrate import console
from feedrate.console import LIVE, SECONDS_LEFT, STATUS, say

_EVERY_S, _EVERY_S_ON_A_CLUSTER = 0.5, 2.0


def is_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class LiveLine:
    """The stage with its rate, the time so far, and the time left."""

    def __init__(self, expected_s: float) -> None:
        from tqdm import tqdm

        self._bar = tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True)
        self._start, self._stage = time.monotonic(), "starting"
        self._end = self._start + expected_s
        os.environ[LIVE] = "1"

    def take(self, line: str) -> None:
        if line.startswith(STATUS):
            self._stage = line[1:]
        elif line.startswith(SECONDS_LEFT):
            self._end = time.monotonic() + float(line[1:])
        else:
            self._bar.write(line, sys.stderr)

    def draw(self) -> None:
        now = time.monotonic()
        times = self._bar.format_interval(now - self._start)
        if (left := self._end - now) >= 10:  # or the estimate was too low
            times += f", about {console.duration(round(left, -1))} left"
        self._bar.set_description_str(f"[{times}] {self._stage}")

    def clear(self) -> None:
        """For a line that someone else prints."""
        self._bar.clear()

    def close(self) -> None:
        self._bar.close()


class MessageRelay:
    """Each job writes what it says to a file, which is followed here."""

    def __init__(self, folder: Path, live: LiveLine | None, cluster: bool) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._live, self._seen = folder, live, defaultdict[str, int](int)
        self._every_s, self._ended = (
            _EVERY_S_ON_A_CLUSTER if cluster else _EVERY_S,
            threading.Event(),
        )
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        while not self._ended.wait(self._every_s):
            self._show()
        self._show()

    def _show(self) -> None:
        with suppress(OSError):
            found = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)]
            for status, path in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
                if status.st_size > self._seen[path]:
                    with open(path, "rb") as file:
                        file.seek(self._seen[path])
                        lines, end, _ = file.read().rpartition(b"\n")
                    self._seen[path] += len(lines + end)
                    for line in lines.decode(errors="replace").split("\n") if end else ():
                        (self._live.take if self._live else say)(line)
            if self._live:
                self._live.draw()

    def close(self) -> None:
        self._ended.set()
        self._thread.join()
        if self._live:
            self._live.close()
