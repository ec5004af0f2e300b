"""Brings what a cluster's jobs say to the terminal. Each writes a file, which is followed here."""

import os
import shutil
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from feedrate.console import say

_EVERY_S = 2.0


class Relay:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._seen = folder, defaultdict[str, int](int)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        while not self._ended.wait(_EVERY_S):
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
                    if end:
                        say(lines.decode(errors="replace"))

    def close(self) -> None:
        self._ended.set()
        self._thread.join()
