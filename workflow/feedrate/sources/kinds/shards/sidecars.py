"""Checks shards against the files beside them: indices, and lists of shards with counts."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.shards.shard_set import ShardFile, ShardSet
from feedrate.sources.shard_numbers import Missing, refuse_missing

_INDEX_ENDINGS = (".idx", ".index", ".tfindex")
_TAIL = 1 << 16
_LARGEST_LIST = 1 << 26
_MARKERS = re.compile(rb'"(shardlist|shardLengths|shard_lengths)"')


class _Stated(NamedTuple):
    records: int
    size: int | None = None


Counts = dict[str, _Stated]  # by a shard's name


def _stems(path: str) -> list[str]:
    """What an index of this shard may be called, without its ending."""
    stem, ending = posixpath.splitext(path)
    return [path] if re.search(r"[0-9]", ending) else [path, stem]


def _cut_short(
    shards: ShardSet, file: ShardFile, held: str, side: str, stated: str
) -> FeedrateError:
    return FeedrateError(
        f"{quoted(shards.root / file.path)} is cut short: it has {held}, but {quoted(side)} "
        f"states {stated}. Copy it again. If that file is out of date, remove it."
    )


def _last_offset(container: str, index: Path) -> int:
    """The furthest place that an index's last lines point at. -1 for an index of another form."""
    with open(index, "rb") as file:
        start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL))
        lines = file.read().splitlines()[1 if start else 0 :]  # the first may be cut
    line = {
        "tfrecord": rb"([0-9]{1,18}) [0-9]+",
        "recordio": rb"[0-9]+\t([0-9]{1,18})",
        "tar": rb"\S+ ([0-9]{1,18}) [0-9]+( .*)?",
    }[container]
    found = (re.fullmatch(line, one.strip()) for one in lines)
    return max((int(match[1]) for match in found if match), default=-1)


def _check_indices(shards: ShardSet) -> None:
    for file in (file for file in shards.files if not file.compression):
        for index in (stem + end for stem in _stems(file.path) for end in _INDEX_ENDINGS):
            if not (path := shards.root / index).is_file():
                continue
            shards.reading.watch(path)
            if (offset := _last_offset(shards.container, path)) >= file.size:
                stated = f"a record at offset {offset:,}"
                raise _cut_short(shards, file, f"{file.size:,} bytes", index, stated)


def _check_lone_indices(shards: ShardSet) -> None:
    """Only these can tell that the last shards are missing."""
    stems = {stem: file.path for file in shards.files for stem in _stems(file.path)}
    endings = {re.sub("[0-9]", "0", stem): path[len(stem) :] for stem, path in stems.items()}
    others = (posixpath.splitext(other.name) for other in shards.others)
    lone = [
        stem + endings[form]
        for stem, ending in others
        if ending in _INDEX_ENDINGS and stem not in stems
        if (form := re.sub("[0-9]", "0", stem)) in endings
    ]
    refuse_missing(shards.reading, Missing(len(lone), lone), "by the indices that are there")


def _stated_counts(document: Any, names: list[str]) -> Counts:
    """From a list of wids, timm or TFDS. Only the names that TFDS gives by default are known."""
    counts = {}
    if "shardlist" in document:
        for one in document["shardlist"]:
            name = posixpath.basename(one["url"])
            counts[name] = _Stated(int(one["nsamples"]), one.get("filesize"))
    elif isinstance(document["splits"], dict):
        for split in document["splits"].values():
            for name, count in zip(split["filenames"], split["shard_lengths"], strict=True):
                counts[str(name)] = _Stated(int(count))
    else:
        stem = next((name.partition("-")[0] for name in names if ".tfrecord-" in name), "")
        for split in document["splits"]:
            lengths = split.get("shardLengths", ())
            for number, count in enumerate(lengths):
                name = f"{stem}-{split['name']}.tfrecord-{number:05}-of-{len(lengths):05}"
                counts[name] = _Stated(int(count))
    return counts


def _lists(shards: ShardSet) -> Iterator[tuple[str, Counts]]:
    """Each JSON file that lists shards of its own folder, with their paths from the source."""
    by_folder: dict[str, list[str]] = {}
    for folder, name in (posixpath.split(file.path) for file in shards.files):
        by_folder.setdefault(folder, []).append(name)
    for folder, names in by_folder.items():
        for path in sorted((shards.root / folder).glob("[!.]*.json")):
            if not path.is_file() or path.stat().st_size > _LARGEST_LIST:
                continue
            if not os.access(path, os.R_OK) or not _MARKERS.search(path.read_bytes()):
                continue
            shards.reading.watch(path)
            try:
                counts = _stated_counts(limits.load_json(path), names)
            except (KeyError, TypeError, ValueError, AttributeError):  # another form
                continue
            placed = {posixpath.join(folder, name): n for name, n in counts.items()}
            yield posixpath.join(folder, path.name), placed


def _check_lists(shards: ShardSet) -> None:
    files = {file.path: file for file in shards.files}
    for side, counts in _lists(shards):
        for file, (records, size) in ((files[p], counts[p]) for p in counts if p in files):
            # wids may group the members of a whole file into more samples than we do.
            if file.records < records and file.size != size:
                held = counted(file.records, "record")
                raise _cut_short(shards, file, held, side, f"{records:,}")
        # A list of which no shard is here describes a copy elsewhere, or under other names.
        if not files.keys().isdisjoint(counts):
            absent = [path for path in counts if not os.path.lexists(shards.root / path)]
            refuse_missing(shards.reading, Missing(len(absent), absent), f"by {quoted(side)}")


def check_sidecars(shards: ShardSet) -> None:
    _check_indices(shards)
    _check_lists(shards)
    _check_lone_indices(shards)
