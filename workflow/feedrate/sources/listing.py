"""Walks a folder or an S3 prefix, and opens no file. Nothing is dropped without a reason."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from feedrate import limits
from feedrate.containers.hidden_files import HIDDEN_FILE, is_hidden
from feedrate.errors import FeedrateError, quoted
from feedrate.storage import Location, S3Path
from feedrate.storage.s3path import Object

_HIDDEN_FOLDER = "a hidden or system folder"
_IN_HIDDEN_FOLDER = "in a hidden or system folder"
_NEVER_OPENED = (".git", ".snakemake", ".venv")  # large, and busy while we run
_NO_NAMES = ("", ".", "..")


class Entry(NamedTuple):
    """A file, or a folder with a "/" at the end of its path."""

    path: str
    size: int = 0
    stamp: tuple[int, int] | str = (0, 0)  # a file's dates or an object's ETag: changes with it
    skip: str = ""  # why it cannot be a sample
    bad: bool = False  # skipped, though it looks meant as data

    @property
    def is_file(self) -> bool:
        """Whether it is a file with no reason to skip it."""
        return not self.skip and not self.path.endswith("/")

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder with no reason to skip it."""
        return not self.skip and self.path.endswith("/")


class Names(NamedTuple):
    """What lies directly in one folder."""

    files: frozenset[str]
    folders: list[str]  # sorted
    others: list[str]  # such as dead links


def folder_of(path: str) -> str:
    """With a "/" at its end, or empty."""
    return path[: path.rfind("/") + 1]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def extension_of(path: str) -> str:
    """In lower case, with no dot."""
    stem, _, extension = path.rpartition("/")[2].rpartition(".")
    return extension.lower() if stem else ""


def names_in(folder: str | Path, most: int | None = None) -> Names:
    """For a search, to which a folder that cannot be read is an empty one."""
    files, folders, others = list[str](), list[str](), list[str]()
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in islice(entries, most):
            try:
                alike = files if entry.is_file() else folders if entry.is_dir() else others
            except OSError:  # a link loop
                alike = others
            alike.append(entry.name)
    return Names(frozenset(files), sorted(folders), others)


def walk(root: Location, ours: Iterable[Path] = ()) -> Iterator[Entry]:
    """Every entry under `root` in a fixed order, following links. `ours` are output folders."""
    if isinstance(root, S3Path):
        return entries_of(root.objects())
    try:
        os.scandir(root).close()
    except FileNotFoundError:
        raise missing_source(root) from None
    except NotADirectoryError:
        raise FeedrateError(f"source {quoted(root)} is a file. Give a folder.") from None
    except OSError as error:
        raise FeedrateError(f"source {quoted(root)} cannot be read: {error.strerror}.") from None
    real = root.resolve()
    ancestors = {_inode(folder.stat()) for folder in (real, *real.parents)}
    return _walk(str(root), "", ancestors, tuple(folder.resolve() for folder in ours))


def missing_source(path: Path) -> FeedrateError:
    return FeedrateError(
        f"source {quoted(path)} does not exist. Check the path, and that its disk is mounted."
    )


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _walk(
    folder: str, prefix: str, ancestors: set[tuple[int, int]], ours: tuple[Path, ...]
) -> Iterator[Entry]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield Entry(prefix, skip=f"the folder cannot be read: {error.strerror}", bad=True)
        return
    for name in names:
        path, full_path = prefix + name, f"{folder}/{name}"
        if is_hidden(name):
            yield from _hidden(full_path, path)
            continue
        try:
            status = os.stat(full_path)
        except OSError as error:
            reason = f"cannot be read: {error.strerror}"
            if os.path.islink(full_path):
                dead = isinstance(error, FileNotFoundError)
                reason = (
                    "a dead link" if dead else f"a link that cannot be followed: {error.strerror}"
                )
            yield Entry(path, skip=reason, bad=True)
            continue
        if stat.S_ISREG(status.st_mode):
            yield Entry(path, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))
        elif not stat.S_ISDIR(status.st_mode):
            yield Entry(path, skip="not a regular file")
        elif _inode(status) in ancestors:
            yield Entry(path, skip="a link loop")
        elif path.count("/") >= limits.NESTING:
            yield Entry(path, skip=limits.TOO_DEEP, bad=True)
        elif any(map(Path(os.path.realpath(full_path)).is_relative_to, ours)):
            yield Entry(path, skip="a link into feedrate's own output")
        else:
            yield Entry(path + "/")
            yield from _walk(full_path, path + "/", ancestors | {_inode(status)}, ours)


def _hidden(full_path: str, path: str) -> Iterator[Entry]:
    """A hidden folder's files are listed one by one: some of them may be images."""
    if os.path.islink(full_path) or not os.path.isdir(full_path):
        yield Entry(path, skip=HIDDEN_FILE)
        return
    yield Entry(path + "/", skip=_HIDDEN_FOLDER)
    if os.path.basename(full_path) in _NEVER_OPENED:
        return
    for folder, subfolders, files in os.walk(full_path):
        subfolders.sort()
        for name in sorted(files):
            yield Entry(f"{path}{folder[len(full_path) :]}/{name}", skip=_IN_HIDDEN_FOLDER)


def entries_of(objects: Iterable[Object]) -> Iterator[Entry]:
    """The keys under a prefix, as the folder that they would make.

    In key order, all that a folder holds comes together, so only the last key is remembered.
    """
    last = ""
    for found in objects:
        if found.name:  # else the marker of the prefix itself
            yield from _entries(found, last)
        last = found.name


def _entries(found: Object, last: str) -> Iterator[Entry]:
    """The folders above an object that `last` was not in, and the object."""
    key, path = found.name, ""
    *folders, name = key.split("/")
    for folder in folders:
        path += folder + "/"
        if folder in _NO_NAMES:
            yield Entry(key, skip=f'its key has "{folder}" as a folder name', bad=bool(name))
            return
        if is_hidden(folder):
            if not last.startswith(path):
                yield Entry(path, skip=_HIDDEN_FOLDER)
            if name and folder not in _NEVER_OPENED:
                yield Entry(key, skip=_IN_HIDDEN_FOLDER)
            return
        if not last.startswith(path):
            yield Entry(path)
    if is_hidden(name):
        yield Entry(key, skip=HIDDEN_FILE)
    elif name:
        yield Entry(key, found.size, found.etag)
    elif found.size:
        yield Entry(key, skip='it holds data, but its key ends with "/"')
