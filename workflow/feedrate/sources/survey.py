"""A sample of the paths from all over a source, in a time that hardly grows with its size."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from feedrate.containers.hidden_files import is_hidden
from feedrate.media import signatures
from feedrate.records.filenames import OWN_FOLDER
from feedrate.sequences import in_order
from feedrate.sources.listing import extension_of, folder_of, names_in, stem_of
from feedrate.sources.reading import matches
from feedrate.sources.splitting import split_named
from feedrate.storage import AT_ONCE, Readable, S3Path, ZipPath, size_of

_STORE_MARKS = {".zgroup", ".zarray", "zarr.json", "__schema", "__array_schema.tdb", "__group"}
_TELLING = re.compile(r"(?i)mask|label|annot|seg|caption|meta|truth|(?<![a-z])gt(?![a-z])|image")
_MAX_DEPTH = 8
_FOLDERS_A_LEVEL, _TELLING_FOLDERS = 128, 12  # the latter in each parent, beside its share
_MAX_NAMES, _MAX_OBJECTS = 2_000_000, 3000  # listed in one folder, on a disk and on S3
_PATHS_A_LEVEL, _LEAST_PATHS, _MOST_PATHS = (
    12_000,
    16,
    1000,
)  # the latter two of one sort in a folder


@dataclass
class Survey:
    root: Readable
    # The files, each with how many it stands for. A Zarr or TileDB store is one, and ends in "/".
    weights: dict[str, float] = field(default_factory=dict)
    unvisited: list[str] = field(default_factory=list)  # folders
    listed: dict[str, Sequence[str]] = field(default_factory=dict)  # by folder: all its names

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self.weights)

    @cached_property
    def stems(self) -> set[str]:
        """Of all the files in the folders that were listed."""
        return {stem_of(name) for names in self.listed.values() for name in names}

    @cached_property
    def folder_names(self) -> set[str]:
        return {folder[:-1].rpartition("/")[2] for folder in (*self.listed, *self.unvisited)}

    def count(self, paths: Sequence[str]) -> int:
        """About how many files of the source these stand for."""
        return round(sum(map(self.weights.__getitem__, paths)))

    def head(self, path: str, size: int = 1 << 16) -> bytes:
        return signatures.head(self.root / path, size)

    def text(self, path: str, size: int = 1 << 16) -> str:
        """Its start, well enough to tell what it holds, whatever its encoding."""
        data = self.head(path, size).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
        return data.decode(errors="replace")

    def size(self, path: str) -> int:
        try:
            return size_of(self.root / path)
        except OSError:
            return 0


def survey_of(root: Readable, pattern: str | None = None) -> Survey:
    """`pattern` is the option `files`."""
    survey, level = Survey(root), {"": 1.0}
    for _ in range(_MAX_DEPTH + 1):
        threads = AT_ONCE if isinstance(root, S3Path) else 1
        listings = in_order(lambda folder: _children(root, folder), level, threads)
        most, below = max(_LEAST_PATHS, min(_MOST_PATHS, _PATHS_A_LEVEL // len(level))), {}
        for (folder, weight), (files, folders) in zip(level.items(), listings, strict=True):
            if not _STORE_MARKS.isdisjoint(files) or not _STORE_MARKS.isdisjoint(folders):
                if matches(folder.rstrip("/") or ".", pattern):
                    survey.weights[folder or "./"] = weight
                if folder:
                    continue
            names = [*filterfalse(is_hidden, files)]
            names = (
                [name for name in names if matches(folder + name, pattern)] if pattern else names
            )
            survey.listed[folder] = names
            survey.weights |= {folder + name: weight * n for name, n in _sampled(names, most)}
            inner = sorted(f"{folder}{name}/" for name in filterfalse(is_hidden, folders))
            if inner := [path for path in inner if path != f"{OWN_FOLDER}/"]:
                below[folder] = inner
        if not below:
            break
        level = dict(_next_level(survey, below, level))
    _add_partners(survey)
    return survey


def _add_partners(survey: Survey) -> None:
    """Annotations may be only for the last samples of a large folder. These add no weight."""
    sampled = _by_folder(survey.weights)
    cut = [folder for folder, names in survey.listed.items() if len(names) > len(sampled[folder])]
    is_plain = len({*map(extension_of, survey.weights)}) == 1
    if not cut or (is_plain and not any(map(_TELLING.search, survey.weights))):
        return
    stems = {*map(stem_of, survey.weights)}
    stems |= {stem.rpartition("_")[0] for stem in stems}
    for folder in cut:
        names = (name for name in survey.listed[folder] if name.rpartition(".")[0] in stems)
        for name in sorted(names)[: 2 * len(sampled[folder])]:
            survey.weights.setdefault(folder + name, 0)


def _by_folder(paths: Iterable[str]) -> defaultdict[str, list[str]]:
    folders = defaultdict(list)
    for path in paths:
        folders[folder_of(path)].append(path)
    return folders


def _children(root: Readable, folder: str) -> tuple[Sequence[str], Sequence[str]]:
    place = root / folder.rstrip("/") if folder else root
    if isinstance(place, S3Path):
        return place.children(_MAX_OBJECTS)
    if isinstance(place, ZipPath):
        return place.children()
    assert isinstance(place, Path)
    files, folders, others = names_in(place, _MAX_NAMES)
    return [*files, *others], folders


def _sampled(names: list[str], most: int) -> Iterator[tuple[str, float]]:
    """The first of each sort, so that files that belong together are sampled together."""
    if len(names) <= most:
        yield from ((name, 1.0) for name in names)
        return
    sorts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        start = name[:2] if name[:2].isalpha() else ""
        stem, _, extension = name.rpartition(".")
        end = stem[-3:] if stem[-3:].isalpha() and "_" in stem[-12:] else ""
        sorts[start, f"{end}.{extension[-5:]}" if stem else ""].append(name)
    each = max(2, min(most // len({start for start, _ in sorts}), 4 * most // len(sorts)))
    for alike in sorted(sorts.values(), key=len, reverse=True)[: 4 * _MOST_PATHS]:
        first = sorted(alike)[:each]
        yield from ((name, len(alike) / len(first)) for name in first)


def _next_level(
    survey: Survey, below: dict[str, list[str]], weights: dict[str, float]
) -> Iterator[tuple[str, float]]:
    """The first sub-folders of each parent, and those whose names tell something."""
    every = sum(map(len, below.values())) <= 2 * _FOLDERS_A_LEVEL
    for parent, folders in below.items():
        names = ((folder, folder[len(parent) :]) for folder in folders)
        telling = [f for f, name in names if _TELLING.search(name) or split_named(name)]
        telling = telling[:_TELLING_FOLDERS]
        rest = [folder for folder in folders if folder not in telling]
        first = rest if every else rest[: max(1, _FOLDERS_A_LEVEL // len(below))]
        yield from ((folder, weights[parent]) for folder in telling)
        yield from ((folder, weights[parent] * len(rest) / len(first)) for folder in first)
        survey.unvisited += rest[len(first) :]
