"""Runs one check or one trial of a cell in a fresh process, and logs it."""

import math
from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.bench import entry
from feedrate.bench.cells import COLD, FAULTS, WARM, Cell, CopyKey
from feedrate.bench.isolation import Outcome, isolated
from feedrate.bench.plan import Brief, swept
from feedrate.bench.reference import Reference
from feedrate.bench.subject import Subject, offer
from feedrate.bench.trial import run_trial
from feedrate.bench.trials import Trial, TrialLog
from feedrate.bench.tuning import Settings

_ATTEMPTS = 3  # at a trial whose cache state was not proven


class Runner:
    def __init__(
        self, log: TrialLog, folders: dict[CopyKey, Path], brief: Brief, timeout: float
    ) -> None:
        self.log, self.folders, self.brief, self._timeout = log, folders, brief, timeout
        self._cores = machine.cores()
        self._reference = Reference(self._cores)
        self._checks: dict[str, Outcome] = {}

    def _run(self, function: Any, cell: Cell, settings: Settings, *arguments: Any) -> Outcome:
        work = (cell.loader, cell.workload, cell.batch_size, self.brief.seed, self._cores)
        subject = Subject(self.folders[cell.copy], *work, settings, cell.access, cell.cache)
        return isolated(function, subject, *arguments, timeout=self._timeout)

    def offer(self, cell: Cell) -> Outcome:
        return self._run(offer, cell, {})

    def doubts(self, cell: Cell) -> dict[str, str]:
        """By cache state, why it cannot be proven on the cell's data."""
        outcome = self._run(entry.doubts, cell, {})
        if outcome.status in FAULTS:
            return dict.fromkeys((COLD, WARM), f"the cache could not be probed: {outcome.reason}")
        return outcome.value or {}

    def check(self, cell: Cell, settings: Settings) -> Outcome:
        """Cells that build the same pipeline share a check."""
        work = (cell.loader, cell.workload, cell.access, cell.batch_size)
        if (key := repr((cell.copy, work, sorted(settings.items())))) not in self._checks:
            self._checks[key] = self._run(entry.check, cell, settings)
        return self._checks[key]

    def trial(self, cell: Cell, stage: str, settings: Settings) -> Trial:
        name, value = swept(cell)
        epochs = value if name == "epochs" else 0
        searching = stage == "tuning"  # which compares neighbours in time, and needs no reference
        window_s = self.brief.effort.window_s / (2 if searching else 1)
        for _ in range(_ATTEMPTS):
            before = None if searching else self._reference.recent()
            outcome = self._run(run_trial, cell, settings, window_s, epochs)
            if outcome.status != "ok":
                break
            if before:
                outcome.value["reference_per_s"] = math.sqrt(before * self._reference.measure())
            if not (doubt := outcome.value.pop("doubt")):
                break
            outcome = Outcome("failed", doubt)
        return self.log.add(cell, stage, settings, outcome)
