"""Whether a cell's rate changed between two runs by more than drift and noise explain.

All is in logarithms. docs/compare.md gives the reasoning, and the rates of error in simulations.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, median, variance
from typing import NamedTuple

from feedrate.bench.cells import WARM, Cell
from feedrate.bench.trials import Trial, other_load
from feedrate.bench.usage import BUSY
from feedrate.report.statistics import Rounds, estimates, student

_FALSE_ALARMS = 0.01  # one-sided. The main cells share this much, as do the others, and families.
_ONE_ROUND = 0.15  # its spread, wide enough for a hiccup that no second round would expose
_OTHER_SETTINGS = 0.05  # the search is short, and ends elsewhere from run to run
_WIDEST_DRIFT = math.log(1.4)
_MOST_LOAD = 0.9
_MOST_FREEDOM = 120
_LEAST_TO_CHECK = 12  # cells from which their scatter can be told
_LEAST_FAMILY = 4
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value


class _Nature(NamedTuple):
    unseen: float  # the most that it drifts while the reference stands still
    wobble: float  # the spread of a cell between runs, beyond that of its rounds
    unevenness: float  # the spread among cells in how far they follow the reference


_IN_MEMORY, _ON_A_DEVICE = _Nature(math.log(1.1), 0.03, 0.1), _Nature(_WIDEST_DRIFT, 0.06, 0.3)


class Pair(NamedTuple):
    """A cell's timed trials in the two runs, from the same stage."""

    earlier: Sequence[Trial]
    later: Sequence[Trial]


class Family(NamedTuple):
    """Cells that one cause may slow together. An empty part stands for any."""

    storage: str
    cache: str
    workload: str
    format: str
    loader: str


@dataclass(frozen=True)
class Shift:
    net: float  # the part of the change that drift cannot explain
    margin: float  # noise reaches this far

    @property
    def significant(self) -> bool:
        return abs(self.net) > self.margin


@dataclass(frozen=True)
class _Seen:
    cell: Cell
    timed_as: str  # defaults that the search chose as well have the tuned cell's rounds
    job: str
    change: float  # levelled, by the slope that the rounds show
    unlevelled: float  # what a slope of 1 would take out beyond that
    variance: float
    shared: float  # the part of that variance which no number of cells averages out
    doubt: float  # of that variance: the sum that gives Welch's degrees of freedom
    unseen: float


def _kind(cell: Cell) -> Hashable:
    return cell.storage, cell.workload, cell.access, cell.cache, cell.world_size


def _grouped(seen: Iterable[_Seen], key: Callable[[_Seen], Hashable]) -> list[list[_Seen]]:
    groups = defaultdict(list)
    for one in seen:
        groups[key(one)].append(one)
    return [*groups.values()]


def same_reference(pair: Pair) -> bool:
    """Another simplejpeg moves the reference itself, and early results have none."""
    trials = [*pair.earlier, *pair.later]
    decoders = {trial["versions"].get("simplejpeg") for trial in trials}
    return len(decoders) == 1 and all(trial["reference_per_s"] for trial in trials)


def _rounds(trials: Sequence[Trial], levelled: bool) -> Rounds:
    references = [trial["reference_per_s"] if levelled else 1.0 for trial in trials]
    return Rounds([trial["samples_per_s"] for trial in trials], references)


def _crowding(pairs: Iterable[Pair]) -> float:
    """A spread. Other programs may take their share from one cell, and nothing from the next."""
    runs = ([trial for own in side for trial in own] for side in zip(*pairs, strict=True))
    load = max(map(other_load, runs), default=0)
    return -math.log1p(-min(load, _MOST_LOAD)) / 2 if load > BUSY else 0.0


def _measured(pairs: Mapping[Cell, Pair], crowding: float) -> Iterable[_Seen]:
    """Of cells that do one kind of work."""
    levelled = all(map(same_reference, pairs.values()))
    rounds = {(c, n): _rounds(pair[n], levelled) for c, pair in pairs.items() for n in (0, 1)}
    found = estimates(rounds, 1.0)
    for cell, pair in pairs.items():
        before, after = found[cell, 0], found[cell, 1]
        timed = [fmean(map(math.log, rounds[cell, n].rates)) for n in (0, 1)]
        change, speed = after.mean - before.mean, after.reference - before.reference
        nature = _IN_MEMORY if cell.cache == WARM else _ON_A_DEVICE
        total = shared = nature.wobble**2 + (nature.unevenness * speed) ** 2 + crowding**2
        total += _OTHER_SETTINGS**2 * (pair.earlier[-1]["settings"] != pair.later[-1]["settings"])
        doubt = 0.0
        for own, trials in zip((before, after), pair, strict=True):
            total += max(own.variance, _ONE_ROUND**2 * (len(trials) == 1))
            doubt += own.variance**2 / (own.freedom or _MOST_FREEDOM)
        job = "final" if pair.later[0]["stage"] == "final" else cell.format
        unlevelled = speed - (timed[1] - timed[0] - change)
        unseen = nature.unseen if levelled else _WIDEST_DRIFT
        yield _Seen(
            cell, pair.later[0]["cell"], job, change, unlevelled, total, shared, doubt, unseen
        )


