"""Chooses the arrays that are fields, the one that counts the records, and the label."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from feedrate.errors import FeedrateError, quoted, some
from feedrate.records.fields import LABEL
from feedrate.sources.kinds.arrays import roles
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.naming import Found, Unit, without_split
from feedrate.sources.reading import IMAGE, Reading

_SAMPLES_FROM = 16  # arrays whose names differ only in a number


@dataclass(frozen=True)
class Choice:
    main: str
    label: str | None
    fields: list[str]  # with those two

    def names(self, arrays: Mapping[str, Array], pictures: bool) -> dict[str, str]:
        """What each field is called in a record."""
        names = {name: name for name in self.fields}
        if pictures and roles.like_main(self.main) and IMAGE not in names:
            names[self.main] = IMAGE
        if LABEL in names and (self.label or arrays[LABEL].is_column):
            while names[LABEL] in self.fields:  # or it would be taken for the label
                names[LABEL] += "_"
        return names | ({self.label: LABEL} if self.label else {})


def named(option: str, patterns: Iterable[str], known: list[str]) -> list[str]:
    """The arrays that an option names. `x_train` stands for `x` in every split."""
    chosen = []
    for pattern in patterns:
        found = [n for n in (pattern, without_split(pattern)[1]) if n in known][:1]
        if not (found := found or [name for name in known if fnmatchcase(name, pattern)]):
            raise FeedrateError(
                f"the option {option} names {quoted(pattern)}, "
                f"but the arrays are {some(known, 12)}."
            )
        chosen += found
    return [*dict.fromkeys(chosen)]


def label_of(reading: Reading, arrays: Mapping[str, Array], main: str | None) -> str | None:
    if (stated := reading.options.get("label")) == "none":
        return None
    if stated:
        name = named("label", [stated], [*arrays])[0]
        array = arrays[name]
        if not roles.can_be_label(array) and not (array.is_column and array.dtype.kind == "f"):
            raise FeedrateError(
                f"the label {quoted(name)} {array.problem or f'is {array.dtype}{[*array.shape]}'}, "
                "but it must have one integer or one text for each record."
            )
        return name
    fit = [name for name, array in arrays.items() if name != main and roles.can_be_label(array)]
    best = max(map(roles.like_label, fit), default=0)
    if not best:
        return "arr_1" if main == "arr_0" and "arr_1" in fit else None
    if len(names := [name for name in fit if roles.like_label(name) == best]) > 1:
        raise FeedrateError(
            f"source {quoted(reading.path)}: the label may be {some(names)}. Say which with the "
            "option label, or choose among the files with the option files."
        )
    return names[0]


def _refuse_an_array_a_sample(reading: Reading, names: list[str]) -> None:
    pattern, count = Counter(re.sub(r"\d+", "*", name) for name in names).most_common(1)[0]
    if count >= _SAMPLES_FROM:
        raise FeedrateError(
            f"source {quoted(reading.path)} has {count:,} arrays named like {quoted(pattern)}. If "
            "they are fields, name them with the option fields, which takes *. If each is a "
            "sample, read them with a Python function."
        )


def _misfit(main: Found, other: Found, advice: str) -> FeedrateError:
    return FeedrateError(
        f"{quoted(main.where)} has {len(main.array):,} rows, but {quoted(other.where)} has "
        f"{len(other.array):,}. {advice}."
    )


def choose(reading: Reading, units: list[Unit]) -> Choice:
    each: defaultdict[str, list[Found]] = defaultdict(list)
    for unit in units:
        for name, found in unit.arrays.items():
            each[name].append(found)
    if stated := reading.options.get("fields"):
        wanted = named("fields", stated, [*each])
    else:
        _refuse_an_array_a_sample(reading, wanted := [*each])

    def weight(name: str) -> tuple[bool, bool, int]:
        weights = [roles.weight(name, found.array) for found in each[name]]
        total = sum(size for _, size in weights)
        return name != reading.options.get("label") and total > 0, weights[0][0], total

    main = max(wanted, key=weight)
    with_main = [unit.arrays for unit in units if main in unit.arrays]

    def fits(name: str) -> list[bool]:
        pairs = ((own[name].array, own[main].array) for own in with_main if name in own)
        return [bool(array.shape) and len(array) == len(other) for array, other in pairs]

    # Text of another length lists the classes, whatever it is called.
    arrays = {
        n: own[0].array for n, own in each.items() if not own[0].array.is_text or any(fits(n))
    }
    label = label_of(reading, arrays, main)
    fields = [
        name
        for name in dict.fromkeys([main, *wanted, *filter(None, [label])])
        if name in (main, label) or stated or 2 * sum(fits(name)) > len(fits(name))
    ]
    choice = Choice(main, label, fields)
    for unit in units:
        _check(unit, choice, bool(stated))
    _check_shards(reading, units, choice)
    return choice


def _check(unit: Unit, choice: Choice, stated: bool) -> None:
    own = {name: unit.arrays[name] for name in choice.fields if name in unit.arrays}
    for name, found in own.items():
        if problem := found.array.problem or ("" if found.array.shape else "is a single value"):
            others = len(choice.fields) > 1 and name != choice.main
            advice = " Name the other arrays with the option fields." * (others and not stated)
            raise FeedrateError(f"{quoted(found.where)} {problem}.{advice}")
        if choice.main not in own:
            raise FeedrateError(
                f"{quoted(found.where)} has no {quoted(choice.main)} of the same split and shard "
                "beside it. Add that, or choose with the options files, fields and label."
            )
        if len(found.array) != len(own[choice.main].array):
            advice = "Name arrays of one length with the option fields"
            if name == choice.label:
                advice = (
                    "If that is not the label, set the option label to another array, or to none"
                )
            raise _misfit(own[choice.main], found, advice)


def _check_shards(reading: Reading, units: list[Unit], choice: Choice) -> None:
    """A split may lack a field, as a test split lacks labels. One shard of a split may not."""
    splits = defaultdict(list)
    for unit in (unit for unit in units if choice.main in unit.arrays):
        splits[unit.split].append(unit.arrays)
    for split, shards in splits.items():
        for name in choice.fields:
            if len(lacking := [own for own in shards if name not in own]) == len(shards):
                reading.notes.append(f"The split {quoted(split)} has no {quoted(name)}.")
            elif lacking:
                raise FeedrateError(
                    f"{quoted(lacking[0][choice.main].where)} has no {quoted(name)} beside it, as "
                    "the other shards have. Add that, or choose with the options files and fields."
                )
