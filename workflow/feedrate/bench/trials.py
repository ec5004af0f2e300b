"""`trials.csv`: one row a trial, with raw values. It is also what a cut-off job resumes from."""

import csv
import io
import json
import math
import platform
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.adapters import CPU, plugin_of
from feedrate.bench.cells import COLD, FAULTS, WARM, Cell
from feedrate.bench.isolation import Outcome
from feedrate.durable import write_text
from feedrate.plugins import environments
from feedrate.spreadsheets import guarded, unguarded

Trial = dict[str, Any]

# A device's work is done by kernel threads, and a server may be on this machine. Both look like
# other programs.
_DISTURBED = {WARM: 0.15, COLD: 0.35}
TRAFFIC = [
    f"{which}_epoch_{what}" for which in ("first", "later") for what in ("requests", "bytes")
]
COLUMNS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("cell", "storage", "format", "variant", "loader", "workload", "access"), str),
    "cache": str,
    "batch_size": int,
    "world_size": int,
    "device": str,
    "tuned": lambda text: text == "True",
    "images": str,
    "sweep": str,
    "nodes": int,
    "stage": str,  # check, tuning, round or final; or one of the diagnosis's
    "round": int,
    "status": str,
    "reason": str,
    "samples_per_s": float,
    "mb_per_s": float,
    "samples": int,
    **dict.fromkeys(("seconds", "cpu_s", "build_s", "first_batch_s"), float),
    **dict.fromkeys(("wait_p50_s", "wait_p99_s", "wait_max_s", "resident", "least_db"), float),
    **dict.fromkeys(("shuffle_quality", "reference_per_s", "other_load"), float),
    **dict.fromkeys(("bytes_read", "peak_memory_bytes"), int),
    **dict.fromkeys(
        ("slowest_rank_per_s", "alone_per_s", "later_epoch_s", "later_epoch_per_s"), float
    ),
    **dict.fromkeys(("padding", *TRAFFIC), int),
    "epoch_samples": int,
    "steady_samples": int,
    **dict.fromkeys(("requests_per_s", "utilisation"), float),
    **dict.fromkeys(("stalls", "steps"), int),
    "waits_ms": json.loads,  # of the first batches, one after the other
    "settings": json.loads,
    "versions": json.loads,
    **dict.fromkeys(("processor", "gpu", "system"), str),
    "cores": int,
    "memory_bytes": int,
    "time": str,
    "conditions": str,  # a fingerprint of the data, settings, machine and versions
    "libraries": json.loads,  # the versions of a plugin's
    "read_per_byte": float,  # from the device, for each that was delivered
    "projected": lambda text: text == "True",  # whether it holds for a source that exceeds memory
    "repeats": int,  # of a trial that was disturbed
    "job": str,  # trials of one job took turns
}


def environment(device: str = CPU) -> dict[str, Any]:
    return {
        "versions": machine.versions(),
        "processor": machine.processor(),
        "gpu": "" if device == CPU else machine.gpu(),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": machine.cores(),
        "memory_bytes": machine.memory(),
    }


def hardware(about: dict[str, Any]) -> str:
    """What makes machines alike. The nodes of a partition differ by a few MB of memory."""
    memory = round(4 * math.log2(about["memory_bytes"]))
    same = [about[key] for key in ("processor", "system", "cores", "versions")]
    same += filter(None, [about.get("gpu")])
    return json.dumps([*same, memory], sort_keys=True)


def read_trials(path: Path) -> list[Trial]:
    if not path.exists():
        return []
    with open(path, newline="", encoding="utf-8-sig") as file:
        return [
            {
                name: parse(unguarded(text))
                if (text := row.get(name) or "") or parse is str
                else None
                for name, parse in COLUMNS.items()
            }
            for row in csv.DictReader(file)
        ]


def other_load(trials: Sequence[Trial]) -> float:
    """The share of the processors that other programs took.

    Cold reading is left out: a device's work is done by kernel threads, which look like others'.
    """
    timed = [t for t in trials if t["other_load"] is not None]
    timed = [t for t in timed if t["cache"] == WARM or t["workload"] != "raw"]
    seconds = sum(trial["seconds"] for trial in timed)
    return sum(t["other_load"] * t["seconds"] for t in timed) / seconds if timed else 0.0


def is_disturbed(trial: Mapping[str, Any], cache: str) -> bool:
    """Whether other programs took a good part of the processors."""
    return (trial.get("other_load") or 0) > _DISTURBED.get(cache, 1)


class TrialLog:
    """Keeps the rows measured under the same conditions, and saves after every new one."""

    def __init__(self, path: Path, conditions: str, device: str = CPU) -> None:
        self._constant = environment(device) | {"job": secrets.token_hex(4)}
        self._files: dict[str, tuple[Path, str]] = {}  # by format, and "" for all others
        self.rows: list[Trial] = []
        self.attach("", path, conditions)

    def attach(self, format: str, path: Path, conditions: str) -> None:
        """Gives a format's rows a file of their own."""
        self._files[format] = path, conditions
        with suppress(ValueError, csv.Error):  # saved by a spreadsheet, say: measure again
            self.rows += [row for row in read_trials(path) if row["conditions"] == conditions]

    def _file_of(self, format: str) -> tuple[Path, str]:
        return self._files.get(format) or self._files[""]

    def of(self, cell: Cell, stage: str | None = None) -> list[Trial]:
        id = cell.id
        return [r for r in self.rows if r["cell"] == id and stage in (None, r["stage"])]

    @property
    def faults(self) -> list[Trial]:
        """The rows that fail the run, and whose cells the next one retries."""
        return [r for r in self.rows if r["status"] in FAULTS and r["stage"] != "tuning"]

    def keep(self, wanted: Callable[[Trial], bool]) -> None:
        before, self.rows = self.rows, [*filter(wanted, self.rows)]
        if len(self.rows) < len(before):
            self.save()

    def is_out(self, cell: Cell) -> bool:
        """A setting that fails in the search is only passed over."""
        return any(row["status"] != "ok" and row["stage"] != "tuning" for row in self.of(cell))

    def add(self, cell: Cell, stage: str, settings: dict[str, Any], outcome: Outcome) -> Trial:
        values, plugin = dict(outcome.value or {}), plugin_of(cell.format, cell.loader)
        reason = values.pop("note", "") or outcome.reason
        row = dict.fromkeys(COLUMNS) | cell.columns() | self._constant | values
        row |= {
            "conditions": self._file_of(cell.format)[1],
            "stage": stage,
            "round": len(self.of(cell, stage)) + 1,
            "status": outcome.status,
            "reason": reason,
            "settings": settings,
            "libraries": plugin and environments.versions(plugin),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self.rows.append(row)
        self._write(self._file_of(cell.format))
        return row

    def restage(self, row: Trial, stage: str) -> None:
        """Makes it the first trial of another stage."""
        self.rows.remove(row)
        self.rows.append(row | {"stage": stage, "round": 1})
        self._write(self._file_of(row["format"]))

    def save(self) -> None:
        for file in self._files.values():
            self._write(file)

    def _write(self, file: tuple[Path, str]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(COLUMNS))
        writer.writeheader()
        for row in (row for row in self.rows if self._file_of(row["format"]) == file):
            writer.writerow(
                {k: guarded(json.dumps(v) if isinstance(v, dict) else v) for k, v in row.items()}
            )
        write_text(file[0], text.getvalue())