def _drift(witnesses: Iterable[_Seen]) -> tuple[float, float] | None:
    """Their mean change, and its variance."""
    if not (own := {one.timed_as: one for one in witnesses}.values()):
        return None
    weights = [1 / one.variance for one in own]
    return fmean([one.change for one in own], weights), 1 / sum(weights)


def _beside(one: _Seen, kind: Sequence[_Seen]) -> tuple[float, float] | None:
    """The other loaders of its job took turns with it, and so met the same machine."""
    return _drift(o for o in kind if o.job == one.job and o.cell.loader != one.cell.loader)


def _net(one: _Seen, kind: Sequence[_Seen]) -> tuple[float, float]:
    """And its variance. Other cells may excuse a change, but cannot make one out of nothing."""
    heard = [_beside(one, kind)]
    if one.cell.cache != WARM:  # a slower disk shows only in loaders that are fast enough to wait
        heard.append(
            _drift(o for o in kind if o.job != one.job and o.cell.loader == one.cell.loader)
        )
    drifts = [d for own in heard for d in ([own] if own else [(-math.inf, 0.0), (math.inf, 0.0)])]
    (least, of_least), (most, of_most) = min(drifts), max(drifts)
    low, high = sorted((0.0, one.unlevelled))
    if (loss := one.change - min(max(least, low - one.unseen), high)) < 0:
        return loss, one.variance + of_least
    return max(one.change - max(min(most, high + one.unseen), low), 0.0), one.variance + of_most


def _excess(kind: Sequence[_Seen]) -> float:
    """How much wider the cells scatter than their rounds let one expect.

    Taken within jobs and loaders, so that a whole format or loader may change without widening it.
    """
    scores = []
    for own in _grouped(kind, lambda one: one.cell.loader):
        apart = [(o.change - d[0], o.variance + d[1]) for o in own if (d := _beside(o, kind))]
        if len(apart) > 2:
            usual = median(change for change, _ in apart)
            scores += [abs(change - usual) / math.sqrt(total) for change, total in apart]
    return max(median(scores) / _MEDIAN_OF_NORMAL, 1) if len(scores) >= _LEAST_TO_CHECK else 1


def _families(seen: Iterable[_Seen]) -> dict[Family, list[_Seen]]:
    """Of several with the same cells, only the one with the most exact name."""
    members = defaultdict(list)
    for one in seen:
        cell = one.cell
        causes = (("", cell.loader), (cell.format, ""), ("", ""))
        for workload, cause in product((cell.workload, ""), causes):
            members[Family(cell.storage, cell.cache, workload, *cause)].append(one)
    vague_first = sorted(members, key=lambda family: -family.count(""))
    names = {tuple(members[family]): family for family in vague_first}
    return {
        family: [*own]
        for own, family in names.items()
        if len({one.timed_as for one in own}) >= _LEAST_FAMILY
    }


def _together(own: Sequence[_Seen], cells: Mapping[Cell, Shift], chance: float) -> Shift:
    """The scatter among the cells stands in for that of rounds, so one round each is enough."""
    nets = [*{one.timed_as: cells[one.cell].net for one in own}.values()]
    scatter = variance(nets) / len(nets)
    total = scatter + fmean(one.shared for one in own)
    return Shift(fmean(nets), _reach(total, scatter**2 / (len(nets) - 1), chance))


def _reach(total: float, doubt: float, chance: float) -> float:
    freedom = int(total**2 / max(doubt, total**2 / _MOST_FREEDOM))
    freedom -= (
        freedom % 20 * (freedom > 40)
    )  # each quantile is slow to find, and these hardly differ
    return student(1 - chance, freedom) * math.sqrt(total)


def shifts(pairs: Mapping[Cell, Pair]) -> tuple[dict[Cell, Shift], dict[Family, Shift]]:
    kinds: defaultdict[Hashable, dict[Cell, Pair]] = defaultdict(dict)
    for cell, pair in pairs.items():
        kinds[_kind(cell)][cell] = pair
    main = {cell: cell.workload != "raw" and min(map(len, own)) > 1 for cell, own in pairs.items()}
    seen, cells, sharing = [], {}, Counter(main.values())
    crowding = _crowding(pairs.values())
    for own in kinds.values():
        seen += (kind := [*_measured(own, crowding)])
        excess = _excess(kind)
        for one in kind:
            net, total = _net(one, kind)
            chance = _FALSE_ALARMS / sharing[main[one.cell]]
            cells[one.cell] = Shift(net, excess * _reach(total, one.doubt, chance))
    families = _families(seen)
    chance = _FALSE_ALARMS / max(len(families), 1)
    return cells, {family: _together(own, cells, chance) for family, own in families.items()}
