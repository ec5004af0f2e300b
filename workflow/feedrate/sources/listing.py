"""Walks a source folder without opening its files. Nothing is dropped without a reason."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from feedrate.errors import FeedrateError, quoted

_SYSTEM_NAMES = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "desktop.ini",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


class Entry(NamedTuple):
    """A file, or a folder with a "/" at the end of its path."""

    path: str
    size: int = 0
    stamp: tuple[int, int] = (0, 0)  # changes when the file's content or permissions do
    skip: str = ""  # why it cannot be a sample
    bad: bool = False  # skipped, though it looks meant as data


def walk(root: Path, ours: Iterable[Path] = ()) -> Iterator[Entry]:
    """Every entry under `root` in a fixed order, following links. `ours` are output folders."""
    try:
        os.scandir(root).close()
    except FileNotFoundError:
        raise FeedrateError(
            f"source {quoted(root)} does not exist. Check the path, and that its disk is mounted."
        ) from None
    except NotADirectoryError:
        raise FeedrateError(f"source {quoted(root)} is a file. Give a folder of images.") from None
    except OSError as error:
        raise FeedrateError(f"source {quoted(root)} cannot be read: {error.strerror}.") from None
    real = root.resolve()
    closed = {_identity(folder.stat()): "a link loop" for folder in (real, *real.parents)}
    return _walk(str(root), "", closed, tuple(folder.resolve() for folder in ours))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _walk(
    folder: str, prefix: str, closed: dict[tuple[int, int], str], ours: tuple[Path, ...]
) -> Iterator[Entry]:
    try:
        with os.scandir(folder) as listing:
            items = sorted(listing, key=lambda item: item.name)
    except OSError as error:
        yield Entry(prefix, skip=f"the folder cannot be read: {error.strerror}", bad=True)
        return
    for item in items:
        path = prefix + item.name
        if item.name.startswith(".") or item.name.lower() in _SYSTEM_NAMES:
            yield from _hidden(item, path)
            continue
        try:
            status = item.stat()
        except OSError as error:
            if not item.is_symlink():
                yield Entry(path, skip=f"cannot be read: {error.strerror}", bad=True)
            elif isinstance(error, FileNotFoundError):
                yield Entry(path, skip="a dead link", bad=True)
            else:
                yield Entry(
                    path, skip=f"a link that cannot be followed: {error.strerror}", bad=True
                )
            continue
        if stat.S_ISREG(status.st_mode):
            yield Entry(path, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))
        elif not stat.S_ISDIR(status.st_mode):
            yield Entry(path, skip="not a regular file")
        elif _identity(status) in closed:
            yield Entry(path, skip=closed[_identity(status)])
        elif any(map(Path(os.path.realpath(item.path)).is_relative_to, ours)):
            yield Entry(path, skip="a link into feedrate's own output")
        else:
            yield Entry(path + "/")
            yield from _walk(
                item.path, path + "/", {**closed, _identity(status): "a link loop"}, ours
            )


def _hidden(item: os.DirEntry[str], path: str) -> Iterator[Entry]:
    """A hidden folder's files are listed one by one: some of them may be images."""
    if not item.is_dir(follow_symlinks=False):
        yield Entry(path, skip="a hidden or system file")
        return
    yield Entry(path + "/", skip="a hidden or system folder")
    if item.name in (".git", ".snakemake", ".venv"):  # large, and busy while we run
        return
    for folder, subfolders, files in os.walk(item.path):
        subfolders.sort()
        for name in sorted(files):
            yield Entry(
                f"{path}{folder[len(item.path) :]}/{name}", skip="in a hidden or system folder"
            )
