"""`recommendation.json`: the answer, from the ranking that is nearest to training."""

import math
from itertools import chain
from typing import Any

from feedrate.bench.cells import UNKNOWN, CopyKey, copy_key
from feedrate.formats import EXISTING
from feedrate.loaders import OURS
from feedrate.report.statistics import CLOSE
from feedrate.report.summary import Summary, is_baseline

_KEYS = (
    "cell format variant loader storage settings workload batch_size cache samples_per_s ci_low "
    "ci_high speedup_vs_files indicative shuffle_quality world_size stage_s"
).split()
_LEADERS = 3
_LARGE_LEAD = 1.2


def deciding(summary: Summary) -> Summary:
    """The cells that decide, on every storage, best first.

    The final decides. And a cell whose cache state is unknown may have done less work.
    """
    rows = [row for row in summary if row["decides"]]
    return sorted(
        rows, key=lambda r: (r["cache"] == UNKNOWN, not r["finalist"], -r["samples_per_s"])
    )


def _ties(leader: dict[str, Any], row: dict[str, Any]) -> bool:
    if row["finalist"] != leader["finalist"]:  # the final has settled it
        return False
    if row["ranking"] == leader["ranking"]:
        if leader["ties_with_fastest"]:
            return row["ties_with_fastest"]
        return row["place"] <= leader["place"]
    # On another storage, the same work.
    alike = row["ranking"].partition(".")[2] == leader["ranking"].partition(".")[2]
    close = CLOSE if leader["ci_low"] else _LARGE_LEAD
    near = leader["samples_per_s"] < close * row["samples_per_s"]
    overlaps = (row["ci_high"] or 0) > (leader["ci_low"] or math.inf)
    return alike and (near or overlaps)


def pick(rows: Summary) -> tuple[dict[str, Any], Summary]:
    """The fastest, unless the user's shards or loose files tie with it. And the other ties."""
    leader, tied = rows[0], [row for row in rows if _ties(rows[0], row)]
    # Noisy rounds tie with anything, which is no reason to give up a large lead.
    least = leader["samples_per_s"] / _LARGE_LEAD
    near = [r for r in tied if r["samples_per_s"] > least]
    stands = (row for row in near if row["format"] == EXISTING)
    # Where the source is shards, loose files are one more copy.
    loose = () if any(row["format"] == EXISTING for row in rows) else filter(is_baseline, near)
    choice = next(chain(stands, loose), leader)
    return choice, [row for row in tied if row is not choice]


def finalists(summary: Summary) -> Summary:
    chosen = [row for rows in by_storage(summary).values() for row in _finalists(rows)]
    return chosen if len(chosen) > 1 else []


def by_storage(summary: Summary) -> dict[str, Summary]:
    found: dict[str, Summary] = {}
    for row in deciding(summary):
        found.setdefault(row["storage"], []).append(row)
    return found


def _finalists(rows: Summary) -> Summary:
    """The leaders; the best of each format; and without our loader, the best and the baseline.

    A format whose job met a slow spell of the machine gets its second chance here.
    """
    others = [row for row in rows if row["loader"] != OURS]
    best = {row["format"]: row for row in reversed(rows)}
    baselines = [[*filter(is_baseline, some)][:1] for some in (rows, others)]
    wanted = [*rows[:_LEADERS], *best.values(), *others[:1], *baselines[0], *baselines[1]]
    return [*{row["cell"]: row for row in wanted}.values()]


def recommend(summary: Summary, paths: dict[CopyKey, str]) -> dict[str, Any]:
    def answer(rows: Summary) -> dict[str, Any]:
        choice, ties = pick(rows)
        found = {"path": paths[copy_key(choice)], "ties": [row["cell"] for row in ties]}
        return {key: choice[key] for key in _KEYS} | found

    rows = deciding(summary)
    others = [row for row in rows if row["loader"] != OURS]
    nothing: dict[str, Any] = dict.fromkeys([*_KEYS, "path"]) | {"ties": []}
    return (answer(rows) if rows else nothing) | {
        "without_feedrate": answer(others) if others else None
    }
