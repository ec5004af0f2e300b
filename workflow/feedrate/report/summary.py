"""`summary.csv`: one row a cell."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from feedrate.adapters import OTHER_WORK
from feedrate.adapters.access import SHUFFLED
from feedrate.bench.cells import (
    UNKNOWN,
    WARM,
    Cell,
    CopyKey,
    Row,
    is_baseline,
    is_users_shards,
    is_yours,
)
from feedrate.bench.check import shuffling
from feedrate.bench.trials import TRAFFIC, Trial, hardware, is_disturbed
from feedrate.durable import write_text
from feedrate.formats.variants import ORIGINAL
from feedrate.report.statistics import drift, intervals, ties
from feedrate.spreadsheets import guarded, unguarded
from feedrate.workloads import WORKLOAD_ORDER

Summary = list[Row]
Conversions = dict[CopyKey, dict[str, Any]]

WEAK, UNPROJECTED = "weak-shuffle", "unprojected"  # each ends the name of a ranking apart
# What can hold a cell back. The summary has a column `<name>_per_s` for each.
LIMITS = {
    "bandwidth": "the storage's bandwidth",
    "requests": "the storage's requests a second",
    "reading": "reading the format",
    "decoding": "decoding and augmenting",
    "handover": "handing batches over",
}

_MEDIANS = "first_batch_s build_s wait_p50_s wait_p99_s".split()
_RESULTS = (
    "status reason samples_per_s ci_low ci_high place ranking speedup_vs_files indicative rounds "
    "finalist mb_per_s cpu_ms_per_sample first_batch_s epoch_samples steady_samples conversion_s "
    "disk_bytes settings timed_per_s ties_with_fastest decides lossy shuffle_quality build_s "
    "wait_p50_s wait_p99_s wait_max_s peak_memory_bytes bytes_read resident "
    "slowest_rank_per_s scaling_efficiency padding later_epoch_per_s stage_s "
    "read_per_byte projected disturbed"
).split()
_DIAGNOSIS = ["speedup_ci_low", "speedup_ci_high", "bottleneck"]
_DIAGNOSIS += [*(f"{name}_per_s" for name in LIMITS), "utilisation", "converted"]
_DIAGNOSIS += ["speedup_vs_yours", "speedup_vs_yours_ci_low", "speedup_vs_yours_ci_high"]
_COLUMNS = ["cell", *Cell.__dataclass_fields__, *_RESULTS, *TRAFFIC, *_DIAGNOSIS, "tokens_per_s"]
_INTEGERS = "place rounds epoch_samples steady_samples disk_bytes peak_memory_bytes".split()
_INTEGERS += ["bytes_read", "padding", *TRAFFIC]


def _timed_columns(timed: list[Trial], estimate: intervals.Estimate) -> dict[str, Any]:
    def known(name: str) -> list[Any]:
        return [trial[name] for trial in timed if trial[name] is not None]

    low, high = estimate.interval or (None, None)
    last = timed[-1]
    efficiencies = [
        t["samples_per_s"] / t["world_size"] / t["alone_per_s"] for t in timed if t["alone_per_s"]
    ]
    levelled = estimate.rate / median(known("samples_per_s"))
    worst = min if last["cache"] == WARM else max
    return {
        **{name: last[name] for name in ("settings", "epoch_samples", "steady_samples")},
        **{name: median(known(name)) for name in _MEDIANS},
        **{name: max(known(name), default=None) for name in ("wait_max_s", "peak_memory_bytes")},
        **{
            name: levelled * median(known(name) or [0]) or None
            for name in ("slowest_rank_per_s", "later_epoch_per_s")
        },
        "scaling_efficiency": median(efficiencies) if efficiencies else None,
        "status": "ok",
        "samples_per_s": estimate.rate,
        "ci_low": low,
        "ci_high": high,
        "timed_per_s": median(known("samples_per_s")),
        "mb_per_s": estimate.rate * last["mb_per_s"] / last["samples_per_s"],
        "rounds": len(timed),
        "indicative": len(timed) < 2 or last["epoch_samples"] < last["steady_samples"],
        "cpu_ms_per_sample": 1000 * sum(known("cpu_s")) / sum(known("samples")),
        "bytes_read": int(median(known("bytes_read"))),
        "resident": worst(known("resident"), default=None),
        "read_per_byte": median(known("read_per_byte") or [0]) or None,
        "projected": all(known("projected")) if known("projected") else None,
        "disturbed": any(is_disturbed(trial, trial["cache"]) for trial in timed),
    }


def _untimed_columns(cell_trials: list[Trial], conversions: Conversions) -> Row:
    cell = Cell.from_columns(cell_trials[0])
    row: Row = dict.fromkeys(_COLUMNS) | cell.columns()
    row |= {"ranking": cell.ranking, "lossy": cell.lossy, "decides": False}
    conversion = {"converted": False} if is_yours(row) else conversions.get(cell.copy, {})
    row["converted"] = conversion.get("converted", not (is_baseline(row) or is_users_shards(row)))
    if "write_s" in conversion:
        row["conversion_s"] = conversion["write_s"] + conversion["index_s"]
        row["disk_bytes"] = conversion["disk_bytes"]
        row["stage_s"] = conversion.get("stage_s")
    remarks = [
        *dict.fromkeys(filter(None, (r for t in cell_trials for r in t["reason"].split("; "))))
    ]
    quality = next((t["shuffle_quality"] for t in cell_trials if t["stage"] == "check"), None)
    for check in (trial for trial in cell_trials if trial["stage"] == "check"):
        row |= {name: check[name] for name in ("padding", *TRAFFIC)}
    if not shuffling.admitted(quality):
        row["ranking"] += f".{WEAK}"
        remarks.append(f"its shuffle quality is {quality:.2f}, under {shuffling.LEAST_QUALITY}")
    return row | {"shuffle_quality": quality, "reason": "; ".join(remarks)}


def _without_stray_marks(trials: list[Trial]) -> list[Trial]:
    """A wasteful reader is so in every round. In one, a library may have been read anew."""
    marks = [trial["projected"] for trial in trials]
    if marks.count(False) >= marks.count(True):
        return trials
    return [t | {"projected": True, "reason": ""} if t["projected"] is False else t for t in trials]


def summarise(trials: Sequence[Trial], conversions: Conversions, cache: str = WARM) -> Summary:
    """Tuning does not count, nor a finalist's own rounds: the best of several is partly luck.

    `cache` is the state that training would meet.
    """
    by_cell: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial["stage"] != "tuning":
            by_cell[trial["cell"]].append(trial)
    levelled = drift.level(trials)
    machines = [*dict.fromkeys(map(hardware, trials))]
    rows, estimates, machine = [], {}, {}
    for cell, cell_trials in by_cell.items():
        if all(trial["stage"] == "check" and trial["status"] == "ok" for trial in cell_trials):
            # Defaults that the search chose as well are not timed twice.
            cell_trials = (
                cell_trials + by_cell[replace(Cell.from_columns(cell_trials[0]), tuned=True).id]
            )
        cell_trials = _without_stray_marks(cell_trials)
        stage = "final" if any(trial["stage"] == "final" for trial in cell_trials) else "round"
        row = _untimed_columns(cell_trials, conversions)
        row["finalist"] = stage == "final" and cell_trials[-1]["cell"] == cell
        machine[cell] = hardware(cell_trials[-1])
        if len(machines) > 1:
            row["ranking"] += f".machine{machines.index(machine[cell]) + 1}"
        if fault := next((trial for trial in cell_trials if trial["status"] != "ok"), None):
            row |= {name: fault[name] for name in ("status", "reason", "settings")}
        else:
            estimates[cell] = levelled[cell_trials[-1]["cell"], stage]
            rounds = drift.counted([t for t in cell_trials if t["stage"] == stage])
            row |= _timed_columns(rounds, estimates[cell])
            if row["projected"] is False:
                row["ranking"] += f".{UNPROJECTED}"
        rows.append(row)
    passed = [row for row in rows if row["status"] == "ok"]
    _place(passed, estimates)
    _compare_with_files(passed, machine, estimates)
    _compare_with_yours(passed, estimates)
    _mark_deciding(passed, cache)
    return sorted(rows, key=lambda row: (row["ranking"], -(row["samples_per_s"] or 0)))


def _place(rows: Summary, estimates: dict[str, intervals.Estimate]) -> None:
    for ranking in {row["ranking"] for row in rows}:
        ranked = {r["cell"]: estimates[r["cell"]] for r in rows if r["ranking"] == ranking}
        places, fastest = ties.places(ranked), max(ranked.values(), key=lambda e: e.rate)
        for row in (row for row in rows if row["cell"] in ranked):
            row["place"] = places[row["cell"]]
            row["ties_with_fastest"] = not ties.beats(fastest, ranked[row["cell"]])


def _compare_with_files(
    rows: Summary, machines: dict[str, str], estimates: dict[str, intervals.Estimate]
) -> None:
    """Re-encoded copies are ranked apart, but their ratio is to the user's own files too."""
    rows = [row for row in rows if row["projected"] is not False]

    def work(row: Row) -> tuple[str, ...]:
        return row["storage"], Cell.from_columns(row).work, machines[row["cell"]]

    loose: defaultdict[tuple[str, ...], list[tuple[bool, float, str]]] = defaultdict(list)
    for row in rows:
        if is_users_files(row) and shuffling.admitted(row["shuffle_quality"]):
            loose[work(row)].append((row["finalist"], row["samples_per_s"], row["cell"]))
    for row in (row for row in rows if loose[work(row)]):
        _, rate, best = max(loose[work(row)])
        row["speedup_vs_files"] = row["samples_per_s"] / rate
        if best != row["cell"]:
            interval = intervals.ratio_interval(estimates[row["cell"]], estimates[best])
            row["speedup_ci_low"], row["speedup_ci_high"] = interval or (None, None)


