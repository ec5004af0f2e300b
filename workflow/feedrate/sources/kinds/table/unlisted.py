"""The files that lie among those of a table, and that no row names."""

import os
from collections.abc import Iterator
from itertools import islice

from feedrate.sources import audio, images
from feedrate.sources.entries import HIDDEN_FILE, is_hidden
from feedrate.sources.kinds.table.folders import Folders, folder_of, name_of, shared_folder
from feedrate.sources.reading import Reading, Skip

NO_ROW = "no row names this file"
_GLANCE = 1000  # files or folders, in a folder that no row leads into


def unlisted(reading: Reading, folders: Folders, used: set[str], top: str) -> Iterator[Skip]:
    """Only folders that hold the table's files are watched: the rest may be anything."""
    holders = {folder_of(path) for path in used}
    if not holders:
        return
    extensions = {os.path.splitext(path)[1].lower() for path in used}
    kinds = [
        is_such
        for is_such in (images.named_like_image, audio.named_like_audio)
        if any(is_such(f"a{extension}") for extension in extensions)
    ]

    def alike(file: str) -> bool:
        if is_hidden(file):
            return False
        return os.path.splitext(file)[1].lower() in extensions or any(k(file) for k in kinds)

    # Class folders lie side by side, and a whole one may have been left out of the table.
    shared = shared_folder(holders)
    above = {
        folder[: end + 1]
        for folder in holders
        for end, letter in enumerate(folder)
        if letter == "/" and end + 1 >= len(shared)
    }
    parents = {folder_of(folder[:-1]) for folder in holders}
    near = {folder for folder in above if folder.startswith(top) or folder in parents}
    for folder in sorted(holders | near):
        if folder in holders or folder != top:
            reading.watch(folder)
        for file in sorted(folders.listing(folder).files):
            if folder + file not in used and (alike(file) or (folder in holders and folder != top)):
                yield Skip(name_of(folder + file, top), HIDDEN_FILE if is_hidden(file) else NO_ROW)
        for inner in (inner for inner in folders.inside(folder) if inner not in above):
            tree = [*islice(folders.tree(inner), _GLANCE // 10)]
            files = (f + file for f in tree for file in folders.listing(f).files if alike(file))
            if len(few := [*islice(files, _GLANCE)]) < _GLANCE and len(tree) < _GLANCE // 10:
                yield from (Skip(name_of(path, top), NO_ROW) for path in sorted(few))
            elif few:
                yield Skip(name_of(inner, top), "no row names a file in this folder")
