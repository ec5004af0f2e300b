"""Whether a cell's rate changed between two runs by more than drift and noise explain.

All is in logarithms. docs/compare.md gives the reasoning, and the rates of error in simulations.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist, fmean, median, variance
from typing import NamedTuple

from feedrate.bench.cells import WARM, Cell
from feedrate.bench.timing.usage import BUSY
from feedrate.bench.trials import Trial, other_load
from feedrate.report.statistics.drift import job_of
from feedrate.report.statistics.intervals import Rounds, estimates, t_quantile

_ALPHA = 0.01  # one-sided. The main cells share this much, as do the others, and families.
_ONE_ROUND = 0.15  # its spread, wide enough for an outlier that no second round would expose
_OTHER_SETTINGS = 0.05  # the search is short, and ends elsewhere from run to run
_WIDEST_DRIFT = math.log(1.4)
_MOST_LOAD = 0.9
_MOST_FREEDOM = 120
_LEAST_FOR_SCATTER = 12  # cells from which their scatter can be told
_LEAST_FAMILY = 4
_MEDIAN_OF_NORMAL = NormalDist().inv_cdf(0.75)  # of its absolute value


class _NoiseModel(NamedTuple):
    hidden_drift: float  # the most that a rate drifts while the reference stands still
    run_spread: float  # of a cell between runs, beyond that of its rounds
    slope_spread: float  # among cells, in how far they follow the reference


_WARM = _NoiseModel(hidden_drift=math.log(1.1), run_spread=0.03, slope_spread=0.1)
_COLD = _NoiseModel(hidden_drift=_WIDEST_DRIFT, run_spread=0.06, slope_spread=0.3)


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
    margin: float  # the largest change that noise explains

    @property
    def significant(self) -> bool:
        return abs(self.net) > self.margin


@dataclass(frozen=True)
class _Delta:
    cell: Cell
    timed_as: str  # defaults that the search chose as well have the tuned cell's rounds
    job: str
    change: float  # levelled, by the slope that the rounds show
    unlevelled: float  # what a slope of 1 would take out beyond that
    variance: float
    shared: float  # the part of that variance which no number of cells averages out
    welch: float  # the denominator of Welch's degrees of freedom for that variance
    hidden_drift: float


def _work(cell: Cell) -> Hashable:
    return cell.storage, cell.workload, cell.access, cell.cache, cell.world_size


def same_reference(pair: Pair) -> bool:
    """Another simplejpeg changes the speed of the reference trial itself."""
    return len({trial["versions"].get("simplejpeg") for run in pair for trial in run}) == 1


def _rounds(trials: Sequence[Trial], levelled: bool) -> Rounds:
    references = [trial["reference_per_s"] if levelled else 1.0 for trial in trials]
    return Rounds([trial["samples_per_s"] for trial in trials], references)


def _load_spread(pairs: Iterable[Pair]) -> float:
    """The spread that other programs add, as they may slow one cell and not the next."""
    runs = ([trial for group in side for trial in group] for side in zip(*pairs, strict=True))
    load = max(map(other_load, runs), default=0)
    return -math.log1p(-min(load, _MOST_LOAD)) / 2 if load > BUSY else 0.0


def _deltas(pairs: Mapping[Cell, Pair], load_spread: float) -> Iterable[_Delta]:
    """The change of each of these cells, which do the same work."""
    levelled = all(map(same_reference, pairs.values()))
    rounds = {(c, n): _rounds(pair[n], levelled) for c, pair in pairs.items() for n in (0, 1)}
    found = estimates(rounds, 1.0)
    for cell, pair in pairs.items():
        before, after = found[cell, 0], found[cell, 1]
        timed = [fmean(map(math.log, rounds[cell, n].rates)) for n in (0, 1)]
        change, speed = after.mean - before.mean, after.reference - before.reference
        noise = _WARM if cell.cache == WARM else _COLD
        total = shared = noise.run_spread**2 + (noise.slope_spread * speed) ** 2 + load_spread**2
        if pair.earlier[-1]["settings"] != pair.later[-1]["settings"]:
            total += _OTHER_SETTINGS**2
        welch = 0.0
        for estimate, trials in zip((before, after), pair, strict=True):
            total += estimate.variance if len(trials) > 1 else max(estimate.variance, _ONE_ROUND**2)
            welch += estimate.variance**2 / (estimate.freedom or _MOST_FREEDOM)
        yield _Delta(
            cell=cell,
            timed_as=pair.later[0]["cell"],
            job=f"{job_of(pair.earlier[0])} {job_of(pair.later[0])}",
            change=change,
            unlevelled=speed - (timed[1] - timed[0] - change),
            variance=total,
            shared=shared,
            welch=welch,
            hidden_drift=noise.hidden_drift if levelled else _WIDEST_DRIFT,
        )


def _mean_change(others: Iterable[_Delta]) -> tuple[float, float] | None:
    """Their mean change, and its variance."""
    if not (group := {delta.timed_as: delta for delta in others}.values()):
        return None
    weights = [1 / delta.variance for delta in group]
    return fmean([delta.change for delta in group], weights), 1 / sum(weights)


def _job_drift(delta: _Delta, same_work: Sequence[_Delta]) -> tuple[float, float] | None:
    """The drift of the other loaders of its job, which took turns with it."""
    same_job = (other for other in same_work if other.job == delta.job)
    return _mean_change(other for other in same_job if other.cell.loader != delta.cell.loader)


def _net(delta: _Delta, same_work: Sequence[_Delta]) -> tuple[float, float]:
    """The change beyond drift, and its variance. Other cells can only make it smaller."""
    measured = [_job_drift(delta, same_work)]
    if delta.cell.cache != WARM:  # a slower disk shows only in loaders that are fast enough to wait
        same_loader = (other for other in same_work if other.cell.loader == delta.cell.loader)
        measured.append(_mean_change(o for o in same_loader if o.cell.format != delta.cell.format))
    unbounded = [(-math.inf, 0.0), (math.inf, 0.0)]
    drifts = [drift for known in measured for drift in ([known] if known else unbounded)]
    (least, of_least), (most, of_most) = min(drifts), max(drifts)
    low, high = sorted((0.0, delta.unlevelled))
    if (loss := delta.change - min(max(least, low - delta.hidden_drift), high)) < 0:
        return loss, delta.variance + of_least
    gain = delta.change - max(min(most, high + delta.hidden_drift), low)
    return max(gain, 0.0), delta.variance + of_most


def _overdispersion(same_work: Sequence[_Delta]) -> float:
    """How much wider the cells scatter than their rounds let one expect.

    Taken within jobs and loaders, so that a whole format or loader may change without widening it.
    """
    scores = []
    for loader in {delta.cell.loader for delta in same_work}:
        group = (delta for delta in same_work if delta.cell.loader == loader)
        apart = [
            (o.change - d[0], o.variance + d[1]) for o in group if (d := _job_drift(o, same_work))
        ]
        if len(apart) > 2:
            usual = median(change for change, _ in apart)
            scores += [abs(change - usual) / math.sqrt(total) for change, total in apart]
    return max(median(scores) / _MEDIAN_OF_NORMAL, 1) if len(scores) >= _LEAST_FOR_SCATTER else 1


def _families(deltas: Iterable[_Delta]) -> dict[Family, list[_Delta]]:
    """Of several with the same cells, only the one with the most exact name."""
    members = defaultdict(list)
    for delta in deltas:
        cell = delta.cell
        causes = (("", cell.loader), (cell.format, ""), ("", ""))
        for workload, cause in product((cell.workload, ""), causes):
            members[Family(cell.storage, cell.cache, workload, *cause)].append(delta)
    vague_first = sorted(members, key=lambda family: -family.count(""))
    names = {tuple(members[family]): family for family in vague_first}
    return {
        family: [*group]
        for group, family in names.items()
        if len({delta.timed_as for delta in group}) >= _LEAST_FAMILY
    }


def _family_shift(group: Sequence[_Delta], cells: Mapping[Cell, Shift], alpha: float) -> Shift:
    """The scatter among the cells stands in for that of rounds, so one round each is enough."""
    nets = [*{delta.timed_as: cells[delta.cell].net for delta in group}.values()]
    scatter = variance(nets) / len(nets)
    total = scatter + fmean(delta.shared for delta in group)
    return Shift(fmean(nets), _margin(total, scatter**2 / (len(nets) - 1), alpha))


def _margin(total: float, welch: float, alpha: float) -> float:
    freedom = int(total**2 / max(welch, total**2 / _MOST_FREEDOM))
    return t_quantile(1 - alpha, freedom) * math.sqrt(total)


def shifts(pairs: Mapping[Cell, Pair]) -> tuple[dict[Cell, Shift], dict[Family, Shift]]:
    by_work: defaultdict[Hashable, dict[Cell, Pair]] = defaultdict(dict)
    for cell, pair in pairs.items():
        by_work[_work(cell)][cell] = pair
    main = {
        cell: cell.workload != "raw" and min(map(len, group)) > 1 for cell, group in pairs.items()
    }
    deltas, cells, sharing = [], {}, Counter(main.values())
    load_spread = _load_spread(pairs.values())
    for group in by_work.values():
        deltas += (same_work := [*_deltas(group, load_spread)])
        widening = _overdispersion(same_work)
        for delta in same_work:
            net, total = _net(delta, same_work)
            alpha = _ALPHA / sharing[main[delta.cell]]
            cells[delta.cell] = Shift(net, widening * _margin(total, delta.welch, alpha))
    families = _families(deltas)
    alpha = _ALPHA / max(len(families), 1)
    return cells, {family: _family_shift(group, cells, alpha) for family, group in families.items()}
