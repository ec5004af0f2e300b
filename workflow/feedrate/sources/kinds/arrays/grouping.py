"""Tells which large arrays belong together, what each is called, and which axes they share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import combinations
from math import prod
from operator import and_
from typing import NamedTuple

from feedrate.errors import FeedrateError, quoted, some
from feedrate.records.fields import MASK, RESERVED
from feedrate.records.window_grid import ORIGIN, TOKENS
from feedrate.sources.kinds.arrays import roles
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.discovery import TIFF, ArrayFile, arrays_of
from feedrate.sources.kinds.arrays.field_selection import named_by_option
from feedrate.sources.kinds.arrays.shard_names import without_split
from feedrate.sources.reading import IMAGE, Reading, Skip
from feedrate.sources.splitting import split_order, splits_of

_ROLE = re.compile(
    r"[_. -]?(?<![A-Za-z])(?i:(images?|imgs?)|(masks?|labels?|seg|gt))"
    r"(?![a-z]|[A-Z](?![a-z]))[_. -]?"
)
_MOST_CHANNELS, _MOST_AXES = 32, 8


class Group(NamedTuple):
    name: str
    split: str
    arrays: dict[str, Array]  # by field, the largest first. All have names for their axes.


def _paired(files: list[ArrayFile]) -> Iterator[dict[str, ArrayFile]]:
    """A picture with its mask, where only such a word tells their paths apart; or a file alone."""
    by_rest: defaultdict[str, dict[str, ArrayFile]] = defaultdict(dict)
    words = [Counter(w[2].lower() for w in _ROLE.finditer(file.stem) if w[2]) for file in files]
    shared = reduce(and_, words)  # as in a folder "seg" that holds both
    for file, own_words in zip(files, words, strict=True):
        rest = re.sub("/+", "/", _ROLE.sub("", file.stem)).strip("/")
        role = MASK if own_words - shared else IMAGE
        by_rest[file.path if role in by_rest.get(rest, ()) else rest][role] = file
    for own in by_rest.values():
        if [*own] == [MASK] and shared in words:
            raise FeedrateError(
                f"{quoted(own[MASK].path)} looks like a mask, but no picture's path differs from "
                "it only by such a word. Rename the files, or choose with the option files."
            )
        yield dict(sorted(own.items())) if len(own) > 1 else {"": next(iter(own.values()))}


def _field_name(array: Array, file: ArrayFile, role: str, is_alone: bool) -> str:
    if is_alone and len(array.shape) == 1 and array.dtype.kind in "iu":
        return TOKENS
    if not array.name:
        is_picture = file.kind == TIFF or roles.has_channels(array.shape)
        return role or (IMAGE if is_picture else roles.UNNAMED)
    name = f"{role}/{array.name}".lstrip("/")
    return f"{name}_" if name in (*RESERVED, ORIGIN) else name


def _by_split(arrays: list[Array], split: str) -> dict[str, list[Array]]:
    """A store may have `train/x` and `val/x`. Its other arrays then belong to each split."""
    named = [without_split(array.name) for array in arrays]
    found: dict[str, list[Array]] = {str(own): [] for own, _ in named if own}
    if len(found) < 2 and not all(own for own, _ in named):
        return {split: arrays}
    for (own, name), array in zip(named, arrays, strict=True):
        for members in [found[str(own)]] if own else found.values():
            members.append(replace(array, name=name) if own else array)
    return found


def _axes_like(array: Array, main: Array) -> tuple[str, ...]:
    """For an array with no names for them. Those that the main one lacks must be a few channels."""
    count = len(array.shape)
    for shared in range(min(count, len(main.shape), _MOST_AXES), 0, -1):
        ways = [
            dict(zip(own, its, strict=True))
            for own in combinations(range(count), shared)
            for its in combinations(range(len(main.shape)), shared)
            if [array.shape[n] for n in own] == [main.shape[n] for n in its]
            and all(size <= _MOST_CHANNELS for n, size in enumerate(array.shape) if n not in own)
        ]
        if len(ways) == 1:
            return tuple(main.axes[ways[0][n]] if n in ways[0] else "" for n in range(count))
        if ways:
            break
    raise FeedrateError(
        f"{quoted(array.where)} has the shape {[*array.shape]} and {quoted(main.where)} has "
        f"{[*main.shape]}, which does not tell how they line up. Choose with the option fields or "
        "files, or name their dimensions."
    )


def _with_axes(arrays: dict[str, Array], by_names: bool) -> dict[str, Array]:
    """`by_names` says that the names which the arrays have for their axes are shared."""
    found: dict[str, Array] = {}
    for name, array in arrays.items():
        axes = array.axes if len({*array.axes} - {""}) == len(array.shape) else ()
        if main := next(iter(found.values()), None):
            axes = axes if axes and by_names else _axes_like(array, main)
            axes = tuple(own or f"{name}_{n}" for n, own in enumerate(axes))
            sizes = dict(zip(main.axes, main.shape, strict=True))
            if any(
                sizes.get(own, size) != size for own, size in zip(axes, array.shape, strict=True)
            ):
                raise FeedrateError(
                    f"{quoted(array.where)} and {quoted(main.where)} differ in length along a "
                    "dimension that they share. Choose with the option fields."
                )
        found[name] = replace(
            array, axes=axes or tuple(f"dim_{n}" for n in range(len(array.shape)))
        )
    return found


def _unusable(array: Array) -> str:
    if array.problem or not array.shape or not prod(array.shape):
        return array.problem or "is a single value, or empty"
    return "" if array.dtype.kind in "biufcMm" else "holds no numbers"


def find_groups(reading: Reading, files: list[ArrayFile], skips: list[Skip]) -> list[Group]:
    """Split by split. What is left out goes into `skips`."""
    splits = splits_of([file.path for file in files], reading.options.get("splits"))
    groups, stated = [], reading.options.get("fields")
    for paired in _paired(files):
        first = next(iter(paired.values()))
        named: defaultdict[str, dict[str, Array]] = defaultdict(dict)  # by split
        for role, file in paired.items():
            for split, arrays in _by_split(arrays_of(reading, file), splits[first.path]).items():
                is_alone = len(paired) == len(arrays) == 1
                named[split] |= {_field_name(own, file, role, is_alone): own for own in arrays}
        for split, fields in named.items():
            wanted = named_by_option("fields", stated, [*fields]) if stated else [*fields]
            wanted += (n for n, own in fields.items() if own.is_coordinate and n not in wanted)
            kept = {name: fields[name] for name in wanted if not _unusable(fields[name])}
            for name, array in ((n, own) for n, own in fields.items() if n not in kept):
                if name in wanted and array.problem and not array.is_coordinate:
                    raise FeedrateError(f"{quoted(array.where)} {array.problem}.")
                why = (
                    f"it {_unusable(array)}" if name in wanted else "not named by the option fields"
                )
                skips.append(Skip(array.where, why))
            if kept:
                groups.append(Group(first.path or reading.path.name, split, kept))
    if not groups:
        raise FeedrateError(f"source {quoted(reading.path)} holds no array of numbers.")
    order = sorted(groups[0].arrays, key=lambda name: _rank(name, groups[0].arrays[name]))
    for group in groups:
        if {*group.arrays} != {*order}:
            raise FeedrateError(
                f"{quoted(groups[0].name)} has {some(order)}, but {quoted(group.name)} has "
                f"{some([*group.arrays])}. Choose alike ones with the option files or fields."
            )
    by_names = not (MASK in order and not groups[0].arrays[MASK].name)
    groups = [
        g._replace(arrays=_with_axes({n: g.arrays[n] for n in order}, by_names)) for g in groups
    ]
    return sorted(groups, key=lambda group: split_order(group.split))


def _rank(name: str, array: Array) -> tuple[bool, int, str]:
    return name == MASK, -prod(array.shape), name
