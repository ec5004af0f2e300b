"""Tells whether each file is one sample, or holds one in each row."""

import re
from contextlib import suppress

from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.sequences import spread
from feedrate.sources.kinds.arrays import roles, shard_names
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.discovery import HDF5, NPY, NPZ, TIFF, ArrayFile, arrays_of
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import split_named

ROWS, FILES = "rows", "files"
_OPENED, _FEW = 32, 16
_NOTES = {
    FILES: "Each file is one sample, since {}. If not, set records: rows.",
    ROWS: "Each row is one sample, since {}. If each file is, set records: files.",
}


def _open_some(reading: Reading, files: list[ArrayFile]) -> dict[ArrayFile, list[Array]]:
    """The arrays of a few files from all over the source, without damaged ones."""
    opened = {}
    for file in spread(files, _OPENED):
        with suppress(FeedrateError):
            opened[file] = arrays_of(reading, file)
    return {file: arrays for file, arrays in opened.items() if arrays}


def is_file_per_sample(reading: Reading, files: list[ArrayFile]) -> bool:
    if stated := reading.options.get("records"):
        if stated not in (ROWS, FILES):
            raise FeedrateError(unknown("value of the option records", stated, (ROWS, FILES)))
        return stated == FILES
    if files[0].kind == TIFF and reading.path.is_dir():
        return True
    if len(files) == 1 or any(file.kind not in (NPY, NPZ, HDF5) for file in files):
        return False
    layout, evidence = _detect(reading, files)
    if evidence:
        reading.notes.append(_NOTES[layout].format(evidence))
    return layout == FILES


def _detect(reading: Reading, files: list[ArrayFile]) -> tuple[str, str]:
    """ROWS or FILES, and the evidence for it, which is empty where there is no doubt."""
    parts_of = dict(zip(files, shard_names.path_parts([file.stem for file in files]), strict=True))
    names = {file: shard_names.without_split(parts.name)[1] for file, parts in parts_of.items()}
    labels = [file for file in files if roles.like_label(names[file])]
    opened = _open_some(reading, [f for f in files if not roles.like_label(names[f])])
    if not opened:
        return ROWS, ""
    mains = {f: max(own, key=lambda a: roles.main_score(a.name, a)) for f, own in opened.items()}
    main_name = names[max(mains, key=lambda file: roles.main_score(names[file], mains[file]))]
    if roles.has_role(main_name):  # the other files hold other fields
        mains = {file: array for file, array in mains.items() if names[file] == main_name}
    shapes = [array.shape for array in mains.values()]

    lengths = {len(array) for array in mains.values()} - {0, 1}
    inner = [(shard_names.without_split(a.name)[1], a) for own in opened.values() for a in own]
    stated = reading.options.get("label")
    label_arrays = [array for name, array in inner if roles.like_label(name) or name == stated]
    label_arrays += (array for own in _open_some(reading, labels).values() for array in own)
    if label_arrays and lengths and all(array.shape in ((), (1,)) for array in label_arrays):
        return FILES, "it has one label"
    if any(len(array) in lengths and array.is_column for array in label_arrays):
        # Files of many lengths might be sequences instead.
        return ROWS, "each has a label" if len(lengths) > 2 else ""

    paths = (parts.folder.split("/") for parts in parts_of.values())
    folders = {"/".join(part for part in path if not split_named(part)) for path in paths}
    one_picture = all(map(roles.has_channels, shapes))
    numbered = any(parts.shard for parts in parts_of.values())
    if len(files) <= _FEW and len(folders) == 1 and not numbered:
        if all(roles.has_role(name) or not name for name in names.values()):
            return ROWS, ""
        if not one_picture and (len(lengths) == 1 or len({shape[1:] for shape in shapes}) == 1):
            return ROWS, "there are few files, and they are not numbered"
    if len({shape[1:] for shape in shapes}) > 1:
        return FILES, "the arrays differ in shape"
    if word := re.search(shard_names.SHARD_WORD, files[0].path):
        return ROWS, f"the files' names have the word {quoted(word[0])}"
    if one_picture:
        return FILES, f"the shape {[*shapes[0]]} is that of a picture"
    if 1 < len(folders) < len({parts[:2] if parts.shard else parts for parts in parts_of.values()}):
        return FILES, "they lie in folders that may be classes"
    if all(roles.holds_pictures(array) for array in mains.values()):
        return ROWS, f"the shape {[*shapes[0]]} is that of a stack of pictures"
    return FILES, "nothing in the names and shapes speaks of shards"
