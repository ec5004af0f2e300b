"""`recommendation.json`: the cell to use, from the ranking nearest to training, and its cost."""

import math
from dataclasses import dataclass
from typing import Any

from feedrate.adapters import OURS
from feedrate.bench.cells import (
    UNKNOWN,
    CopyKey,
    Row,
    copy_key,
    is_baseline,
    is_users_shards,
    is_yours,
)
from feedrate.report.statistics.ties import CLOSE, LARGE_LEAD, LEAST_GAIN, is_sure_lead, ties_with
from feedrate.report.summary import Summary

LEAST_UTILISATION = 0.9  # MLPerf Storage's least utilisation of an accelerator

_KEYS = (
    "cell format variant loader storage settings workload batch_size cache samples_per_s ci_low "
    "ci_high speedup_vs_files indicative shuffle_quality world_size stage_s "
    "speedup_ci_low speedup_ci_high bottleneck utilisation device "
    "speedup_vs_yours speedup_vs_yours_ci_low speedup_vs_yours_ci_high"
).split()
_LEADERS = 3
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


def _without_ours(rows: Summary) -> Summary:
    return [row for row in rows if row["loader"] != OURS]


def _unique(rows: Summary) -> Summary:
    return [*{row["cell"]: row for row in rows}.values()]


def baselines(rows: Summary) -> Summary:
    """What a conversion must beat. Where the source is shards, loose files are one more copy."""
    return [*filter(is_users_shards, rows)] or [*filter(is_baseline, rows)]


def unconverted(rows: Summary) -> Summary:
    return [row for row in baselines(rows) if not row["converted"]]


def has_headroom(row: Row, target: float) -> bool:
    return row["samples_per_s"] >= _HEADROOM * target


def feeds(row: Row, target: float) -> bool:
    """A short paced trial can live on the loader's queue, so the steady rate must do as well."""
    if row["utilisation"] is None:
        return has_headroom(row, target)
    return (
        row["utilisation"] >= LEAST_UTILISATION
        and row["samples_per_s"] >= LEAST_UTILISATION * target
    )


def _cheapest(rows: Summary) -> Row:
    for key, margin in (("cpu_ms_per_sample", _LESS_CPU), ("disk_bytes", _LESS_DISK)):
        least = min(row[key] or 0 for row in rows)
        rows = [row for row in rows if (row[key] or 0) <= margin * least]
    return rows[0]


def _sufficient(rows: Summary, target: float) -> Summary:
    """Those that need no conversion, and keep a model as busy as any other does."""
    if rows[0]["workload"] == "raw":  # which says nothing of training
        return []
    best, as_is = max(row["utilisation"] or 0 for row in rows), unconverted(rows)
    paced = [row for row in as_is if row["utilisation"] is not None]
    fast = (r for r in paced or as_is if feeds(r, target) or has_headroom(r, target))
    return [row for row in fast if CLOSE * (row["utilisation"] or 1) >= best]


def pick(rows: Summary, target: float | None = None) -> tuple[Row, Summary]:
    """The fastest; among ties, no conversion, then less CPU, then less disk. And the other ties.

    Data is converted only for a lead that is sure. With a target, data that meets it as it stands
    wins, however fast the others are.
    """
    leader, tied = rows[0], [row for row in rows if ties_with(rows[0], row)]
    # Noisy rounds tie with anything, which is no reason to give up a large lead.
    near = [r for r in tied if r["samples_per_s"] > leader["samples_per_s"] / LARGE_LEAD]
    as_is = unconverted(rows)
    worth = [row for row in near or [leader] if not as_is or is_sure_lead(row, as_is[0])]
    choice = _cheapest([row for row in near if row in as_is] or worth or as_is[:1])
    enough = _sufficient(rows, target) if target else []
    if enough and choice not in enough:
        choice = enough[0]
        tied = [row for row in enough if ties_with(choice, row)]
    return choice, [row for row in tied if row is not choice]


def contenders(rows: Summary) -> Summary:
    """The cells that a user would choose among.

    With and without our loader: the pick, and the best that needs no conversion. And loose files
    under a DataLoader.
    """
    others = _without_ours(rows)
    wanted = [
        row for some in (rows, others) if some for row in (pick(some)[0], *unconverted(some)[:1])
    ]
    wanted += [row for row in unconverted(rows) if row["loader"] == "torch"][:1]
    return _unique(wanted)


def finalists(summary: Summary) -> Summary:
    yours = [row for row in summary if is_yours(row) and row["status"] == "ok"]
    storages = [*by_storage(summary).values()]
    if all(rows[0]["tuned"] for rows in storages):
        chosen = [row for rows in storages for row in _finalists(rows)]
    elif any(map(_conversion_leads, storages)):
        chosen = _unique([row for rows in storages for row in (rows[0], *unconverted(rows)[:1])])
    else:
        chosen = [(unconverted(rows) or rows)[0] for rows in storages] if yours else []
    return chosen + yours if len(chosen + yours) > 1 else []


def _conversion_leads(rows: Summary) -> bool:
    """After single rounds, only a lead that would become advice is measured again."""
    as_is = unconverted(rows)[:1]
    return any(rows[0]["samples_per_s"] >= LEAST_GAIN * row["samples_per_s"] for row in as_is)


def by_storage(summary: Summary) -> dict[str, Summary]:
    found: dict[str, Summary] = {}
    for row in deciding(summary):
        found.setdefault(row["storage"], []).append(row)
    return found


def _finalists(rows: Summary) -> Summary:
    """The leaders; the best of each format; and without our loader, the best and the baseline.

    A format whose job ran while the machine was slow gets its second chance here.
    """
    others = _without_ours(rows)
    best = {row["format"]: row for row in reversed(rows)}
    loose = [row for some in (rows, others) for row in [*filter(is_baseline, some)][:1]]
    return _unique([*rows[:_LEADERS], *best.values(), *others[:1], *loose])


def recommend(
    summary: Summary, paths: dict[CopyKey, str], target: float | None = None
) -> dict[str, Any]:
    def described(rows: Summary) -> dict[str, Any]:
        choice, ties = pick(rows, target)
        found = {"path": paths[copy_key(choice)], "ties": [row["cell"] for row in ties]}
        return {key: choice[key] for key in _KEYS} | found

    rows = deciding(summary)
    others = _without_ours(rows)
    nothing: dict[str, Any] = dict.fromkeys([*_KEYS, "path"]) | {"ties": []}
    return (described(rows) if rows else nothing) | {
        "without_feedrate": described(others) if others else None
    }


@dataclass(frozen=True)
class SourceSize:
    """The size of the whole source, of which `limit` may have left some out."""

    scale: float  # its records, over those that were converted
    epoch: float  # its samples in an epoch of the measured split


def cost(
    choice: Row, copy: Row, baseline: Row | None, source: SourceSize, target: float | None
) -> dict[str, Any]:
    """Of converting, and when it has paid back. A model gains nothing from a rate over `target`."""
    seconds = source.scale * (copy["write_s"] + copy["index_s"] + copy["verify_s"])
    saved = payback = None
    if baseline:
        before, after = (min(r["samples_per_s"], target or math.inf) for r in (baseline, choice))
        saved = source.epoch / before - source.epoch / after
        payback = max(1, math.ceil(seconds / saved)) if saved > 0 else None
    return {
        "conversion_s": seconds,
        "extra_disk_bytes": round(source.scale * copy["disk_bytes"]),
        "saved_s_per_epoch": saved,
        "payback_epoch": payback,
        "projected": source.scale > 1,
    }
