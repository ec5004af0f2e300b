"""Which cells are worth another round."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType

from feedrate.bench.cells import Cell
from feedrate.bench.trials import Trial
from feedrate.report.statistics.drift import counted, level
from feedrate.report.statistics.intervals import Estimate, Rounds, estimates, ratio_interval
from feedrate.report.statistics.ties import CLOSE, LEAST_GAIN, beats, places

_OUT_AT_ONCE = 1.5  # the lead that ends a cell's race after a single round
# Each look at the rounds so far is a chance to stop on luck. So a lead that ends a race early must
# be far surer than the one that is reported, which then keeps its error rate (Haybittle and Peto).
_EARLY = 0.9995
_VAGUE = 1.15  # an interval that reaches further to each side
_ROUNDS_IF_ODD = 8  # for a lead that reading cannot explain

Field = dict[str, Estimate]


def _fields(trials: Sequence[Trial]) -> Iterator[tuple[str, Field]]:
    """For each ranking its leader, and the estimates of its cells."""
    rankings = {trial["cell"]: Cell.from_columns(trial).ranking for trial in trials}
    fields: defaultdict[str, Field] = defaultdict(dict)
    for (cell, _), estimate in level(trials).items():
        fields[rankings[cell]][cell] = estimate
    for field in fields.values():
        yield max(field, key=lambda cell: field[cell].rate), field


def worth_a_round(trials: Sequence[Trial]) -> set[str]:
    """Those that may win, or on a source that exceeds memory, those whose rate is still vague."""
    found = _may_win([trial for trial in trials if trial["projected"] is None])
    for (cell, _), estimate in level([trial for trial in trials if trial["projected"]]).items():
        low, high = estimate.interval or (1, math.inf)
        if high / low > _VAGUE**2:
            found.add(cell)
    return found


def _may_win(trials: Sequence[Trial]) -> set[str]:
    """Each ranking's leader and the cells that it has not beaten, until they are known to tie."""
    found = set[str]()
    for leader, field in _fields(trials):
        best = field[leader]
        for cell, estimate in field.items():
            if estimate.rounds < 2:
                is_open = best.rate < _OUT_AT_ONCE * estimate.rate
            else:
                is_open = cell != leader and not (
                    beats(best, estimate) or _is_close(best, estimate)
                )
            if is_open:
                found |= {leader, cell}
    return found


def _is_close(leader: Estimate, other: Estimate) -> bool:
    """Within 5%, and surely not 10% behind."""
    _, most = ratio_interval(leader, other) or (0, math.inf)
    return leader.rate < CLOSE * other.rate and most < LEAST_GAIN


def undecided(
    trials: Sequence[Trial], reading: Mapping[str, float] = MappingProxyType({})
) -> set[str]:
    """The cells of a final that are neither beaten by their leader nor close to it, and it.

    `reading` has some cells' rates when they only read. Another format saves them at most that
    time, so a larger lead with the same loader is measured again.
    """
    found = set[str]()
    work = {trial["cell"]: (trial["loader"], trial["images"]) for trial in trials}
    for leader, field in _fields(trials):
        best = field.pop(leader)
        for cell, estimate in field.items():
            is_open = not (beats(best, estimate, _EARLY) or _is_close(best, estimate))
            if cell in reading and work[cell] == work[leader] and estimate.rounds < _ROUNDS_IF_ODD:
                is_open |= best.rate * (1 / estimate.rate - 1 / reading[cell]) > CLOSE
            if is_open:
                found |= {leader, cell}
        found |= _unplaced(leader, {leader: best} | field)
    return found


def _unplaced(leader: str, field: Field) -> set[str]:
    """A beaten cell stays in first place until it is also told from its faster neighbour."""
    place, cells = places(field), sorted(field, key=lambda cell: -field[cell].rate)
    for above, cell in pairwise(cells):
        if place[cell] == 1 and beats(field[leader], field[cell]):
            lead = field[leader].rate / field[above].rate
            return {above, cell} if lead < CLOSE else set()
    return set()


def gain_is_open(changed: Sequence[Trial], usual: Sequence[Trial]) -> bool:
    """Whether a change seems worth advising, but its interval does not show that yet."""
    rounds = {0: Rounds.of(counted(changed)), 1: Rounds.of(counted(usual))}
    after, before = estimates(rounds, usual[0]["reference_per_s"]).values()
    if len(changed) < 2:
        return after.rate >= CLOSE * before.rate
    return after.rate >= LEAST_GAIN * before.rate and not beats(after, before)
