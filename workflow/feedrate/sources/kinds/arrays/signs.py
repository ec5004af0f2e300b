"""Tells whether each file is one sample, or a stack of them."""

import re
from contextlib import suppress

from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.sources.kinds.arrays import naming, roles
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.finding import HDF5, NPY, NPZ, Holder, arrays_of
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import split_named

ROWS, FILES = "rows", "files"
_OPENED, _FEW = 32, 16


def glance(reading: Reading, holders: list[Holder]) -> dict[Holder, list[Array]]:
    """The sound ones among some files from all over the source."""
    opened = {}
    for holder in holders[:: len(holders) // _OPENED + 1]:
        with suppress(FeedrateError):
            opened[holder] = arrays_of(reading, holder)
    return {holder: arrays for holder, arrays in opened.items() if arrays}


def one_each(reading: Reading, holders: list[Holder]) -> bool:
    if stated := reading.options.get("records"):
        if stated not in (ROWS, FILES):
            raise FeedrateError(unknown("value of the option records", stated, (ROWS, FILES)))
        return stated == FILES
    if len(holders) == 1 or any(holder.kind not in (NPY, NPZ, HDF5) for holder in holders):
        return False
    meaning, sign = _judge(reading, holders)
    if sign and meaning == FILES:
        reading.notes.append(f"Each file is one sample, since {sign}. If not, set records: rows.")
    elif sign:
        reading.notes.append(
            f"Each row is one sample, since {sign}. If each file is, set records: files."
        )
    return meaning == FILES


def _judge(reading: Reading, holders: list[Holder]) -> tuple[str, str]:
    """The reading, and the sign that speaks for it. No sign is given where there is no doubt."""
    titled = dict(zip(holders, naming.titles([holder.bare for holder in holders]), strict=True))
    names = {holder: naming.without_split(title.name)[1] for holder, title in titled.items()}
    labels = [holder for holder in holders if roles.like_label(names[holder])]
    opened = glance(reading, [h for h in holders if not roles.like_label(names[h])])
    if not opened:
        return ROWS, ""
    mains = {h: max(own, key=lambda a: roles.weight(a.name, a)) for h, own in opened.items()}
    heaviest = names[max(mains, key=lambda holder: roles.weight(names[holder], mains[holder]))]
    if roles.has_role(heaviest):  # the other files hold other fields
        mains = {holder: array for holder, array in mains.items() if names[holder] == heaviest}
    shapes = [array.shape for array in mains.values()]

    lengths = {len(array) for array in mains.values()} - {0, 1}
    inner = [(naming.without_split(a.name), a) for own in opened.values() for a in own]
    labelling = [
        a
        for (_, name), a in inner
        if roles.like_label(name) or name == reading.options.get("label")
    ]
    labelling += (array for own in glance(reading, labels).values() for array in own)
    if labelling and lengths and all(array.shape in ((), (1,)) for array in labelling):
        return FILES, "it has one label"
    if any(len(array) in lengths and array.is_column for array in labelling):
        return ROWS, "each has a label" * (len(lengths) > 2)  # or the files are sequences

    folders = {
        "/".join(p for p in t.folder.split("/") if not split_named(p)) for t in titled.values()
    }
    one_picture = all(map(roles.has_channels, shapes))
    numbered = any(title.shard for title in titled.values())
    if len(holders) <= _FEW and len(folders) == 1 and not numbered:
        if all(roles.has_role(name) or not name for name in names.values()):
            return ROWS, ""
        if not one_picture and (len(lengths) == 1 or len({shape[1:] for shape in shapes}) == 1):
            return ROWS, "there are few files, and they are not numbered"
    if len({shape[1:] for shape in shapes}) > 1:
        return FILES, "the arrays differ in shape"
    if word := re.search(naming.SHARD_WORD, holders[0].path):
        return ROWS, f"the files' names have the word {quoted(word[0])}"
    if one_picture:
        return FILES, f"the shape {[*shapes[0]]} is that of a picture"
    if 1 < len(folders) < len({title[:2] if title.shard else title for title in titled.values()}):
        return FILES, "they lie in folders that may be classes"
    if all(roles.holds_pictures(array) for array in mains.values()):
        return ROWS, f"the shape {[*shapes[0]]} is that of a stack of pictures"
    return FILES, "nothing in the names and shapes speaks of shards"
