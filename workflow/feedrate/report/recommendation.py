"""`recommendation.json`: the answer, from the ranking that is nearest to training."""

import math
from typing import Any

from feedrate.formats import BASELINE
from feedrate.loaders import OURS
from feedrate.report.statistics import CLOSE, CLOSE_IN_ONE_ROUND
from feedrate.report.summary import Summary

WORKLOAD_ORDER = ("train", "eval", "raw")
_KEYS = (
    "cell format loader storage settings workload batch_size cache samples_per_s ci_low ci_high "
    "speedup_vs_files indicative"
).split()
_LEADERS = 3


def deciding(summary: Summary) -> Summary:
    """The cells that passed in the deciding workload, on every storage, best first.

    The final decides. And a cell whose cache state is unknown may have done other work.
    """
    passed = [row for row in summary if row["status"] == "ok"]
    for workload in WORKLOAD_ORDER:
        if rows := [row for row in passed if row["workload"] == workload]:
            return sorted(
                rows, key=lambda r: (r["cache"] != "warm", not r["finalist"], -r["samples_per_s"])
            )
    return []


def _ties(leader: dict[str, Any], row: dict[str, Any]) -> bool:
    if row["ranking"] == leader["ranking"]:
        return row["place"] <= leader["place"]
    # On another storage, the same work.
    alike = all(row[key] == leader[key] for key in ("cache", "finalist"))
    close = CLOSE if leader["ci_low"] else CLOSE_IN_ONE_ROUND
    near = leader["samples_per_s"] < close * row["samples_per_s"]
    return alike and (near or (row["ci_high"] or 0) > (leader["ci_low"] or math.inf))


def _pick(rows: Summary) -> tuple[dict[str, Any], Summary]:
    """The fastest, unless loose files tie with it: they need no conversion. And the other ties."""
    leader, tied = rows[0], [row for row in rows if _ties(rows[0], row)]
    # Noisy rounds tie with anything, which is no reason to give up a large lead.
    least = leader["samples_per_s"] / CLOSE_IN_ONE_ROUND
    near = (r for r in tied if r["finalist"] == leader["finalist"] and r["samples_per_s"] > least)
    choice = next((row for row in near if row["format"] == BASELINE), leader)
    return choice, [row for row in tied if row is not choice]


def finalists(summary: Summary) -> Summary:
    """The leaders; the best of each format; and without our loader, the best and the baseline.

    A format whose job met a slow spell of the machine gets its second chance here.
    """
    rows = deciding(summary)
    others = [row for row in rows if row["loader"] != OURS]
    best = {row["format"]: row for row in reversed(rows)}
    baseline = [row for row in others if row["format"] == BASELINE]
    wanted = [*rows[:_LEADERS], *best.values(), *others[:1], *baseline[:1]]
    chosen = {row["cell"]: row for row in wanted}
    return list(chosen.values()) if len(chosen) > 1 else []


def recommend(summary: Summary, paths: dict[tuple[str, str], str]) -> dict[str, Any]:
    def answer(rows: Summary) -> dict[str, Any]:
        choice, ties = _pick(rows)
        path = paths[choice["storage"], choice["format"]]
        return {key: choice[key] for key in _KEYS} | {
            "path": path,
            "ties": [r["cell"] for r in ties],
        }

    rows = deciding(summary)
    others = [row for row in rows if row["loader"] != OURS]
    nothing: dict[str, Any] = dict.fromkeys([*_KEYS, "path"]) | {"ties": []}
    return (answer(rows) if rows else nothing) | {
        "without_feedrate": answer(others) if others else None
    }
