"""Finds the folder that a COCO file's `file_name`s start from. The file itself does not say."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.entries import is_hidden
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import split_named

_TRIED = 64  # names, and sub-folders of a folder
_HOLDERS = ("images", "data", "JPEGImages")


class Images(NamedTuple):
    folder: Path
    top: Path  # the records' names start from it
    flat: bool = False  # the names have the folders of another machine before them

    def path(self, name: str) -> str:
        if "\\" in name and not os.path.exists(os.path.join(self.folder, name)):
            name = name.replace("\\", "/")
        name = os.path.basename(name) if self.flat else name
        return os.path.normpath(os.path.join(self.folder, name))


def find_images(reading: Reading, document: Path, names: list[str]) -> Images:
    bases, shown = _bases(reading, document), os.path.relpath(document, reading.folder)
    tried = names[:: len(names) // _TRIED + 1]
    for flat in (False, True):
        for folders in _likely(reading, bases, document):
            found: dict[frozenset[str], Images] = {}  # two ways to the same files are one
            for folder in folders:
                top = reading.folder if folder.is_relative_to(reading.folder) else bases[-1]
                place = Images(folder, top, flat)
                files = filter(os.path.isfile, map(place.path, tried))
                found.setdefault(frozenset(map(os.path.realpath, files)), place)
            if not (most := max(map(len, found), default=0)):
                continue
            best = [place for files, place in found.items() if len(files) == most]
            if len(best) > 1:
                raise FeedrateError(
                    f"the images of {quoted(document)} may be those in any of "
                    f"{some([str(one.folder) for one in best])}. Say which with the option root."
                )
            if "root" not in reading.options or flat:
                folder = Path(os.path.relpath(best[0].folder, best[0].top))
                reading.notes.append(
                    f"The images of {quoted(shown)} are taken from {quoted(f'{folder}/')}"
                    f"{', by the last part of each file_name' * flat}."
                )
            return best[0]
    raise FeedrateError(
        f"{quoted(document)} names images such as {quoted(names[0])}, which are not in or near "
        f"{quoted(bases[-1])}. Give their folder with the option root."
    )


def _bases(reading: Reading, document: Path) -> list[Path]:
    """Where to look from, the outermost last."""
    if root := reading.options.get("root"):
        return [Path(os.path.normpath(root))]
    bases = [folder for folder in document.parents if folder.is_relative_to(reading.folder)]
    if re.search("(?i)^ann|annotations|labels|^jsons?$", reading.folder.name):
        bases.append(reading.folder.parent)
    return bases


def _likely(reading: Reading, bases: list[Path], document: Path) -> Iterator[list[Path]]:
    """The likeliest folders first. `train/1.jpg` and `val/1.jpg` may both exist."""
    split = split_named(os.path.relpath(document, reading.folder))
    words = document.stem.split("_")
    tails = ["_".join(words[start:]) for start in range(len(words))]
    outer = [folder for base in bases for folder in (base, *(base / h for h in _HOLDERS))]
    inner = [folder for parent in outer for folder in _folders_in(reading, parent)]

    def with_holders(folders: list[Path]) -> list[Path]:
        return [folder / holder for folder in folders for holder in ("", *_HOLDERS)]

    yield with_holders([folder for folder in inner if folder.name in tails])
    yield from (with_holders([base]) for base in bases)
    yield with_holders([f for f in inner if split and split_named(f.name) == split])
    yield with_holders([f for f in inner if not split or not split_named(f.name)])


def _folders_in(reading: Reading, parent: Path) -> list[Path]:
    try:
        with os.scandir(parent) as listing:
            names = [one.name for one in listing if one.is_dir() and not is_hidden(one.name)]
    except OSError:
        return []
    folders = (parent / name for name in sorted(names)[:_TRIED])
    return [folder for folder in folders if not any(map(folder.is_relative_to, reading.ours))]