def does_other_work(row: Row) -> bool:
    """Whether the user's own loader gives other shapes or types than the recipe."""
    return is_yours(row) and f"; {OTHER_WORK} " in (row["reason"] or "")


def _compare_with_yours(rows: Summary, estimates: dict[str, intervals.Estimate]) -> None:
    for yours in (row for row in rows if is_yours(row) and not does_other_work(row)):
        for row in (row for row in rows if row["ranking"] == yours["ranking"] and row is not yours):
            interval = intervals.ratio_interval(estimates[row["cell"]], estimates[yours["cell"]])
            low, high = interval or (None, None)
            row["speedup_vs_yours"] = row["samples_per_s"] / yours["samples_per_s"]
            row["speedup_vs_yours_ci_low"], row["speedup_vs_yours_ci_high"] = low, high


def is_users_files(row: Row) -> bool:
    """Loose files that had to be written from another kind of source are one more format."""
    return is_baseline(row) and not row["converted"]


def _mark_deciding(rows: Summary, cache: str) -> None:
    """Those nearest to training: the most ranks, tuned if any are, well shuffled, lossless."""
    eligible = [
        row
        for row in rows
        if row["access"] == SHUFFLED
        and row["cache"] in (cache, UNKNOWN)
        and not (row["sweep"] or row["lossy"] or is_yours(row))
        and shuffling.admitted(row["shuffle_quality"])
        and (row["workload"] != "raw" or row["images"] == ORIGINAL)
    ]

    def distance(row: Row) -> tuple[int, int, bool, bool]:
        workload = WORKLOAD_ORDER.index(row["workload"])
        return workload, -row["world_size"], not row["tuned"], row["projected"] is False

    nearest = min(map(distance, eligible), default=None)
    for row in eligible:
        row["decides"] = distance(row) == nearest


def write_summary(path: Path, summary: Summary) -> None:
    rows = [row | {"settings": json.dumps(row["settings"])} for row in summary]
    frame = pd.DataFrame([{k: guarded(v) for k, v in r.items()} for r in rows], columns=_COLUMNS)
    frame = frame.astype(dict.fromkeys(_INTEGERS, "Int64"))
    # Only the characters of the line's end get quoted, and a reason may hold either.
    write_text(path, frame.to_csv(index=False, float_format="%.6g", lineterminator="\r\n"))


def read_summary(path: Path) -> Summary:
    dtypes: dict[str, Any] = dict.fromkeys(("cell", "storage", "variant", "reason", "ranking"), str)
    dtypes |= dict.fromkeys(_INTEGERS, "Int64")
    dtypes |= dict.fromkeys(("indicative", "ties_with_fastest", "projected"), "boolean")
    frame = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    stored = frame.astype(object).where(frame.notna(), None).to_dict("records")
    rows = [{name: unguarded(value) for name, value in row.items()} for row in stored]
    return [row | {"settings": json.loads(row["settings"])} for row in rows]
