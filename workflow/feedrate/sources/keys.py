"""Reads the keys under an S3 prefix as the folder that they would make."""

from collections.abc import Iterable, Iterator

from feedrate.sources.entries import (
    HIDDEN_FILE,
    HIDDEN_FOLDER,
    IN_HIDDEN_FOLDER,
    NEVER_OPENED,
    Entry,
    is_hidden,
)
from feedrate.storage.s3path import Object

_NO_NAMES = ("", ".", "..")


def entries_of(objects: Iterable[Object]) -> Iterator[Entry]:
    """In key order, all that a folder holds comes together, so only the last key is remembered."""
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
                yield Entry(path, skip=HIDDEN_FOLDER)
            if name and folder not in NEVER_OPENED:
                yield Entry(key, skip=IN_HIDDEN_FOLDER)
            return
        if not last.startswith(path):
            yield Entry(path)
    if is_hidden(name):
        yield Entry(key, skip=HIDDEN_FILE)
    elif name:
        yield Entry(key, found.size, found.etag)
    elif found.size:
        yield Entry(key, skip='it holds data, but its key ends with "/"')
