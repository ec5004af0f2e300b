"""Tells from their names which arrays belong together: the split, the shard and the field."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.arrays import roles
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.finding import CIFAR, Holder
from feedrate.sources.layout import LOOSE_SPLIT
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import split_named, splits_of

# As in x_train, train/x, Xtrain, trainX and imagesTest.
_SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=^[xyXY])|(?<=[a-z])(?=[A-Z]))"
    r"((?i:train(?:ing|val)?|test(?:ing)?|t10k|val(?:id|idation)?|dev|eval))(?=[xy]?(?![a-z]))"
)
SHARD_WORD = r"(?i:(?<![a-z])(?:shard|part|batch|chunk)s?(?![a-z]))"
_NUMBERING = re.compile(rf"(?:{SHARD_WORD}[_. -]?|(?<=\d)-of-)?(\d+)")
_MOST_FIELDS = 16  # that are told apart only by their files' names


class Found(NamedTuple):
    where: str  # the file or store from the source, then the name inside it
    array: Array


@dataclass
class Unit:
    """A shard: arrays that lie side by side, by the names of their fields."""

    split: str
    arrays: dict[str, Found]


def _cut(name: str, start: int, stop: int) -> str:
    """Without that stretch and one separator."""
    before, after = name[:start], name[stop:]
    if not before or before[-1] == "/":
        return before + after.lstrip("_.- /") if after else before.rstrip("/")
    return before.rstrip("_.- ") + after


def without_split(name: str) -> tuple[str | None, str]:
    if len(found := [*_SPLIT.finditer(name)]) != 1:
        return None, name
    return split_named(found[0][1]), _cut(name, *found[0].span())


def unnumbered(stem: str) -> tuple[str, tuple[int, ...]]:
    found = [*_NUMBERING.finditer(stem)]
    for match in reversed(found):
        stem = _cut(stem, *match.span())
    return stem, tuple(int(match[1]) for match in found)


class Titled(NamedTuple):
    folder: str
    shard: str  # what files of one shard, or of one sample, have in common
    name: str  # and the rest of the file's name


def titles(paths: Sequence[str], kept: Collection[str] = ()) -> list[Titled]:
    """For paths without extensions: `images_3` and `labels_3`, or `images/3` and `labels/3`."""
    parts = [posixpath.split(path) for path in paths]
    kinds = {posixpath.basename(folder) for folder, _ in parts}
    by_folder = len(kinds) > 1 and all(roles.has_role(kind) for kind in kinds)
    if by_folder:
        return [Titled(posixpath.dirname(f), stem, posixpath.basename(f)) for f, stem in parts]
    numbered, numbers = [unnumbered(stem) for _, stem in parts], defaultdict(set)
    for name, own in numbered:
        numbers[without_split(name)[1]].add(own)
    return [
        Titled(folder, str(own), name)
        if own and len(numbers[without_split(name)[1]]) > 1 and without_split(stem)[1] not in kept
        else Titled(folder, "", stem)
        for (folder, stem), (name, own) in zip(parts, numbered, strict=True)
    ]


class _Placed(NamedTuple):
    holder: Holder
    title: Titled
    name: str
    found: Found
    outer: str  # the part of its path that may name a split, beside `name`


def _placed(reading: Reading, opened: dict[Holder, list[Array]]) -> Iterator[_Placed]:
    own = Holder(reading.path.name, "")  # for a store that is the source itself
    bare = [(holder if holder.path else own).bare for holder in opened]
    named = titles(bare, reading.options.get("fields", ()))
    for (holder, arrays), path, title in zip(opened.items(), bare, named, strict=True):
        for array in arrays:
            found = Found("/".join(filter(None, (holder.path or own.path, array.name))), array)
            # Such as train-labels.npz, which holds arr_0.
            vague = len(arrays) == 1 and array.name in ("arr_0", "data", "dataset")
            if not array.name or (vague and roles.has_role(without_split(title.name)[1])):
                outer = f"{title.folder}/{title.shard}" if title.folder else title.shard
                yield _Placed(holder, title, title.name, found, outer)
            else:
                outer = path.replace("data_batch", "train") if holder.kind == CIFAR else path
                yield _Placed(holder, title, array.name, found, outer)


def _with_splits(reading: Reading, placed: list[_Placed]) -> Iterator[tuple[_Placed, str | None]]:
    """A word is a split only if the main array has it too, so `valid_mask` stays a field."""
    stated = reading.options.get("splits")
    inner = [without_split(p.name) for p in placed]
    if stated and len({p.holder for p in placed}) == 1:  # then its top groups are meant
        tops = splits_of([p.name for p in placed], True)
        for position, p in enumerate(placed):
            if inside := p.name.partition("/")[2]:
                inner[position] = tops[p.name], inside
    weights = [
        roles.weight(name, p.found.array) for p, (_, name) in zip(placed, inner, strict=True)
    ]
    main = inner[weights.index(max(weights))][1]
    real = {split for split, name in inner if name == main}
    outer = splits_of({p.outer for p in placed}, bool(stated) or None)
    for p, (split, name) in zip(placed, inner, strict=True):
        if split and split in real:
            yield p._replace(name=name or roles.UNNAMED), split
        else:
            named = split_named(p.outer) or (stated and "/" in p.outer)
            yield p._replace(name=p.name or roles.UNNAMED), outer[p.outer] if named else None


def _only_titled(p: _Placed) -> bool:
    return not p.found.array.name and not roles.has_role(p.name)


def _are_shards(members: list[_Placed]) -> bool:
    """Whether files such as `cat.npy` and `dog.npy` hold the same field, for all their names."""
    arrays = [p.found.array for p in members]
    if not all(map(_only_titled, members)):
        return False
    alike = len({(array.dtype, array.shape[1:]) for array in arrays}) == 1
    return alike and (len({*map(len, arrays)}) > 1 or len(arrays) > _MOST_FIELDS)


def units_of(reading: Reading, opened: dict[Holder, list[Array]]) -> list[Unit]:
    if not (placed := [*_placed(reading, opened)]):
        raise FeedrateError(f"source {quoted(reading.path)} holds no arrays.")
    groups: defaultdict[tuple[str | None, str, str], list[_Placed]] = defaultdict(list)
    for p, split in _with_splits(reading, placed):
        groups[split, p.title.folder, p.title.shard].append(p)
    rest = LOOSE_SPLIT if any(split for split, _, _ in groups) else "train"
    as_shards = "fields" not in reading.options and any(map(_are_shards, groups.values()))
    if as_shards:
        reading.notes.append(
            f"Files whose rows are alike are shards of the field {quoted(roles.UNNAMED)}, and "
            "their names give no labels. If they are not, name them with the option fields."
        )
    units: list[Unit] = []
    for (split, _, _), members in groups.items():
        split = "train" if reading.options.get("splits") is False else split or rest
        if as_shards:
            members = [p._replace(name=roles.UNNAMED) if _only_titled(p) else p for p in members]
        apart = len({p.name for p in members}) < len(members)
        own: defaultdict[Holder | None, dict[str, Found]] = defaultdict(dict)
        for p in members:
            if (other := own[p.holder if apart else None].setdefault(p.name, p.found)) != p.found:
                raise FeedrateError(
                    f"{quoted(other.where)} and {quoted(p.found.where)} would be the same field "
                    "of the same records. Rename one."
                )
        units += (Unit(split, arrays) for arrays in own.values())
    return units
