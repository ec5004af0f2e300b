"""A glance at a source: some of its files from all over it, whatever its size."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from feedrate.sources.entries import is_hidden
from feedrate.sources.keys import entries_of
from feedrate.sources.reading import matches
from feedrate.storage import Location, S3Path

STORE_MARKS = (".zgroup", ".zarray", "zarr.json", "__schema", "__array_schema.tdb", "__group")
_FOLDERS, _DEPTH = 400, 8
_AT_THE_TOP, _FURTHER_DOWN = 64, 12  # sub-folders
_NAMES, _ALIKE = 20_000, 200  # read in a folder; and kept there, of one extension
_OBJECTS = 1000


def glance(root: Location, pattern: str | None = None) -> list[str]:
    """Paths from `root`. A Zarr or TileDB store counts as one file, with a "/" at its end."""
    found = _objects(root) if isinstance(root, S3Path) else _local(root)
    return [path for path in dict.fromkeys(found) if matches(path.rstrip("/"), pattern)]


def _objects(root: S3Path) -> Iterator[str]:
    for entry in entries_of(islice(root.objects(page=_OBJECTS), _OBJECTS)):
        parts = entry.path.split("/")
        if marks := [place for place, part in enumerate(parts) if part in STORE_MARKS]:
            yield "/".join(parts[: marks[0]] or ["."]) + "/"
        elif not entry.skip and parts[-1]:
            yield entry.path


def _local(root: Path) -> Iterator[str]:
    waiting = [""]
    for _ in range(_FOLDERS):
        if not waiting:
            return
        prefix = waiting.pop()
        try:
            with os.scandir(root / prefix) as listing:
                entries = {entry.name: _is_folder(entry) for entry in islice(listing, _NAMES)}
        except OSError:
            continue
        if any(mark in entries for mark in STORE_MARKS):
            yield prefix or "./"
            if prefix:
                continue
        names, alike = sorted(name for name in entries if not is_hidden(name)), Counter[str]()
        for name in (name for name in names if not entries[name]):
            alike[extension := os.path.splitext(name)[1]] += 1
            if alike[extension] <= _ALIKE:
                yield prefix + name
        if prefix.count("/") < _DEPTH:
            folders = [f"{prefix}{name}/" for name in names if entries[name]]
            waiting += reversed(folders[: _FURTHER_DOWN if prefix else _AT_THE_TOP])


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
