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
from feedrate.sources.kinds.arrays.discovery import CIFAR, ArrayFile
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import LOOSE_SPLIT, split_named, splits_of

# As in x_train, train/x, Xtrain, trainX and imagesTest.
_SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=^[xyXY])|(?<=[a-z])(?=[A-Z]))"
    r"((?i:train(?:ing|val)?|test(?:ing)?|t10k|val(?:id|idation)?|dev|eval))(?=[xy]?(?![a-z]))"
)
SHARD_WORD = r"(?i:(?<![a-z])(?:shard|part|batch|chunk)s?(?![a-z]))"
_NUMBERING = re.compile(rf"(?:{SHARD_WORD}[_. -]?|(?<=\d)-of-)?(\d+)")
_MOST_FIELDS = 16  # that are told apart only by their files' names


@dataclass
class ArrayShard:
    """Arrays of the same records, by the names of their fields."""

    split: str
    arrays: dict[str, Array]


def _cut(name: str, start: int, stop: int) -> str:
    """The name without that part and one separator."""
    before, after = name[:start], name[stop:]
    if not before or before[-1] == "/":
        return before + after.lstrip("_.- /") if after else before.rstrip("/")
    return before.rstrip("_.- ") + after


def without_split(name: str) -> tuple[str | None, str]:
    if len(words := [*_SPLIT.finditer(name)]) != 1:
        return None, name
    return split_named(words[0][1]), _cut(name, *words[0].span())


def _unnumbered(stem: str) -> tuple[str, tuple[int, ...]]:
    matches = [*_NUMBERING.finditer(stem)]
    for match in reversed(matches):
        stem = _cut(stem, *match.span())
    return stem, tuple(int(match[1]) for match in matches)


class PathParts(NamedTuple):
    """What a file's path says of the arrays in it."""

    folder: str
    shard: str  # what files of one shard, or of one sample, have in common
    name: str  # the rest of the file's name


def path_parts(paths: Sequence[str], kept: Collection[str] = ()) -> list[PathParts]:
    """For paths without extensions: `images_3` and `labels_3`, or `images/3` and `labels/3`."""
    pairs = [posixpath.split(path) for path in paths]
    kinds = {posixpath.basename(folder) for folder, _ in pairs}
    by_folder = len(kinds) > 1 and all(roles.has_role(kind) for kind in kinds)
    if by_folder:
        return [PathParts(posixpath.dirname(f), stem, posixpath.basename(f)) for f, stem in pairs]
    numbered, numbers = [_unnumbered(stem) for _, stem in pairs], defaultdict(set)
    for name, own in numbered:
        numbers[without_split(name)[1]].add(own)
    return [
        PathParts(folder, str(own), name)
        if own and len(numbers[without_split(name)[1]]) > 1 and without_split(stem)[1] not in kept
        else PathParts(folder, "", stem)
        for (folder, stem), (name, own) in zip(pairs, numbered, strict=True)
    ]


class _Candidate(NamedTuple):
    """An array on its way into a shard, with the name of its field."""

    file: ArrayFile
    parts: PathParts
    name: str
    array: Array
    outer: str  # the part of its path that may name a split, beside `name`


def _candidates(reading: Reading, opened: dict[ArrayFile, list[Array]]) -> Iterator[_Candidate]:
    own = ArrayFile(reading.path.name, "")  # for a store that is the source itself
    stems = [(file if file.path else own).stem for file in opened]
    named = path_parts(stems, reading.options.get("fields", ()))
    for (file, arrays), path, parts in zip(opened.items(), stems, named, strict=True):
        for array in arrays:
            # Such as train-labels.npz, which holds arr_0.
            vague = len(arrays) == 1 and array.name in ("arr_0", "data", "dataset")
            if not array.name or (vague and roles.has_role(without_split(parts.name)[1])):
                outer = f"{parts.folder}/{parts.shard}" if parts.folder else parts.shard
                yield _Candidate(file, parts, parts.name, array, outer)
            else:
                outer = path.replace("data_batch", "train") if file.kind == CIFAR else path
                yield _Candidate(file, parts, array.name, array, outer)


def _with_splits(
    reading: Reading, candidates: list[_Candidate]
) -> Iterator[tuple[_Candidate, str | None]]:
    """A word is a split only if the main array has it too, so `valid_mask` stays a field."""
    stated = reading.options.get("splits")
    inner = [without_split(c.name) for c in candidates]
    if stated and len({c.file for c in candidates}) == 1:  # then its top groups are meant
        tops = splits_of([c.name for c in candidates], True)
        for position, c in enumerate(candidates):
            if inside := c.name.partition("/")[2]:
                inner[position] = tops[c.name], inside
    scores = [
        roles.main_score(name, c.array) for c, (_, name) in zip(candidates, inner, strict=True)
    ]
    main = inner[scores.index(max(scores))][1]
    real = {split for split, name in inner if name == main}
    outer = splits_of({c.outer for c in candidates}, bool(stated) or None)
    for c, (split, name) in zip(candidates, inner, strict=True):
        if split and split in real:
            yield c._replace(name=name or roles.UNNAMED), split
        else:
            named = split_named(c.outer) or (stated and "/" in c.outer)
            yield c._replace(name=c.name or roles.UNNAMED), outer[c.outer] if named else None


def _named_by_file_only(c: _Candidate) -> bool:
    return not c.array.name and not roles.has_role(c.name)


def _are_shards(members: list[_Candidate]) -> bool:
    """Whether files such as `cat.npy` and `dog.npy` hold the same field, despite their names."""
    arrays = [c.array for c in members]
    if not all(map(_named_by_file_only, members)):
        return False
    alike = len({(array.dtype, array.shape[1:]) for array in arrays}) == 1
    return alike and (len({*map(len, arrays)}) > 1 or len(arrays) > _MOST_FIELDS)


def shards_of(reading: Reading, opened: dict[ArrayFile, list[Array]]) -> list[ArrayShard]:
    if not (candidates := [*_candidates(reading, opened)]):
        raise FeedrateError(f"source {quoted(reading.path)} holds no arrays.")
    groups: defaultdict[tuple[str | None, str, str], list[_Candidate]] = defaultdict(list)
    for c, split in _with_splits(reading, candidates):
        groups[split, c.parts.folder, c.parts.shard].append(c)
    rest = LOOSE_SPLIT if any(split for split, _, _ in groups) else "train"
    as_shards = "fields" not in reading.options and any(map(_are_shards, groups.values()))
    if as_shards:
        reading.notes.append(
            f"Files whose rows are alike are shards of the field {quoted(roles.UNNAMED)}, and "
            "their names give no labels. If they are not, name them with the option fields."
        )
    shards: list[ArrayShard] = []
    for (split, _, _), members in groups.items():
        split = "train" if reading.options.get("splits") is False else split or rest
        if as_shards:
            members = [
                c._replace(name=roles.UNNAMED) if _named_by_file_only(c) else c for c in members
            ]
        apart = len({c.name for c in members}) < len(members)
        own: defaultdict[ArrayFile | None, dict[str, Array]] = defaultdict(dict)
        for c in members:
            if (other := own[c.file if apart else None].setdefault(c.name, c.array)) != c.array:
                raise FeedrateError(
                    f"{quoted(other.where)} and {quoted(c.array.where)} would be the same field "
                    "of the same records. Rename one."
                )
        shards += (ArrayShard(split, arrays) for arrays in own.values())
    return shards
