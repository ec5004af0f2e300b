"""A timed job: checks, tunes and times cells, each trial in a fresh process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.bench import cache, entry
from feedrate.bench.cells import PRESETS, Cell
from feedrate.bench.isolation import UNLIKE, Outcome, isolated
from feedrate.bench.subject import Subject, choices
from feedrate.bench.trial import run_trial
from feedrate.bench.trials import Trial, TrialLog
from feedrate.bench.tuning import Settings, tune
from feedrate.console import say


@dataclass
class Session:
    log: TrialLog
    folders: dict[tuple[str, str], Path]  # by storage and format
    preset: str
    seed: int
    timeout: float

    def __post_init__(self) -> None:
        # A cell that failed starts afresh. The others keep their trials.
        failed = {row["cell"] for row in self.log.faults}
        self.log.rows = [row for row in self.log.rows if row["cell"] not in failed]
        self.log.save()

    def _subject(self, cell: Cell, settings: Settings) -> Subject:
        folder = self.folders[cell.storage, cell.format]
        work = (cell.loader, cell.workload, cell.batch_size)
        return Subject(folder, *work, self.seed, machine.cores(), settings)

    def _run(self, function: Any, cell: Cell, settings: Settings, *arguments: Any) -> Outcome:
        return isolated(function, self._subject(cell, settings), *arguments, timeout=self.timeout)

    def _trial(self, cell: Cell, stage: str, settings: Settings) -> Trial:
        outcome = self._run(run_trial, cell, settings, PRESETS[self.preset].window_s)
        if (
            outcome.status == "ok"
            and cell.cache == "warm"
            and outcome.value["resident"] < cache.WARM
        ):
            outcome = Outcome("failed", "the data did not stay in the page cache; is memory short?")
        return self.log.add(cell, stage, settings, outcome)

    def _check(self, cell: Cell, settings: Settings) -> Trial:
        outcome = self._run(entry.check, cell, settings)
        # Shrinking a JPEG while decoding it blurs fine lines, so it does not suit all data.
        if outcome.reason.startswith(UNLIKE) and settings.get("scaled_decoding"):
            return self._check(cell, settings | {"scaled_decoding": False})
        return self.log.add(cell, "check", settings, outcome)

    def cache_state(self, cell: Cell) -> str:
        """Warm, unless the page cache cannot hold the data or cannot be seen."""
        outcome = self._run(entry.residency, cell, {})
        return "unknown" if outcome.status == "ok" and outcome.value < cache.WARM else "warm"

    def refuse(self, cell: Cell, reason: str) -> None:
        if not self.log.of(cell):
            self._tell(cell, self.log.add(cell, "check", {}, Outcome("unsupported", reason)))

    def settle(self, cell: Cell) -> Settings | None:
        """The cell's settings, once they have passed the check. None if it is out."""
        if self.log.is_out(cell):
            return None
        if rounds := self.log.of(cell, "round"):
            return rounds[0]["settings"]
        self.log.rows = [row for row in self.log.rows if row["cell"] != cell.id]
        offered = self._run(choices, cell, {})
        if offered.status != "ok":
            self._tell(cell, self.log.add(cell, "check", {}, offered))
            return None
        row = self._check(cell, {name: values[0] for name, values in offered.value.items()})
        if row["status"] == "ok":

            def rate_of(candidate: Settings) -> float:
                return self._trial(cell, "tuning", candidate)["samples_per_s"] or 0.0

            options = {n: [row["settings"][n], *values[1:]] for n, values in offered.value.items()}
            if (best := tune(options, rate_of, PRESETS[self.preset].tuning_s)) != row["settings"]:
                row = self._check(cell, best)
        if row["status"] != "ok" or cell.tuned:
            self._tell(cell, row)
        return row["settings"] if row["status"] == "ok" else None

    def time(self, cells: dict[Cell, Settings], stage: str, rounds: int) -> None:
        """Interleave the cells, each round from another start, so that drift hits all alike."""
        order = list(cells)
        for number in range(rounds):
            start = number * len(order) // rounds
            for cell in order[start:] + order[:start]:
                if len(self.log.of(cell, stage)) <= number and not self.log.is_out(cell):
                    self._tell(cell, self._trial(cell, stage, cells[cell]), rounds)

    def measure(self, cells: Sequence[Cell]) -> None:
        """One format's cells on one storage."""
        state = self.cache_state(cells[0])
        cells = [replace(cell, cache=state) for cell in cells]
        for workload in dict.fromkeys(cell.workload for cell in cells):
            settled = {cell: self.settle(cell) for cell in cells if cell.workload == workload}
            passed = {cell: settings for cell, settings in settled.items() if settings is not None}
            self.time(passed, "round", PRESETS[self.preset].rounds)

    def _tell(self, cell: Cell, row: Trial, rounds: int = 1) -> None:
        several = len({storage for storage, _ in self.folders}) > 1
        what = f"{cell.storage}: " * several + f"{cell.format} + {cell.loader}, {cell.workload}"
        if row["status"] != "ok":
            say(f"{what}: {row['status']}: {row['reason']}")
        elif row["stage"] == "check":
            say(f"{what}: checked and tuned")
        else:
            which = f" ({row['stage']} {row['round']} of {rounds})" if rounds > 1 else ""
            say(f"{what}: {row['samples_per_s']:,.0f} samples/s{which}")
