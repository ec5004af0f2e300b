"""`summary.csv`: one row a cell."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from feedrate.bench.cells import Cell
from feedrate.bench.trials import Trial
from feedrate.durable import write_text
from feedrate.formats import BASELINE
from feedrate.report import statistics

Summary = list[dict[str, Any]]
Conversions = dict[tuple[str, str], dict[str, Any]]  # by storage and format

_RESULTS = (
    "status reason samples_per_s ci_low ci_high place ranking speedup_vs_files indicative rounds "
    "mb_per_s cpu_ms_per_sample first_batch_s epoch_samples steady_samples conversion_s "
    "disk_bytes settings"
).split()
_COLUMNS = ["cell", *Cell.__dataclass_fields__, *_RESULTS]
_INTEGERS = ("place", "rounds", "epoch_samples", "steady_samples", "disk_bytes")


def _row(trials: pd.DataFrame, timed: pd.DataFrame, conversions: Conversions) -> dict[str, Any]:
    last = trials.iloc[-1].to_dict()
    cell = Cell.from_columns(last)
    row = dict.fromkeys(_COLUMNS) | cell.columns() | {"ranking": cell.ranking}
    conversion = conversions.get((cell.storage, cell.format), {})
    if "write_s" in conversion:
        row["conversion_s"] = conversion["write_s"] + conversion["index_s"]
        row["disk_bytes"] = conversion["disk_bytes"]
    if len(faults := trials[trials.status != "ok"]):
        return row | faults.iloc[0][["status", "reason", "settings"]].to_dict()
    low, high = statistics.interval(timed.samples_per_s.tolist()) or (None, None)
    return row | {
        **{name: last[name] for name in ("status", "reason", "settings")},
        **{name: int(last[name]) for name in ("epoch_samples", "steady_samples")},
        **{n: float(timed[n].median()) for n in ("samples_per_s", "mb_per_s", "first_batch_s")},
        "ci_low": low,
        "ci_high": high,
        "rounds": len(timed),
        "indicative": bool(len(timed) < 2 or last["epoch_samples"] < last["steady_samples"]),
        "cpu_ms_per_sample": float(1000 * timed.cpu_s.sum() / timed.samples.sum()),
    }


def summarise(trials: Sequence[Trial], conversions: Conversions) -> Summary:
    """Tuning trials do not count: the best of several is partly luck."""
    frame = pd.DataFrame([trial for trial in trials if trial["stage"] != "tuning"])
    rows, rates = [], {}
    for cell, own in frame.groupby("cell", sort=False):
        timed = own[own.stage != "check"]
        rows.append(_row(own, timed, conversions))
        rates[cell] = timed.samples_per_s.tolist()
    for ranking in {row["ranking"] for row in rows}:
        ranked = [row for row in rows if row["ranking"] == ranking and row["status"] == "ok"]
        places = statistics.places({row["cell"]: rates[row["cell"]] for row in ranked})
        baseline = max(
            (r["samples_per_s"] for r in ranked if r["format"] == BASELINE), default=None
        )
        for row in ranked:
            row["place"] = places[row["cell"]]
            row["speedup_vs_files"] = baseline and row["samples_per_s"] / baseline
    return sorted(rows, key=lambda row: (row["ranking"], -(row["samples_per_s"] or 0)))


def write_summary(path: Path, summary: Summary) -> None:
    frame = pd.DataFrame(summary, columns=_COLUMNS).astype(dict.fromkeys(_INTEGERS, "Int64"))
    frame["settings"] = frame["settings"].map(json.dumps)
    write_text(path, frame.to_csv(index=False, float_format="%.6g"))


def read_summary(path: Path) -> Summary:
    text = dict.fromkeys(("cell", "storage", "reason", "ranking"), str)
    kinds = text | dict.fromkeys(_INTEGERS, "Int64") | {"indicative": "boolean"}
    frame = pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=[""])
    frame["settings"] = frame["settings"].map(json.loads)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
