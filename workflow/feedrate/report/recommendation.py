"""`recommendation.json`: the answer, from the ranking that is nearest to training."""

from typing import Any

from feedrate.formats import BASELINE
from feedrate.loaders import OURS
from feedrate.report.summary import Summary

WORKLOAD_ORDER = ("train", "eval", "raw")
_KEYS = (
    "cell format loader storage settings workload batch_size cache samples_per_s ci_low ci_high "
    "speedup_vs_files indicative"
).split()
_LEADERS = 3


def deciding(summary: Summary) -> Summary:
    """The cells that passed in the deciding workload, on every storage, fastest first."""
    passed = [row for row in summary if row["status"] == "ok"]
    for workload in WORKLOAD_ORDER:
        if rows := [row for row in passed if row["workload"] == workload]:
            return sorted(rows, key=lambda row: -row["samples_per_s"])
    return []


def _pick(rows: Summary) -> tuple[dict[str, Any], Summary]:
    """The fastest, unless loose files tie with it: they need no conversion. And the other ties."""
    tied = [r for r in rows if (r["ranking"], r["place"]) == (rows[0]["ranking"], rows[0]["place"])]
    choice = next((row for row in tied if row["format"] == BASELINE), tied[0])
    return choice, [row for row in tied if row is not choice]


def finalists(summary: Summary) -> Summary:
    """The leaders, the best without our loader, and the best of loose files."""
    rows = deciding(summary)
    others = [row for row in rows if row["loader"] != OURS]
    baseline = [row for row in rows if row["format"] == BASELINE]
    chosen = {row["cell"]: row for row in rows[:_LEADERS] + others[:1] + baseline[:1]}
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
