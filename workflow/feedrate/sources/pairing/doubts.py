"""Asks where the files that pair up can be read in several ways, or leave others over."""

import re
from collections.abc import Sequence

from feedrate.console import counted
from feedrate.errors import quoted, some
from feedrate.records.fields import MASK
from feedrate.records.roles import BOXES
from feedrate.sources.listing import folder_of
from feedrate.sources.pairing.partners import Series
from feedrate.sources.pairing.patterns import IGNORE, Pairing, Patterns, literal, main_field
from feedrate.sources.pairing.roles import Role
from feedrate.sources.questions import Options, Question
from feedrate.sources.reading import role_by_name
from feedrate.sources.registry import PAIRED, plain_kind
from feedrate.sources.splitting import split_named

HOW_TO_PAIR = "The source option patterns can pair them (see docs/sources.md)."
LEAST_SHARE = 0.1  # of the samples. Masks or boxes for fewer are in doubt, and all else is litter.
_FEW_STRAYS = 10
Found = tuple[Series, Role]


def as_sets(found: Sequence[Found], main: str) -> list[Patterns]:
    sets: list[dict[str, str]] = []
    for series, role in found:
        fitting = (own for own in sets if own[main] == series.main and role.field not in own)
        if (own := next(fitting, None)) is None:
            sets.append(own := {main: series.main})
        own[role.field] = series.other
    return [*sets]


def as_options(sets: Sequence[Patterns]) -> Options:
    return {"kind": PAIRED, "patterns": sets[0] if len(sets) == 1 else sets}


def _without(kept: Sequence[Found], dropped: Sequence[Found], main: str) -> Options:
    """Those that are dropped are ignored by name, where they would pass for samples."""
    sets = as_sets(kept, main) or [{main: dropped[0][0].main}]
    fitting = (own.other for own, _ in dropped if Pairing(sets, own.pairs[0][1:]).mains)
    if ignored := [re.sub(r"\{\w+\}", "**", pattern) for pattern in fitting]:
        sets[0] = {**sets[0], IGNORE: f"{{{','.join(ignored)}}}" if ignored[1:] else ignored[0]}
    return as_options(sets)


def _are_rivals(one: Found, other: Found) -> bool:
    """Two series for one field, or masks and boxes that are not for the same images."""
    fields, gap = {one[1].field, other[1].field}, abs(one[0].share - other[0].share)
    samples = [{sample for sample, _ in series.pairs} for series, _ in (one, other)]
    two_tasks = fields == {MASK, BOXES} and gap > LEAST_SHARE
    return (len(fields) == 1 or two_tasks) and not samples[0].isdisjoint(samples[1])


def refuse_rivals(found: list[Found], main: str) -> None:
    for one in found:
        if len(rivals := [other for other in found if _are_rivals(one, other)]) > 1:
            others = [own for own in found if own not in rivals]
            examples = [series.pairs[0][1] for series, _ in rivals]
            answers = {
                f"{quoted(example)} and the like, as {own[1].field}": _without(
                    [own, *others], [rival for rival in rivals if rival is not own], main
                )
                for example, own in zip(examples, rivals, strict=True)
            }
            saw = f"its samples have several kinds of annotation, such as {some(examples)}."
            raise Question(saw, answers)


def refuse_sparse(found: list[Found], main: str, least: float = LEAST_SHARE) -> None:
    """Masks or boxes that under this share of the samples have."""
    geometry = [own for own in found if own[1].field in (MASK, BOXES)]
    if not geometry or any(series.share >= least for series, _ in geometry):
        return
    (series, role), others = geometry[0], [own for own in found if own not in geometry]
    without = _without(others, geometry, main)
    answers: dict[str, Options] = {"leave them out": {**without, "label": "folder"}}
    if role.field == BOXES:
        answers["the other images have no objects"] = as_options(as_sets(found, main))
    saw = f"only {series.share:.0%} of its images have {role.field}"
    raise Question(f"{saw}, as in {quoted(series.pairs[0][1])}.", answers)


def refuse_unread(found: list[Found], main: str) -> None:
    """What we cannot read is kept beside what we can. If it is all there is, the user must know."""
    doubts = [own for own in found if own[1].unread]
    if any(not role.unread and role.field != "json" for _, role in found):
        doubts = [(series, role) for series, role in doubts if role_by_name(series.pairs[0][1])]
    if not doubts:
        return
    (series, role), sure = doubts[0], [own for own in found if own not in doubts]
    (sample, other), medium = map(quoted, series.pairs[0]), role_by_name(series.pairs[0][1])
    how = "as masks" if role.field == MASK else f"as they are, in the field {quoted(role.field)}"
    answers = {f"keep them with the samples, {how}": as_options(as_sets(found, main))}
    plain: Options = {"kind": plain_kind(main)}
    answers["leave them out"] = _without(sure, doubts, main) if sure or medium == main else plain
    if not sure and medium == main:
        answers["each file is a sample, and folders are classes"] = plain
    elif not sure and medium:
        answers["read only them"] = {"kind": plain_kind(medium)}
    saw = f"its files pair up by name, as {sample} with {other}, and the latter are {role.unread}"
    raise Question(f"{saw}{'' if medium else ', which feedrate does not read'}.", answers)


def refuse_strays(
    sets: Sequence[Patterns], strays: Sequence[str], count: int, samples: int
) -> None:
    """`strays` are some of the `count` files that could be samples, but fit no pattern."""
    in_a_split = [path for path in strays if split_named(folder_of(path))]
    if not in_a_split and count <= min(_FEW_STRAYS, samples / 2):
        return
    main, strays = main_field(sets[0]), in_a_split or strays
    folders = [*dict.fromkeys(map(folder_of, strays))][:_FEW_STRAYS]
    further = [{main: f"{literal(folder)}{'{name}' if folder else '*'}.*"} for folder in folders]
    where = some([folder or "./" for folder in folders], 3)
    raise Question(
        f"its samples are like {quoted(sets[0][main])}, which leaves over "
        f"{counted(count, 'file')}, such as {some(strays, 3)}.",
        {
            "leave them out": as_options(sets),
            f"those in {where} are samples too": as_options([*sets, *further]),
        },
    )
