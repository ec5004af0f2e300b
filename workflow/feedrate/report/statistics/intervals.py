"""Rates and their confidence intervals. Rates vary by factors, so all is done on logarithms."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.special import stdtrit

_ASSUMED_VARIANCE = 0.05**2  # with no spread to judge by, it makes cells within 20% tie
_POOLED_ROUNDS = 8  # rounds' worth of the spread that all cells show, added to each cell's own
_RIDGE = 0.01  # holds the slope at 0 until the reference has varied enough to show one

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Rounds:
    """One cell's trials in one job, and the reference trial's rate around each."""

    rates: Sequence[float]
    references: Sequence[float]
    job: str = ""

    @classmethod
    def of(cls, trials: Sequence[Mapping[str, Any]], job: str = "") -> "Rounds":
        rates = [trial["samples_per_s"] for trial in trials]
        return cls(rates, [trial["reference_per_s"] for trial in trials], job)


@dataclass(frozen=True)
class Estimate:
    rate: float  # the median of the levelled rounds
    mean: float  # of their logarithms
    variance: float  # of that mean
    freedom: int  # degrees of freedom; 0 if there is no spread to judge by
    reference: float  # the mean logarithm of the machine's speed in these rounds
    job: str
    rounds: int

    @property
    def interval(self) -> tuple[float, float] | None:
        """95% for the typical rate, and wide enough to hold the median."""
        if not self.freedom:
            return None
        half = t_quantile(0.975, self.freedom) * math.sqrt(self.variance)
        low, high = math.exp(self.mean - half), math.exp(self.mean + half)
        return min(low, self.rate), max(high, self.rate)


def t_quantile(probability: float, freedom: float) -> float:
    return float(stdtrit(freedom, probability))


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
    if slope > 0:
        freedom -= 1
    pooled = float(np.sum((ys - slope * xs) ** 2)) / freedom if freedom else _ASSUMED_VARIANCE
    found = {}
    for key, (y, x) in logs.items():
        levelled, own_freedom = y - slope * x, len(y) - 1
        variance = (_POOLED_ROUNDS * pooled + len(y) * float(levelled.var())) / (
            _POOLED_ROUNDS + own_freedom
        )
        found[key] = Estimate(
            rate=float(np.median(np.exp(levelled))),
            mean=float(levelled.mean()),
            variance=variance / len(y),
            freedom=min(freedom, _POOLED_ROUNDS + own_freedom),
            reference=float(x.mean()),
            job=cells[key].job,
            rounds=len(y),
        )
    return found


def drift_between(one: Estimate, other: Estimate) -> float:
    """How far the machine's speed differed. Cells that took turns have met the same."""
    took_turns = one.job == other.job and min(one.rounds, other.rounds) > 1
    return 0.0 if took_turns else abs(one.reference - other.reference)


def ratio_interval(one: Estimate, other: Estimate) -> tuple[float, float] | None:
    """95% for one's rate over the other's, and wide enough to hold the ratio of the medians."""
    if not (freedom := min(one.freedom, other.freedom)):
        return None
    half = t_quantile(0.975, freedom) * math.sqrt(one.variance + other.variance)
    half += drift_between(one, other)
    low, high = (math.exp(one.mean - other.mean + side * half) for side in (-1, 1))
    return min(low, one.rate / other.rate), max(high, one.rate / other.rate)
