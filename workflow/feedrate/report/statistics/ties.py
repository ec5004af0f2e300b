"""Decides which cells tie, and from that their places in a ranking."""

import math
from collections.abc import Mapping
from typing import Any

from feedrate.report.statistics.intervals import Estimate, Key, drift_between, t_quantile

CLOSE = 1.05  # a lead under this is not worth a change of format
LEAST_GAIN = 1.1  # of a change that is worth advising, and of a lead that a final must find
LARGE_LEAD = 1.2  # one that counts even after a single round, or noisy ones
_SURE, _LIKELY = 0.995, 0.95  # one-sided. A ranking makes many comparisons, so a lead needs 99%.
BEYOND_LOAD = 2.0  # a lead that counts although other programs disturbed its rounds
_ASSUMED_FREEDOM = 1000  # after one round, whose variance is assumed
_WIDEST = 1.6  # no place spans a larger factor


def beats(one: Estimate, other: Estimate, confidence: float = _SURE) -> bool:
    """By 5% or more, beyond the noise and the machine's drift. Cells tie if neither beats."""
    return _ahead(one, other, confidence, drift_between(one, other))


def _ahead(one: Estimate, other: Estimate, confidence: float, drift: float = 0.0) -> bool:
    freedom = min(one.freedom, other.freedom) or _ASSUMED_FREEDOM
    noise = t_quantile(confidence, freedom) * math.sqrt(one.variance + other.variance)
    return one.rate >= CLOSE * other.rate and one.mean - other.mean > noise + drift


def places(cells: Mapping[Key, Estimate]) -> dict[Key, int]:
    """Cells that tie with the fastest unplaced cell share its place.

    So do those between them. And a place does not end between near neighbours: which of the two
    came first would be chance, and the next run would put them the other way round. Only a place
    that would grow too wide is cut, at its widest gap. Nor can noise put a far slower cell in it.
    """
    keys = sorted(cells, key=lambda key: -cells[key].rate)
    ordered = [cells[key] for key in keys]
    found: dict[Key, int] = {}
    while (first := len(found)) < len(keys):
        leader = ordered[first]
        near = (n for n in range(first, len(keys)) if leader.rate <= _WIDEST * ordered[n].rate)
        last = tied = max(n for n in near if not beats(leader, ordered[n]))
        while last + 1 < len(keys) and not _ahead(ordered[last], ordered[last + 1], _LIKELY):
            if leader.rate > _WIDEST * ordered[last + 1].rate:
                ends = range(tied, last + 1)
                last = max(ends, key=lambda n: ordered[n].rate / ordered[n + 1].rate)
                break
            last += 1
        found |= dict.fromkeys(keys[first : last + 1], first + 1)
    return found


def ties_with(leader: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    """For two rows of the summary, which may be on different storages."""
    if row["finalist"] != leader["finalist"]:  # the final has decided between them
        return False
    if row["ranking"] == leader["ranking"]:
        if leader["ties_with_fastest"]:
            return row["ties_with_fastest"]
        return row["place"] <= leader["place"]
    same_work = row["ranking"].partition(".")[2] == leader["ranking"].partition(".")[2]
    least_lead = CLOSE if leader["ci_low"] else LARGE_LEAD
    near = leader["samples_per_s"] < least_lead * row["samples_per_s"]
    overlaps = (row["ci_high"] or 0) > (leader["ci_low"] or math.inf)
    return same_work and (near or overlaps)


def is_sure_lead(leader: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    """For two rows of the summary: whether the lead is one to advise a change on."""
    if not (leader["ci_low"] and row["ci_low"]) or ties_with(leader, row):
        return False
    if leader["disturbed"] or row["disturbed"]:
        return leader["ci_low"] > BEYOND_LOAD * row["ci_high"]
    lead = leader["samples_per_s"] / row["samples_per_s"]
    noise = math.hypot(*(math.log(own["ci_high"] / own["ci_low"]) / 2 for own in (leader, row)))
    # The best of several formats that lead by a trifle passes 5% by chance.
    return lead / math.exp(noise) > (1 if lead >= LEAST_GAIN else CLOSE)
