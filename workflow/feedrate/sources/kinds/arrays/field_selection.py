"""Chooses the arrays that are fields, the main one and the label, and checks them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from feedrate.errors import FeedrateError, quoted, some
from feedrate.records.fields import LABEL
from feedrate.sources.kinds.arrays import roles
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.shard_names import ArrayShard, without_split
from feedrate.sources.questions import Question
from feedrate.sources.reading import IMAGE, Reading

OTHER_ARRAYS = " Name the other arrays with the option fields."
_SAMPLES_FROM = 16  # arrays whose names differ only in a number


@dataclass(frozen=True)
class Selection:
    main: str  # the array whose rows are the records
    label: str | None
    fields: list[str]  # with the main array and the label

    def names(self, arrays: Mapping[str, Array], pictures: bool) -> dict[str, str]:
        """What each field is called in a record."""
        names = {name: name for name in self.fields}
        if pictures and roles.like_main(self.main) and IMAGE not in names:
            names[self.main] = IMAGE
        if LABEL in names and (self.label or arrays[LABEL].is_column):
            while names[LABEL] in self.fields:  # or it would be taken for the label
                names[LABEL] += "_"
        return names | ({self.label: LABEL} if self.label else {})


def named_by_option(option: str, patterns: Iterable[str], known: list[str]) -> list[str]:
    """The arrays that an option names. `x_train` stands for `x` in every split."""
    chosen = []
    for pattern in patterns:
        matching = [n for n in (pattern, without_split(pattern)[1]) if n in known][:1]
        if not (matching := matching or [name for name in known if fnmatchcase(name, pattern)]):
            raise FeedrateError(
                f"the option {option} names {quoted(pattern)}, "
                f"but the arrays are {some(known, 12)}."
            )
        chosen += matching
    return [*dict.fromkeys(chosen)]


def label_of(reading: Reading, arrays: Mapping[str, Array], main: str | None) -> str | None:
    if (stated := reading.options.get("label")) == "none":
        return None
    if stated:
        name = named_by_option("label", [stated], [*arrays])[0]
        array = arrays[name]
        if not roles.can_be_label(array) and not (array.is_column and array.dtype.kind == "f"):
            raise FeedrateError(
                f"the label {quoted(name)} {array.problem or f'is {array.dtype}{[*array.shape]}'}, "
                "but it must have one integer or one text for each record."
            )
        return name
    fit = [
        name
        for name, array in arrays.items()
        if name != main and roles.can_be_label(array) and not array.is_coordinate
    ]
    best = max(map(roles.like_label, fit), default=0)
    if not best:
        return "arr_1" if main == "arr_0" and "arr_1" in fit else None
    if len(names := [name for name in fit if roles.like_label(name) == best]) > 1:
        raise FeedrateError(
            f"source {quoted(reading.path)}: the label may be {some(names)}. Say which with the "
            "option label, or choose among the files with the option files."
        )
    return names[0]


def _refuse_array_per_sample(reading: Reading, names: list[str]) -> None:
    pattern, count = Counter(re.sub(r"\d+", "*", name) for name in names).most_common(1)[0]
    if count >= _SAMPLES_FROM:
        raise FeedrateError(
            f"source {quoted(reading.path)} has {count:,} arrays named like {quoted(pattern)}. If "
            "they are fields, name them with the option fields, which takes *. If each is a "
            "sample, read them with a Python function."
        )


def _has_the_rows_of(main: Array, array: Array) -> bool:
    """Two dimensions may have the same length by chance, which their names show."""
    names = {own.axes[0] for own in (main, array) if own.axes and own.axes[0]}
    return bool(array.shape) and len(array) == len(main) and len(names) < 2


def select_fields(reading: Reading, shards: list[ArrayShard]) -> Selection:
    by_name: defaultdict[str, list[Array]] = defaultdict(list)
    for shard in shards:
        for name, array in shard.arrays.items():
            by_name[name].append(array)
    if stated := reading.options.get("fields"):
        wanted = named_by_option("fields", stated, [*by_name])
    else:
        _refuse_array_per_sample(reading, wanted := [*by_name])

    def main_score(name: str) -> tuple[bool, bool, int]:
        scores = [roles.main_score(name, array) for array in by_name[name]]
        total = sum(size for _, size in scores)
        is_data = name != reading.options.get("label") and not by_name[name][0].is_coordinate
        return is_data and total > 0, scores[0][0], total

    main = max(wanted, key=main_score)
    with_main = [shard.arrays for shard in shards if main in shard.arrays]

    def fits(name: str) -> list[bool]:
        pairs = ((own[name], own[main]) for own in with_main if name in own)
        return [_has_the_rows_of(other, array) for array, other in pairs]

    # Text of another length lists the classes, whatever it is called.
    arrays = {n: own[0] for n, own in by_name.items() if not own[0].is_text or any(fits(n))}
    label = label_of(reading, arrays, main)
    fields = [
        name
        for name in dict.fromkeys([main, *wanted, *filter(None, [label])])
        if name in (main, label) or stated or 2 * sum(fits(name)) > len(fits(name))
    ]
    selection = Selection(main, label, fields)
    for shard in shards:
        _check_fields(shard, selection, bool(stated))
    _check_shards(reading, shards, selection)
    return selection


def _check_fields(shard: ArrayShard, selection: Selection, stated: bool) -> None:
    own = {name: shard.arrays[name] for name in selection.fields if name in shard.arrays}
    for name, array in own.items():
        if problem := array.problem or ("" if array.shape else "is a single value"):
            others = len(selection.fields) > 1 and name != selection.main
            advice = OTHER_ARRAYS if others and not stated else ""
            raise FeedrateError(f"{quoted(array.where)} {problem}.{advice}")
        if selection.main not in own:
            raise FeedrateError(
                f"{quoted(array.where)} has no {quoted(selection.main)} of the same split and "
                "shard beside it. Add that, or choose with the options files, fields and label."
            )
        if len(array) != len(main := own[selection.main]):
            advice = "Name arrays of one length with the option fields"
            if name == selection.label:
                advice = (
                    "If that is not the label, set the option label to another array, or to none"
                )
            raise FeedrateError(
                f"{quoted(main.where)} has {len(main):,} rows, but {quoted(array.where)} has "
                f"{len(array):,}. {advice}."
            )


def _check_shards(reading: Reading, shards: list[ArrayShard], selection: Selection) -> None:
    """A split may lack a field, as a test split lacks labels. One shard of a split may not."""
    splits = defaultdict(list)
    for shard in (shard for shard in shards if selection.main in shard.arrays):
        splits[shard.split].append(shard.arrays)
    for split, arrays in splits.items():
        for name in selection.fields:
            if len(lacking := [own for own in arrays if name not in own]) == len(arrays):
                reading.notes.append(f"The split {quoted(split)} has no {quoted(name)}.")
            elif lacking:
                raise FeedrateError(
                    f"{quoted(lacking[0][selection.main].where)} has no {quoted(name)} beside it, "
                    "as the other shards have. Add that, or choose with the options files and "
                    "fields."
                )


def _covers(pattern: str, name: str) -> bool:
    """As in the option `fields`, `x_train` stands for `x` in every split."""
    return name in (pattern, without_split(pattern)[1]) or fnmatchcase(name, pattern)


def _first_axis(array: Array) -> dict[str, int]:
    return {next(iter(array.axes), "") or "dim_0": 1}


def _refuse_packed(reading: Reading, arrays: list[Array]) -> None:
    packed = next((array for array in arrays if array.packing), None)
    if packed and not reading.options.get("stored_values") and "window" not in reading.options:
        raise Question(
            f"{quoted(packed.where)} has the attributes {some(packed.packing)}, which feedrate "
            "keeps and applies only for windows.",
            {
                "take the physical values, a row at a time": {"window": _first_axis(packed)},
                "take the stored numbers, and scale them yourself": {"stored_values": True},
            },
        )


def refuse_gaps(reading: Reading, arrays: Iterable[tuple[str, Array]]) -> None:
    """Refuses parts that were never written, which every library reads as a fill value.

    `arrays` are those that are read, each with the name that the options know it by.
    """
    arrays = [*arrays]
    _refuse_packed(reading, [array for _, array in arrays])
    allowed = reading.options.get("fill_is_data", ())
    incomplete = [
        (name, array)
        for name, array in arrays
        if array.stored < 1 and not any(_covers(pattern, name) for pattern in allowed)
    ]
    if not incomplete or reading.sample is not None:  # which does not list every chunk
        return
    first, *others = (array for _, array in incomplete)
    names = [*dict.fromkeys([*allowed, *(name for name, _ in incomplete)])]
    also = f" Parts of {some([array.where for array in others], 3)} are missing too."
    raise FeedrateError(
        f"source {quoted(reading.path)}: {quoted(first.where)} lacks {first.gap}, which "
        f"would be read as the fill value.{also if others else ''} Copy or write the rest. If "
        "those parts hold only the fill value, set the source option "
        f"fill_is_data: {json.dumps(names, ensure_ascii=False)}."
    )
