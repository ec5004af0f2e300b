"""`summary.csv`: one row a cell."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, median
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
    "finalist mb_per_s cpu_ms_per_sample first_batch_s epoch_samples steady_samples conversion_s "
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


def drift(trials: Sequence[Trial]) -> float:
    """How much faster the finalists ran in their own rounds than in the final."""
    rates: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for trial in trials:
        if trial["status"] == "ok":
            rates[trial["cell"], trial["stage"]].append(trial["samples_per_s"])
    finalists = [cell for cell, stage in rates if stage == "final"]
    ratios = [median(rates[cell, "round"]) / median(rates[cell, "final"]) for cell in finalists]
    return geometric_mean(ratios or [1.0])


def summarise(trials: Sequence[Trial], conversions: Conversions) -> Summary:
    """Tuning does not count, nor a finalist's own rounds: the best of several is partly luck."""
    frame = pd.DataFrame([trial for trial in trials if trial["stage"] != "tuning"])
    rows: Summary = []
    rates, factor = {}, drift(trials)
    for cell, own in frame.groupby("cell", sort=False):
        finalist = bool((own.stage == "final").any())
        timed = own[own.stage == ("final" if finalist else "round")]
        rows.append(_row(own, timed, conversions) | {"finalist": finalist})
        # Rates are shown as measured. They are compared as if the machine had kept its speed.
        rates[cell] = (timed.samples_per_s.astype(float) * (factor if finalist else 1)).tolist()
    typical = {row["cell"]: median(rates[row["cell"]]) for row in rows if row["status"] == "ok"}
    for ranking in {row["ranking"] for row in rows}:
        ranked = [row for row in rows if row["ranking"] == ranking and row["status"] == "ok"]
        places = statistics.places({row["cell"]: rates[row["cell"]] for row in ranked})
        loose = [(r["finalist"], typical[r["cell"]]) for r in ranked if r["format"] == BASELINE]
        for row in ranked:
            row["place"] = places[row["cell"]]
            row["speedup_vs_files"] = typical[row["cell"]] / max(loose)[1] if loose else None
    return sorted(rows, key=lambda row: (row["ranking"], -typical.get(row["cell"], 0)))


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
