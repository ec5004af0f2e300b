"""Reads a finished outdir for `feedrate compare`. It needs only the summary and the trials."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.bench.cells import FAULTS, Cell
from feedrate.bench.trials import Trial, read_trials
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.pipeline.outdir import DIAGNOSE, RECOMMENDATION, SUMMARY, TABLE, Outdir, trials_name
from feedrate.report.compare.changes import CellResult, RunResults
from feedrate.spreadsheets import unguarded

_REQUIRED = ("cell", "status", "samples_per_s")
_STATUSES = ("ok", "unsupported", *FAULTS)
_ROUND_COLUMNS = ("epoch_samples", "cores", "memory_bytes", "seconds", "mb_per_s")
_RATES = ("samples_per_s", "reference_per_s")
_ROUNDING = 1.02
_NO_CELL = "a row names no cell under the header, with commas between columns"
_ADVICE = "Use the file as feedrate wrote it."


def _summary(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row, with where it is."""
    with open(path, newline="", encoding="utf-8-sig", errors="replace") as file:
        reader = csv.DictReader(file)
        try:
            if missing := [name for name in _REQUIRED if name not in (reader.fieldnames or ())]:
                raise FeedrateError(
                    f'{quoted(path)} has no column "{missing[0]}" in its first line. It must be '
                    f"UTF-8, with commas between columns. {_ADVICE}"
                )
            for row in reader:
                values = {name: unguarded(text or "").strip() for name, text in row.items() if name}
                if any(values.values()):
                    yield f"{quoted(path)} line {reader.line_num}", values
        except csv.Error as error:
            raise FeedrateError(f"{quoted(path)} is no CSV file: {error}. {_ADVICE}") from None


def _check(trial: Trial) -> None:
    if Cell.from_columns(trial).id != trial["cell"]:
        raise ValueError(f"the columns do not spell the cell {quoted(trial['cell'])}")
    if trial["stage"] in ("round", "final") and trial["status"] == "ok":
        missing = [name for name in _ROUND_COLUMNS if trial[name] is None]
        missing += [name for name in _RATES if not 0 < (trial[name] or 0) < math.inf]
        if not isinstance(trial["versions"], dict):
            missing.append("versions")
        if missing:
            cell = quoted(trial["cell"])
            raise ValueError(f"a round of {cell} is incomplete: it has no {missing[0]}")


def _trials(outdir: Path) -> dict[str, list[Trial]]:
    found = defaultdict(list)
    for path in sorted(outdir.glob(trials_name("*"))):
        try:
            for trial in read_trials(path) if path.parent.name != DIAGNOSE else ():
                _check(trial)
                found[trial["cell"]].append(trial)
        except (ValueError, TypeError, csv.Error) as error:
            problem = _NO_CELL if isinstance(error, TypeError) else error
            raise FeedrateError(f"{quoted(path)} cannot be read: {problem}. {_ADVICE}") from None
    if not found:
        raise FeedrateError(
            f"{quoted(outdir)} has no {trials_name('*')}, which hold the rounds to judge by. "
            f"Keep the folder benchmarks beside {SUMMARY}."
        )
    return dict(found)


def _timed(trials: Sequence[Trial], stage: str) -> list[Trial]:
    return [trial for trial in trials if (trial["stage"], trial["status"]) == (stage, "ok")]


def _result(row: dict[str, str], trials: dict[str, list[Trial]], drift: float) -> CellResult:
    """`drift` is the most that levelling can have moved a rate."""
    if not (cell_trials := trials.get(row["cell"])):
        raise ValueError(f"no trials.csv has the cell {quoted(row['cell'])}")
    if row["status"] not in _STATUSES:
        raise ValueError(f"{quoted(row['status'])} is no status")
    result = CellResult(
        cell := Cell.from_columns(cell_trials[0]), row["status"], row.get("reason", "")
    )
    if result.status != "ok":
        return result
    # Defaults that the search chose as well are not timed twice.
    if not _timed(cell_trials, "round"):
        cell_trials = trials.get(replace(cell, tuned=True).id, [])
    rounds, final = _timed(cell_trials, "round"), _timed(cell_trials, "final")
    try:
        rate = float(row["samples_per_s"])
    except ValueError:
        raise ValueError(f"the rate {quoted(row['samples_per_s'])} is no plain number") from None
    rates = [trial["samples_per_s"] for trial in rounds + final]
    if not rounds or not min(rates) / drift <= rate <= max(rates) * drift:
        raise ValueError(f"the rate {rate:g} does not come from the rounds in trials.csv")
    finalist = row.get("finalist", "").lower() == "true"
    return replace(result, rate=rate, rounds=rounds, final=final if finalist else ())


def _cells(outdir: Path) -> dict[str, CellResult]:
    rows, trials = [*_summary(outdir / SUMMARY)], _trials(outdir)
    if not rows:
        raise FeedrateError(f"{quoted(outdir / SUMMARY)} has no rows. {_ADVICE}")
    references = [t["reference_per_s"] for cell_trials in trials.values() for t in cell_trials]
    speeds = [*filter(None, references)] or [1.0]
    found: dict[str, CellResult] = {}
    for where, row in rows:
        try:
            if row["cell"] in found:
                raise ValueError(f"the cell {quoted(row['cell'])} comes twice")
            found[row["cell"]] = _result(row, trials, _ROUNDING * max(speeds) / min(speeds))
        except ValueError as error:
            raise FeedrateError(
                f"{where}: {error}. Use the files of one finished run, as feedrate wrote them."
            ) from None
    return found


def _mapping(path: Path) -> dict[str, Any]:
    if not isinstance(value := read_json(path), dict) and path.exists():
        raise FeedrateError(f"{quoted(path)} is damaged. {_ADVICE}")
    return value or {}


def _dataset(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    from feedrate.records.table import Table

    try:
        table = Table(path)
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise FeedrateError(f"{quoted(path)} is damaged ({describe(error)}). {_ADVICE}") from None
    return {"id": table.id, "records": len(table), "bytes": table.bytes}


def read_results(outdir: Path) -> RunResults:
    if not (outdir / SUMMARY).is_file():
        problem = f"has no {SUMMARY}" if outdir.is_dir() else "is no folder"
        raise FeedrateError(f"{quoted(outdir)} {problem}. Give the outdir of a finished run.")
    answer, settings = map(_mapping, (outdir / RECOMMENDATION, Outdir(outdir).settings))
    return RunResults(_cells(outdir), answer, _dataset(outdir / TABLE), settings)
