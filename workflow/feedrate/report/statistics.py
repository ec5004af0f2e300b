"""Rates, intervals, ties and places. Rates vary by factors, so the sums are done on logarithms."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

CLOSE = 1.05  # a lead under this is not worth a change of format
_SURE, _LIKELY = 0.995, 0.95  # one-sided. A ranking makes many comparisons, so a lead needs 99%.
# With one round there is no spread to judge by. This one makes cells within 20% tie.
_ASSUMED_VARIANCE, _ASSUMED_FREEDOM = 0.05**2, 1000
_WIDEST = 1.6  # neighbours extend a place no further than this factor
_BORROWED = 8  # rounds' worth of the spread that all cells show, added to each cell's own
_RIDGE = 0.01  # holds the slope at 0 until the reference has varied enough to show one

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Rounds:
    """One cell's trials in one job, and the reference trial's rate around each."""

    rates: Sequence[float]
    references: Sequence[float]
    job: str = ""


@dataclass(frozen=True)
class Estimate:
    rate: float  # the median of the levelled rounds
    mean: float  # of their logarithms
    variance: float  # of that mean
    freedom: int  # 0 if there is no spread to judge by
    reference: float  # the mean logarithm of the machine's speed in these rounds
    job: str

    @property
    def interval(self) -> tuple[float, float] | None:
        """95% for the typical rate, and wide enough to hold the median."""
        if not self.freedom:
            return None
        half = student(0.975, self.freedom) * math.sqrt(self.variance)
        return min(math.exp(self.mean - half), self.rate), max(
            math.exp(self.mean + half), self.rate
        )


@cache
def student(probability: float, freedom: int) -> float:
    """A quantile of Student's t. With t = sqrt(n) tan(a), the density of a is cos(a) ** (n - 1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum([0, *np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)])
    return math.sqrt(freedom) * math.tan(np.interp(2 * probability - 1, mass / mass[-1], edges))


def estimates(cells: Mapping[Key, Rounds], usual: float) -> dict[Key, Estimate]:
    """For cells that do one kind of work, levelled to a machine whose reference gives `usual`.

    How far a rate follows the reference is fitted from the differences between each cell's own
    rounds, so no difference between cells enters it. Work that waits for a disk does not follow.
    """
    logs = {
        key: (np.log(rounds.rates), np.log(np.divide(rounds.references, usual)))
        for key, rounds in cells.items()
    }
    ys, xs = (np.concatenate([pair[n] - pair[n].mean() for pair in logs.values()]) for n in (0, 1))
    freedom = len(ys) - len(logs)
    slope = float(np.clip(xs @ ys / (xs @ xs + _RIDGE), 0, 1)) if freedom > 2 else 0.0
    freedom -= slope > 0
    pooled = float(np.sum((ys - slope * xs) ** 2)) / freedom if freedom else _ASSUMED_VARIANCE
    found = {}
    for key, (y, x) in logs.items():
        level, own = y - slope * x, len(y) - 1
        variance = (_BORROWED * pooled + len(y) * float(level.var())) / (_BORROWED + own)
        found[key] = Estimate(
            rate=float(np.median(np.exp(level))),
            mean=float(level.mean()),
            variance=variance / len(y),
            freedom=min(freedom, _BORROWED + own),
            reference=float(x.mean()),
            job=cells[key].job,
        )
    return found


def _ahead(one: Estimate, other: Estimate, confidence: float, drift: float = 0.0) -> bool:
    freedom = min(one.freedom, other.freedom) or _ASSUMED_FREEDOM
    noise = student(confidence, freedom) * math.sqrt(one.variance + other.variance)
    return one.rate >= CLOSE * other.rate and one.mean - other.mean > noise + drift


def _drift(one: Estimate, other: Estimate) -> float:
    return 0.0 if one.job == other.job else abs(one.reference - other.reference)


def beats(one: Estimate, other: Estimate) -> bool:
    """By 5% or more, beyond the noise, and across jobs also beyond the machine's drift."""
    return _ahead(one, other, _SURE, _drift(one, other))


def ratio(one: Estimate, other: Estimate) -> tuple[float, float] | None:
    """95% for one's rate over the other's, and wide enough to hold the ratio of the medians."""
    if not (freedom := min(one.freedom, other.freedom)):
        return None
    half = student(0.975, freedom) * math.sqrt(one.variance + other.variance) + _drift(one, other)
    low, high = (math.exp(one.mean - other.mean + side * half) for side in (-1, 1))
    return min(low, one.rate / other.rate), max(high, one.rate / other.rate)


def places(cells: Mapping[Key, Estimate]) -> dict[Key, int]:
    """Cells that tie with the fastest unplaced cell share its place.

    So do those between them. And a place does not end between near neighbours: which of the two
    came first would be chance, and the next run would put them the other way round. Only a place
    that would grow too wide for that is cut, at its widest gap.
    """
    keys = sorted(cells, key=lambda key: -cells[key].rate)
    ordered = [cells[key] for key in keys]
    found: dict[Key, int] = {}
    while (first := len(found)) < len(keys):
        leader = ordered[first]
        last = tied = max(n for n in range(first, len(keys)) if not beats(leader, ordered[n]))
        while last + 1 < len(keys) and not _ahead(ordered[last], ordered[last + 1], _LIKELY):
            if leader.rate > _WIDEST * ordered[last + 1].rate:
                ends = range(tied, last + 1)
                last = max(ends, key=lambda n: ordered[n].rate / ordered[n + 1].rate)
                break
            last += 1
        found |= dict.fromkeys(keys[first : last + 1], first + 1)
    return found
