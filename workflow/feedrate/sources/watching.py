"""Notes the files and folders that a scan depends on, so that a later run can tell a change."""

import os
from pathlib import Path

from feedrate.errors import FeedrateError
from feedrate.sources.piles import Piles, read_pile

_PILE = "watched"


def _stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Watch:
    def __init__(self, work: Path) -> None:
        self._piles, self._last = Piles(work), ""

    def __call__(self, path: str | Path) -> None:
        if (path := str(path)) != self._last:
            self._piles.add(_PILE, (path, _stamp(path)))
            self._last = path

    def close(self) -> int:
        """Gives their number."""
        self._piles.flush()
        return self._piles.counts[_PILE]


def unchanged(work: Path, count: int) -> bool:
    try:
        return all(_stamp(path) == stamp for path, stamp in read_pile(work / _PILE, count))
    except FeedrateError:
        return False
