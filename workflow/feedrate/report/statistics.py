"""Intervals and ties. Rates vary by factors, so the sums are done on their logarithms."""

import math
from collections.abc import Sequence
from statistics import fmean, median, variance

CLOSE = 1.05  # a lead under this is not worth a change of format
# One trial has no spread to judge by. On a shared host, repeats often differ by this much.
CLOSE_IN_ONE_ROUND = 1.2

# Student's t for a two-sided 95% interval, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T |= {10: 2.228, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042}

Rates = Sequence[float]


def _t(freedom: float) -> float:
    return _T[max((known for known in _T if known <= freedom + 1e-9), default=1)]


def _mean_and_its_variance(rates: Rates) -> tuple[float, float]:
    logs = [math.log(rate) for rate in rates]
    return fmean(logs), variance(logs) / len(logs)


def interval(rates: Rates) -> tuple[float, float] | None:
    """95% for the typical rate, and wide enough to hold the median. One trial gives none."""
    if len(rates) < 2:
        return None
    mean, spread = _mean_and_its_variance(rates)
    half, middle = _t(len(rates) - 1) * math.sqrt(spread), median(rates)
    return min(math.exp(mean - half), middle), max(math.exp(mean + half), middle)


def tie(faster: Rates, slower: Rates) -> bool:
    """Within 5%, or not told apart by Welch's test."""
    if min(len(faster), len(slower)) < 2:
        return median(faster) < CLOSE_IN_ONE_ROUND * median(slower)
    if median(faster) < CLOSE * median(slower):
        return True
    (high, one), (low, other) = _mean_and_its_variance(faster), _mean_and_its_variance(slower)
    if one + other == 0:
        return False
    freedom = (one + other) ** 2 / (one**2 / (len(faster) - 1) + other**2 / (len(slower) - 1))
    return high - low <= _t(freedom) * math.sqrt(one + other)


def places(rates: dict[str, Rates]) -> dict[str, int]:
    """Cells that tie with the fastest unplaced cell share its place.

    A place ends at the first cell that the leader beats, so that a slow but noisy cell is never
    placed above a faster one.
    """
    found: dict[str, int] = {}
    leader = None
    for cell in sorted(rates, key=lambda cell: -median(rates[cell])):
        if leader is None or not tie(rates[leader], rates[cell]):
            leader = cell
        found[cell] = found.get(leader, len(found) + 1)
    return found
