"""`recommendation.json`: the answer, from the ranking that is nearest to training."""

import math
from typing import Any

from feedrate.bench.cells import UNKNOWN, CopyKey, copy_key
from feedrate.formats import EXISTING
from feedrate.loaders import OURS
from feedrate.report.findings import BAR
from feedrate.report.statistics import CLOSE
from feedrate.report.summary import Summary, is_baseline

_KEYS = (
    "cell format variant loader storage settings workload batch_size cache samples_per_s ci_low "
    "ci_high speedup_vs_files indicative shuffle_quality world_size stage_s "
    "speedup_ci_low speedup_ci_high bottleneck utilisation device"
).split()
_LEADERS = 3
_LARGE_LEAD = 1.2
_HEADROOM = 1.25  # over the target, which stands in for a paced consumer that has not run
_LESS_CPU, _LESS_DISK = 1.1, 1.05  # a smaller difference does not settle a tie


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


def baselines(rows: Summary) -> Summary:
    """What a conversion must beat. Where the source is shards, loose files are one more copy."""
    return [row for row in rows if row["format"] == EXISTING] or [*filter(is_baseline, rows)]


def unconverted(rows: Summary) -> Summary:
    return [row for row in baselines(rows) if not row["converted"]]


def has_headroom(row: dict[str, Any], target: float) -> bool:
    return row["samples_per_s"] >= _HEADROOM * target


def feeds(row: dict[str, Any], target: float) -> bool:
    """A short paced trial can live on the loader's queue, so the steady rate must do as well."""
    if row["utilisation"] is None:
        return has_headroom(row, target)
    return row["utilisation"] >= BAR and row["samples_per_s"] >= BAR * target


def _cheapest(rows: Summary) -> dict[str, Any]:
    for key, margin in (("cpu_ms_per_sample", _LESS_CPU), ("disk_bytes", _LESS_DISK)):
        least = min(row[key] or 0 for row in rows)
        rows = [row for row in rows if (row[key] or 0) <= margin * least]
    return rows[0]


def _sufficient(rows: Summary, target: float) -> Summary:
    """Those that need no conversion, and keep a model as busy as any other does."""
    if rows[0]["workload"] == "raw":  # which says nothing of training
        return []
    best, stand = max(row["utilisation"] or 0 for row in rows), unconverted(rows)
    paced = [row for row in stand if row["utilisation"] is not None]
    fast = (r for r in paced or stand if feeds(r, target) or has_headroom(r, target))
    return [row for row in fast if CLOSE * (row["utilisation"] or 1) >= best]


def pick(rows: Summary, target: float | None = None) -> tuple[dict[str, Any], Summary]:
    """The fastest; among ties, no conversion, then less CPU, then less disk. And the other ties.

    With a target, data that meets it as it stands wins, however fast the others are.
    """
    leader, tied = rows[0], [row for row in rows if _ties(rows[0], row)]
    # Noisy rounds tie with anything, which is no reason to give up a large lead.
    near = [r for r in tied if r["samples_per_s"] > leader["samples_per_s"] / _LARGE_LEAD]
    as_it_is = {row["cell"] for row in unconverted(rows)}
    choice = _cheapest([row for row in near if row["cell"] in as_it_is] or near or [leader])
    enough = _sufficient(rows, target) if target else []
    if enough and choice not in enough:
        choice = enough[0]
        tied = [row for row in enough if _ties(choice, row)]
    return choice, [row for row in tied if row is not choice]


def contenders(rows: Summary) -> Summary:
    """With and without our loader: the pick, and the best that needs no conversion. And the usual.

    That is loose files under a DataLoader.
    """
    others = [row for row in rows if row["loader"] != OURS]
    wanted = [
        row for some in (rows, others) if some for row in (pick(some)[0], *unconverted(some)[:1])
    ]
    wanted += [row for row in unconverted(rows) if row["loader"] == "torch"][:1]
    return [*{row["cell"]: row for row in wanted}.values()]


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


def recommend(
    summary: Summary, paths: dict[CopyKey, str], target: float | None = None
) -> dict[str, Any]:
    def answer(rows: Summary) -> dict[str, Any]:
        choice, ties = pick(rows, target)
        found = {"path": paths[copy_key(choice)], "ties": [row["cell"] for row in ties]}
        return {key: choice[key] for key in _KEYS} | found

    rows = deciding(summary)
    others = [row for row in rows if row["loader"] != OURS]
    nothing: dict[str, Any] = dict.fromkeys([*_KEYS, "path"]) | {"ties": []}
    return (answer(rows) if rows else nothing) | {
        "without_feedrate": answer(others) if others else None
    }
