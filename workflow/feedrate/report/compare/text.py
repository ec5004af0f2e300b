"""A comparison in plain lines: what differs, a table of the cells, and the verdict."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean, median
from typing import Any

from feedrate import console
from feedrate.bench.cells import WARM, describe
from feedrate.bench.timing.usage import BUSY
from feedrate.bench.trials import other_load
from feedrate.console import counted
from feedrate.errors import quoted
from feedrate.report.compare.changes import (
    PASSED,
    UNDECIDED,
    CellChange,
    Comparison,
    RunResults,
    epoch_size,
    timed_in_both,
)
from feedrate.report.compare.significance import Pair, Shift, same_reference

_ROWS, _LISTED = 10, 3
_HEADER = ("samples/s", "A", "B", "change", "beyond drift", "noise", "")

Names = Mapping[str, str]


def _names(runs: Sequence[RunResults]) -> Names:
    """A few words for each cell, or its id where they would not tell it from another."""
    cells = {name: result.cell for run in runs for name, result in run.cells.items()}
    several, tuned = len({c.storage for c in cells.values()}) > 1, all(run.tuned for run in runs)
    words = {}
    for name, cell in cells.items():
        text = describe(cell.columns()) + (", defaults" if tuned and not cell.tuned else "")
        words[name] = f"{cell.storage}: {text}" if several else text
    uses = Counter(words.values())
    return {name: text if uses[text] == 1 else name for name, text in words.items()}


def _before_after(one: str, other: str) -> str:
    return f"the same ({one})" if one == other else f"{one} -> {other}"


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and (value or not prefix):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        return "none" if value is None else value if isinstance(value, str) else json.dumps(value)

    one, other = dict(_flat(one)), dict(_flat(other))
    changed = (key for key in sorted({*one, *other}) if one.get(key) != other.get(key))
    return "; ".join(f"{k} {shown(one.get(k))} -> {shown(other.get(k))}" for k in changed)


def _machine(run: RunResults) -> str:
    each = (
        f"{t['processor']}, {counted(t['cores'], 'core')}, {t['memory_bytes'] / 1e9:.0f} GB, "
        + ", ".join(filter(None, (t["gpu"], t["system"])))
        for t in run.trials
    )
    return " and ".join(sorted({*each}))


def _versions(run: RunResults) -> dict[str, str]:
    pairs = sorted({(k, str(v)) for trial in run.trials for k, v in trial["versions"].items()})
    return {name: " and ".join(v for k, v in pairs if k == name) for name, _ in pairs}


def _dataset(one: RunResults, other: RunResults) -> Iterator[str]:
    if one.dataset and other.dataset:
        sizes = [
            f"{counted(table['records'], 'record')}, {console.size(table['bytes'])}"
            for table in (one.dataset, other.dataset)
        ]
        reordered = sizes[0] == sizes[1] and one.dataset["id"] != other.dataset["id"]
        text = (
            f"other records or another order ({sizes[0]})" if reordered else _before_after(*sizes)
        )
        yield f"dataset: {text}"
    if cells := timed_in_both(one, other):
        epochs = (epoch_size(run, cells) for run in (one, other))
        read = [f"{count:,.0f} samples of {console.size(size)}" for count, size in epochs]
        if read[0] != read[1] or not (one.dataset and other.dataset):
            yield f"data timed: {_before_after(*read)}"


def _conditions(one: RunResults, other: RunResults) -> Iterator[str]:
    if all(trials := Pair(one.trials, other.trials)):
        yield f"machine: {_before_after(_machine(one), _machine(other))}"
        if same_reference(trials):
            before, after = (
                geometric_mean(t["reference_per_s"] for t in found) for found in trials
            )
            yield f"machine's speed: {after / before - 1:+.0%} in the reference trial"
        else:
            yield "machine's speed: unknown, as the runs have no reference trial in common"
        for name, load in zip("AB", map(other_load, trials), strict=True):
            if load > BUSY:
                yield f"warning: other programs used {load:.0%} of the processors during {name}"
        yield f"versions: {_differences(_versions(one), _versions(other)) or 'the same'}"
    yield from _dataset(one, other)
    if one.settings and other.settings:
        yield f"settings: {_differences(one.settings, other.settings) or 'the same'}"


def _recommendation(one: RunResults, other: RunResults, names: Names) -> Iterator[str]:
    if not (before := one.recommendation) or not (after := other.recommendation):
        return
    old, new = before.get("cell"), after.get("cell")
    line = _before_after(*(names.get(str(cell), "none") for cell in (old, new)))
    if old != new and (old in after.get("ties", ()) or new in before.get("ties", ())):
        line += " (they tie)"
    elif old == new and (how := _differences(*(r.get("settings") or {} for r in (before, after)))):
        line += f", but {how}"
    yield f"recommendation: {line}"


def _judgement(comparison: Comparison, shift: Shift) -> str:
    if comparison.slowed(shift):
        return "REGRESSION"
    if not shift.significant:
        return "not significant"
    return "faster" if shift.net > 0 else "slower, within the threshold"


def _row(comparison: Comparison, change: CellChange, names: Names) -> tuple[str, ...]:
    one, other, shift = change.earlier, change.later, change.shift
    rates = (
        f"{r.rate:,.{1 if r.rate < 100 else 0}f}" if r.rounds else r.status for r in (one, other)
    )
    ratio = _percent(math.log(other.rate / one.rate)) if one.rounds and other.rounds else ""
    if shift:
        return names[other.cell.id], *rates, ratio, *_numbers(shift), _judgement(comparison, shift)
    words = "" if other.status == "ok" else other.reason[:80]
    if change.incomparable:
        words = "not judged"
    elif change.broke:
        words = f"REGRESSION: {words}".removesuffix(": ")
    return names[other.cell.id], *rates, ratio, "", "", words


def _percent(change: float) -> str:
    return f"{math.expm1(change):+z.0%}"


def _numbers(shift: Shift) -> tuple[str, str]:
    return _percent(shift.net), _percent(math.copysign(shift.margin, shift.net or -1))


def _family_rows(comparison: Comparison, everything: bool) -> Iterator[tuple[str, ...]]:
    several = len({family.storage for family in comparison.families}) > 1
    for family, shift in sorted(comparison.families.items(), key=lambda item: item[1].net):
        if shift.significant or everything:
            cache = "" if family.cache == WARM else family.cache
            parts = (family.format or family.loader or "cells", family.workload)
            name = ", ".join(filter(None, (*parts, cache)))
            name = f"{family.storage}: all {name}" if several else f"all {name}"
            yield name, "", "", "", *_numbers(shift), _judgement(comparison, shift)


def _table(comparison: Comparison, names: Names, everything: bool) -> Iterator[str]:
    def weight(change: CellChange) -> tuple[bool, bool, float]:
        one, other, shift = change.earlier, change.later, change.shift
        if one.status != other.status:
            return True, change.broke, math.inf
        size = abs(shift.net if shift else math.log(other.rate / one.rate))
        return bool(shift and shift.significant), comparison.slowed(shift), size

    changes = (
        c for c in comparison.changes if c.later.rounds or c.earlier.status != c.later.status
    )
    if not (ordered := sorted(changes, key=weight, reverse=True)):
        return
    shown = ordered if everything else ordered[: max(_ROWS, sum(weight(c)[0] for c in ordered))]
    rows = [_HEADER, *_family_rows(comparison, everything)]
    rows += (_row(comparison, change, names) for change in shown)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for name, *numbers, words in rows:
        aligned = map(str.rjust, numbers, widths[1:])
        yield "  ".join([name.ljust(widths[0]), *aligned, words]).rstrip()
    if hidden := len(ordered) - len(shown):
        yield f"and {counted(hidden, 'more cell')}, which --all shows"


def _only(run: RunResults, other: RunResults, names: Names, everything: bool) -> str:
    found = [result for name, result in run.cells.items() if name not in other.cells]
    found.sort(key=lambda result: result.status == "ok")
    each = [names[r.cell.id] + (f" ({r.status})" if r.status != "ok" else "") for r in found]
    if not everything and len(each) > _LISTED:
        each[_LISTED:] = [f"and {len(each) - _LISTED} more"]
    return "; ".join(each)


def _verdict(comparison: Comparison) -> Iterator[str]:
    changes = comparison.changes
    margins = [change.shift.margin for change in changes if change.shift]
    reasons = " and ".join(dict.fromkeys(filter(None, (c.incomparable for c in changes))))
    if comparison.status == UNDECIDED:
        yield f"Nothing was compared: {reasons or 'no cell is ok in both runs'}."
        return
    if kept := sum(bool(c.later.rounds) and c.earlier.rounds == c.later.rounds for c in changes):
        yield (
            f"warning: A and B hold the very same rounds of {counted(kept, 'cell')}. "
            "To measure again, use a new outdir."
        )
    if count := sum(bool(change.incomparable) for change in changes):
        yield f"{counted(count, 'rate')} not judged: {reasons}."
    slower = f"significantly slower by more than {comparison.threshold:g}%"
    if comparison.status == PASSED:
        families = [shift.margin for shift in comparison.families.values()]
        line = f"Noise could hide a slowdown of {-math.expm1(-median(margins)):.0%} in one cell"
        if families:
            line += f", or of {-math.expm1(-median(families)):.0%} in a family"
        yield f"{line}."
        yield f"No regression: of {counted(len(margins), 'cell')} compared, none is {slower}."
        return
    if count := sum(change.broke for change in changes):
        yield f"Regression: {counted(count, 'cell is', 'cells are')} no longer ok."
    if count := sum(comparison.slowed(change.shift) for change in changes):
        yield f"Regression: {counted(count, 'cell is', 'cells are')} {slower}."
    if count := sum(map(comparison.slowed, comparison.families.values())):
        yield f"Regression: {counted(count, 'family is', 'families are')} {slower}."


def lines(comparison: Comparison, everything: bool = False) -> list[str]:
    one, other = comparison.earlier, comparison.later
    names = _names((one, other))
    found = [*_conditions(one, other), *_recommendation(one, other, names)]
    for title, runs in (("only in A", (one, other)), ("only in B", (other, one))):
        if cells := _only(*runs, names, everything):
            found.append(f"{title}: {cells}")
    found += [*_table(comparison, names, everything), "", *_verdict(comparison)]
    return [quoted(line)[1:-1] for line in found]
