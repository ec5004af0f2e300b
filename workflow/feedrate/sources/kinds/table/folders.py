"""Lists the folders around a table, each once, and no more of them than it must."""

import os
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from feedrate import limits
from feedrate.formats.claim import CLAIM
from feedrate.sources.entries import is_hidden
from feedrate.sources.reading import Reading


class Listing(NamedTuple):
    files: frozenset[str]
    folders: tuple[str, ...]


class Folders:
    """Paths are absolute, and those of folders end in "/"."""

    def __init__(self, reading: Reading) -> None:
        self._ours = tuple(os.path.realpath(folder) + "/" for folder in reading.ours)
        self._listings: dict[str, Listing] = {}

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            files, folders = [], []
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if _holds(entry.is_file):
                            files.append(entry.name)
                        elif _holds(entry.is_dir):
                            folders.append(entry.name)
            except (OSError, ValueError):
                pass
            self._listings[folder] = Listing(frozenset(files), tuple(sorted(folders)))
        return self._listings[folder]

    def inside(self, folder: str) -> Iterator[str]:
        """The sub-folders that may hold a user's data."""
        here = os.path.realpath(folder) + "/" if self.listing(folder).folders else ""
        for name in self.listing(folder).folders:
            if not is_hidden(name) and folder.count("/") < limits.NESTING:
                real = os.path.realpath(inner := f"{folder}{name}/") + "/"
                ours = real.startswith(self._ours) or os.path.exists(inner + CLAIM)
                if not ours and not here.startswith(real):
                    yield inner

    def tree(self, top: str) -> Iterator[str]:
        """A folder and all under it, depth first, so that files are met early."""
        waiting, seen = [top], set()
        while waiting:
            if (real := os.path.realpath(folder := waiting.pop())) not in seen:
                seen.add(real)
                yield folder
                waiting += reversed([*self.inside(folder)])


def _holds(test: Callable[[], bool]) -> bool:
    try:
        return test()
    except OSError:  # a link loop
        return False


def folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def shared_folder(paths: Collection[str]) -> str:
    return folder_of(os.path.commonprefix([*paths]))  # noqa: RUF071


def as_folder(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(path).rstrip("/") + "/"


def name_of(path: str, top: str) -> str:
    """A path from a folder."""
    if path.startswith(top):
        return path[len(top) :]
    return os.path.relpath(path, top) + "/" * path.endswith("/")
