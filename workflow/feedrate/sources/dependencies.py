"""Notes the files and folders that a scan depends on, so that a later run can tell a change."""

import os
from pathlib import Path

from feedrate.errors import FeedrateError
from feedrate.sources.scan.external_sort import Buckets, read_items

_FILE = "watched"


def _stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Watch:
    def __init__(self, work: Path) -> None:
        self._buckets, self._last = Buckets(work), ""

    def __call__(self, path: str | Path) -> None:
        if (path := str(path)) != self._last:
            self._buckets.add(_FILE, (path, _stamp(path)))
            self._last = path

    def close(self) -> int:
        """Gives the number of paths."""
        self._buckets.flush()
        return self._buckets.counts[_FILE]


def unchanged(work: Path, count: int) -> bool:
    try:
        return all(_stamp(path) == stamp for path, stamp in read_items(work / _FILE, count))
    except FeedrateError:
        return False
