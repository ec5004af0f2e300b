"""Finds the files that the cells of a column name."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources import audio, images
from feedrate.sources.entries import is_hidden
from feedrate.sources.kinds.table.folders import (
    Folders,
    as_folder,
    folder_of,
    name_of,
    shared_folder,
)
from feedrate.sources.kinds.table.words import EXTENSION, nfc, plain
from feedrate.sources.splitting import split_named

# A sub-folder is given up after this many names, and so many more for each file that it had.
_PATIENCE, _REWARD = 20_000, 5_000
_FOLDER = 20  # names that listing one more folder counts as
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_CAPTION_NUMBER = re.compile(rf"({EXTENSION})#\d+$")
_ODD = re.compile(r"\\|//|(^|/)\.\.?/")


def as_path(cell: Any) -> str:
    """With "/" between its parts, and "" for a cell that cannot be one."""
    if isinstance(cell, float) and cell.is_integer():  # pandas makes floats of ids beside a gap
        cell = int(cell)
    if not isinstance(cell, str | int):
        return ""
    path = str(cell).strip()
    if "#" in path:  # Flickr8k numbers an image's captions: 7.jpg#0
        path = _CAPTION_NUMBER.sub(r"\1", path)
    return posixpath.normpath(path.replace("\\", "/")) if _ODD.search(path) else path


def _stem(name: str) -> str | None:
    """The id by which a file is found. Annotations that lie beside it have the same."""
    stem, dot, extension = name.rpartition(".")
    if not dot or is_hidden(name) or (images.named_like_other(name) and extension != "npy"):
        return None
    return stem.removesuffix(".nii")


@dataclass
class Located:
    files: list[str | None]  # for each cell
    searched: bool = False
    looked: list[str] = field(default_factory=list)  # the folders in which the search found some
    given_up: list[str] = field(default_factory=list)


class Locator:
    def __init__(self, folders: Folders, rooted: bool) -> None:
        """`rooted` tells that the user has said where the files are."""
        self._folders, self._rooted = folders, rooted
        self._places: dict[tuple[str, str], str] = {}
        self._loose: dict[str, dict[str, list[str]]] = {}

    def locate(
        self,
        base: str,
        column: str,
        cells: Sequence[str],
        splits: Sequence[str],
        where: Callable[[int], str],
    ) -> Located:
        """The paths start from `base`. Where most do not, they end the paths of files under it.

        `splits` are those that the source states, and "" for the other rows.
        """

        def only(place: int, matches: list[str]) -> str | None:
            if len(matches) > 1:
                matches = _narrowed(matches, base, column, splits[place])
            if len(matches) > 1:
                raise FeedrateError(
                    f"{where(place)}: {quoted(cells[place])} may be "
                    f"{some([name_of(match, base) for match in matches], 3)}. Write the whole "
                    "path in the table, or give the files' folder with the option root."
                )
            return matches[0] if matches else None

        tried = [cell for cell in cells[:: len(cells) // 500 + 1] if cell]
        if 2 * sum(bool(self.direct(base, cell)) for cell in tried) >= len(tried):
            return Located([only(n, self.direct(base, cell)) for n, cell in enumerate(cells)])
        tails = self._tails(cells)
        located = Located([], searched=True)
        found = self._search(base, {*tails} - {""}, located)
        # Where each split counts its ids from 1, another split's file must not fill a gap.
        apart = any(
            len({_split(name_of(match, base)) for match in matches} - {None}) > 1
            for matches in found.values()
            if len(matches) > 1
        )
        named = {_split(name_of(folder, base)) for folder in located.looked}
        for place, (cell, tail) in enumerate(zip(cells, tails, strict=True)):
            matches = found.get(tail) or self.direct(base, cell)
            if apart and (split := _split(splits[place])) and split in named:
                matches = [m for m in matches if _split(name_of(m, base)) in (split, None)]
            located.files.append(only(place, matches))
        return located

    def direct(self, base: str, cell: str) -> list[str]:
        inner, slash, name = cell.rpartition("/")
        folder = self.folder(base, inner + slash)
        if name in (files := self._folders.listing(folder).files):
            return [folder + name]
        if folder not in self._loose:
            loose = self._loose[folder] = defaultdict(list)
            for file in sorted(files):
                if not file.isascii():
                    loose[nfc(file)].append(file)
                if stem := _stem(file):
                    loose[nfc(stem)].append(file)
        return [folder + file for file in self._loose[folder].get(nfc(name), ())]

    def folder(self, base: str, inner: str) -> str:
        """The folder that the start of a cell names."""
        if (base, inner) not in self._places:
            place = "/" if inner.startswith("/") else base
            for part in filter(None, inner.split("/")):
                if not part.isascii() and not os.path.isdir(place + part):
                    alike = (f for f in self._folders.listing(place).folders if nfc(f) == nfc(part))
                    part = next(alike, part)
                place += part + "/"
            if ("../" in inner or not place.startswith(base)) and "\0" not in place:
                place = as_folder(place)
            self._places[base, inner] = place
        return self._places[base, inner]

    def _tails(self, cells: Sequence[str]) -> list[str]:
        """Under `root`, the paths of another machine lose the start that they share."""
        written = [cell for cell in cells if cell]
        moved = self._rooted and all(map(_ABSOLUTE.match, written))
        start = len(shared_folder(written)) if moved else 0
        return [nfc(cell[start:]) for cell in cells]

    def _search(self, base: str, wanted: set[str], located: Located) -> dict[str, list[str]]:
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
                located.looked.append(folder)
            return hits

        look_in(base)
        for top in self._folders.inside(base):
            patience = _PATIENCE
            for folder in self._folders.tree(top):
                if patience < 0 and not self._rooted:
                    located.given_up.append(top)
                    break
                patience += _REWARD * look_in(folder)
                patience -= len(self._folders.listing(folder).files) + _FOLDER
        return found


def _split(path: str) -> str | None:
    split = split_named(path)
    return "val" if split and split.startswith("val") else split


def _narrowed(matches: list[str], base: str, column: str, split: str) -> list[str]:
    matches = sorted({os.path.realpath(m): m for m in sorted(matches, reverse=True)}.values())
    word = plain(column).split("_")[0].removesuffix("s")
    tests: list[Callable[[str], object]] = [
        lambda name: split and _split(name) == _split(split),
        lambda name: word in re.findall(r"[a-z]+?(?=s?\b|s?[_\d])", folder_of(name).lower()),
        lambda name: images.named_like_image(name) or audio.named_like_audio(name),
    ]
    for test in tests:
        matches = [match for match in matches if test(name_of(match, base))] or matches
    return matches
