"""Walks a source folder without opening its files. Nothing is dropped without a reason."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.sources.entries import (
    HIDDEN_FILE,
    HIDDEN_FOLDER,
    IN_HIDDEN_FOLDER,
    NEVER_OPENED,
    Entry,
    is_hidden,
)
from feedrate.sources.keys import entries_of
from feedrate.storage import Location, S3Path


def walk(root: Location, ours: Iterable[Path] = ()) -> Iterator[Entry]:
    """Every entry under `root` in a fixed order, following links. `ours` are output folders."""
    if isinstance(root, S3Path):
        return entries_of(root.objects())
    try:
        os.scandir(root).close()
    except FileNotFoundError:
        raise FeedrateError(
            f"source {quoted(root)} does not exist. Check the path, and that its disk is mounted."
        ) from None
    except NotADirectoryError:
        raise FeedrateError(f"source {quoted(root)} is a file. Give a folder.") from None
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
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield Entry(prefix, skip=f"the folder cannot be read: {error.strerror}", bad=True)
        return
    for name in names:
        path, place = prefix + name, f"{folder}/{name}"
        if is_hidden(name):
            yield from _hidden(place, path)
            continue
        try:
            status = os.stat(place)
        except OSError as error:
            if not os.path.islink(place):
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
        elif path.count("/") >= limits.NESTING:
            yield Entry(path, skip=limits.TOO_DEEP, bad=True)
        elif any(map(Path(os.path.realpath(place)).is_relative_to, ours)):
            yield Entry(path, skip="a link into feedrate's own output")
        else:
            yield Entry(path + "/")
            yield from _walk(place, path + "/", {**closed, _identity(status): "a link loop"}, ours)


def _hidden(place: str, path: str) -> Iterator[Entry]:
    """A hidden folder's files are listed one by one: some of them may be images."""
    if os.path.islink(place) or not os.path.isdir(place):
        yield Entry(path, skip=HIDDEN_FILE)
        return
    yield Entry(path + "/", skip=HIDDEN_FOLDER)
    if os.path.basename(place) in NEVER_OPENED:
        return
    for folder, subfolders, files in os.walk(place):
        subfolders.sort()
        for name in sorted(files):
            yield Entry(f"{path}{folder[len(place) :]}/{name}", skip=IN_HIDDEN_FOLDER)
