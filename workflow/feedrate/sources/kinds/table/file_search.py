"""Finds the files that the cells of a column name, and those beside them that no row names."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

from feedrate import limits
from feedrate.containers.hidden_files import HIDDEN_FILE, is_hidden
from feedrate.errors import FeedrateError, quoted, some
from feedrate.media import images
from feedrate.records.filenames import CLAIM
from feedrate.sequences import spread
from feedrate.sources.cells import EXTENSION, nfc, normalised
from feedrate.sources.listing import folder_of, names_in
from feedrate.sources.reading import Reading, Skip, role_by_name
from feedrate.sources.splitting import split_named

SEARCH_LIMIT = 20_000  # names with no match, after which a sub-folder is given up
_PER_MATCH = 5_000  # further names for each match
_PER_FOLDER = 20  # names that listing one more folder counts as
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_CAPTION_NUMBER = re.compile(rf"({EXTENSION})#\d+$")
_UNNORMALISED = re.compile(r"\\|//|(^|/)\.\.?/")
NO_ROW = "no row names this file"
_MOST_LISTED, _MOST_FOLDERS = 1000, 100  # in a folder that no row leads into


class FolderCache:
    """Cached listings. Paths are absolute, and those of folders end in "/"."""

    def __init__(self, reading: Reading) -> None:
        self._ours = tuple(os.path.realpath(folder) + "/" for folder in reading.ours)
        self.listing = cache(names_in)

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


def shared_folder(paths: Collection[str]) -> str:
    return folder_of(os.path.commonprefix([*paths]))  # noqa: RUF071


def as_folder(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(path).rstrip("/") + "/"


def name_of(path: str, top: str) -> str:
    """The path, relative to the folder `top`."""
    if path.startswith(top):
        return path[len(top) :]
    return os.path.relpath(path, top) + ("/" if path.endswith("/") else "")


def as_path(cell: Any) -> str:
    """With "/" between its parts, and "" for a cell that cannot be one."""
    if isinstance(cell, float) and cell.is_integer():  # pandas makes floats of ids beside a gap
        cell = int(cell)
    if not isinstance(cell, str | int):
        return ""
    path = str(cell).strip()
    if "#" in path:  # Flickr8k numbers an image's captions: 7.jpg#0
        path = _CAPTION_NUMBER.sub(r"\1", path)
    return posixpath.normpath(path.replace("\\", "/")) if _UNNORMALISED.search(path) else path


def _stem(name: str) -> str | None:
    """The id by which a file is found. Annotations that lie beside it have the same."""
    stem, dot, extension = name.rpartition(".")
    if not dot or is_hidden(name) or (images.named_like_other(name) and extension != "npy"):
        return None
    return stem.removesuffix(".nii")


@dataclass
class SearchResult:
    files: list[str | None]  # for each cell
    searched: bool = False
    looked: list[str] = field(default_factory=list)  # the folders in which the search found some
    given_up: list[str] = field(default_factory=list)


class FileFinder:
    def __init__(self, folders: FolderCache, rooted: bool) -> None:
        """`rooted` tells that the user has said where the files are."""
        self._folders, self._rooted = folders, rooted
        self._resolved: dict[tuple[str, str], str] = {}
        self._by_stem: dict[str, dict[str, list[str]]] = {}

    def locate(
        self,
        base: str,
        column: str,
        cells: Sequence[str],
        splits: Sequence[str],
        where: Callable[[int], str],
    ) -> SearchResult:
        """The paths start from `base`. Where most do not, they end the paths of files under it.

        `splits` are those that the source states, and "" for the other rows.
        """

        def only(place: int, matches: list[str]) -> str | None:
            if len(matches) > 1:
                matches = _best_matches(matches, base, column, splits[place])
            if len(matches) > 1:
                raise FeedrateError(
                    f"{where(place)}: {quoted(cells[place])} may be "
                    f"{some([name_of(match, base) for match in matches], 3)}. Write the whole "
                    "path in the table, or give the files' folder with the option root."
                )
            return matches[0] if matches else None

        tried = [cell for cell in spread(cells, 500) if cell]
        if 2 * sum(bool(self.direct(base, cell)) for cell in tried) >= len(tried):
            return SearchResult([only(n, self.direct(base, cell)) for n, cell in enumerate(cells)])
        tails = self._tails(cells)
        result = SearchResult([], searched=True)
        found = self._search(base, {*tails} - {""}, result)
        # Where each split counts its ids from 1, another split's file must not fill a gap.
        apart = any(
            len({_split(name_of(match, base)) for match in matches} - {None}) > 1
            for matches in found.values()
            if len(matches) > 1
        )
        named = {_split(name_of(folder, base)) for folder in result.looked}
        for place, (cell, tail) in enumerate(zip(cells, tails, strict=True)):
            matches = found.get(tail) or self.direct(base, cell)
            if apart and (split := _split(splits[place])) and split in named:
                matches = [m for m in matches if _split(name_of(m, base)) in (split, None)]
            result.files.append(only(place, matches))
        return result

    def direct(self, base: str, cell: str) -> list[str]:
        inner, slash, name = cell.rpartition("/")
        folder = self.folder(base, inner + slash)
        if name in (files := self._folders.listing(folder).files):
            return [folder + name]
        if folder not in self._by_stem:
            by_stem = self._by_stem[folder] = defaultdict(list)
            for file in sorted(files):
                if not file.isascii():
                    by_stem[nfc(file)].append(file)
                if stem := _stem(file):
                    by_stem[nfc(stem)].append(file)
        return [folder + file for file in self._by_stem[folder].get(nfc(name), ())]

    def folder(self, base: str, inner: str) -> str:
        """The folder that the start of a cell names."""
        if (base, inner) not in self._resolved:
            place = "/" if inner.startswith("/") else base
            for part in filter(None, inner.split("/")):
                if not part.isascii() and not os.path.isdir(place + part):
                    alike = (f for f in self._folders.listing(place).folders if nfc(f) == nfc(part))
                    part = next(alike, part)
                place += part + "/"
            if ("../" in inner or not place.startswith(base)) and "\0" not in place:
                place = as_folder(place)
            self._resolved[base, inner] = place
        return self._resolved[base, inner]

    def _tails(self, cells: Sequence[str]) -> list[str]:
        """Under `root`, the paths of another machine lose the start that they share."""
        written = [cell for cell in cells if cell]
        moved = self._rooted and all(map(_ABSOLUTE.match, written))
        start = len(shared_folder(written)) if moved else 0
        return [nfc(cell[start:]) for cell in cells]

    def _search(self, base: str, wanted: set[str], result: SearchResult) -> dict[str, list[str]]:
        found: defaultdict[str, list[str]] = defaultdict(list)
        depths = {tail.count("/") for tail in wanted}

        def look_in(folder: str) -> int:
            parts, hits = nfc(folder[len(base) :]).split("/")[:-1], 0
            starts = ["/".join([*parts[len(parts) - n :], ""]) for n in depths if n <= len(parts)]
            for file in self._folders.listing(folder).files if starts else ():
                whole = nfc(file)
                for name in (whole, whole.rpartition(".")[0].removesuffix(".nii")):
                    for start in starts:
                        if (tail := start + name) in wanted and (name == whole or _stem(file)):
                            found[tail].append(folder + file)
                            hits += 1
            if hits:
                result.looked.append(folder)
            return hits

        look_in(base)
        for top in self._folders.inside(base):
            budget = SEARCH_LIMIT
            for folder in self._folders.tree(top):
                if budget < 0 and not self._rooted:
                    result.given_up.append(top)
                    break
                budget += _PER_MATCH * look_in(folder)
                budget -= len(self._folders.listing(folder).files) + _PER_FOLDER
        return found


def _split(path: str) -> str | None:
    split = split_named(path)
    return "val" if split and split.startswith("val") else split


def _best_matches(matches: list[str], base: str, column: str, split: str) -> list[str]:
    matches = sorted({os.path.realpath(m): m for m in sorted(matches, reverse=True)}.values())
    word = normalised(column).split("_")[0].removesuffix("s")
    tests: list[Callable[[str], object]] = [
        lambda name: split and _split(name) == _split(split),
        lambda name: word in re.findall(r"[a-z]+?(?=s?\b|s?[_\d])", folder_of(name).lower()),
        role_by_name,
    ]
    for test in tests:
        matches = [match for match in matches if test(name_of(match, base))] or matches
    return matches


def unlisted_files(
    reading: Reading, folders: FolderCache, used: set[str], top: str
) -> Iterator[Skip]:
    """Only folders that hold the table's files are watched: the rest may be anything."""
    used_folders = {folder_of(path) for path in used}
    if not used_folders:
        return
    extensions = {os.path.splitext(path)[1].lower() for path in used}
    roles = {role_by_name(f"a{extension}") for extension in extensions} - {""}

    def alike(file: str) -> bool:
        if is_hidden(file):
            return False
        return os.path.splitext(file)[1].lower() in extensions or role_by_name(file) in roles

    # Class folders lie side by side, and a whole one may have been left out of the table.
    shared = shared_folder(used_folders)
    above = {
        folder[: end + 1]
        for folder in used_folders
        for end, letter in enumerate(folder)
        if letter == "/" and end + 1 >= len(shared)
    }
    parents = {folder_of(folder[:-1]) for folder in used_folders}
    near = {folder for folder in above if folder.startswith(top) or folder in parents}
    for folder in sorted(used_folders | near):
        if folder in used_folders or folder != top:
            reading.watch(folder)
        only_data = folder in used_folders and folder != top
        for file in sorted(folders.listing(folder).files):
            if folder + file not in used and (alike(file) or only_data):
                yield Skip(name_of(folder + file, top), HIDDEN_FILE if is_hidden(file) else NO_ROW)
        for inner in (inner for inner in folders.inside(folder) if inner not in above):
            tree = [*islice(folders.tree(inner), _MOST_FOLDERS)]
            files = (f + file for f in tree for file in folders.listing(f).files if alike(file))
            few = [*islice(files, _MOST_LISTED)]
            if len(few) < _MOST_LISTED and len(tree) < _MOST_FOLDERS:
                yield from (Skip(name_of(path, top), NO_ROW) for path in sorted(few))
            elif few:
                yield Skip(name_of(inner, top), "no row names a file in this folder")
