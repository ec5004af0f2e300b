"""Cells as the pipeline treats them: tuned, checked, and timed in a fresh process."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.bench.cells import PRESETS, WARM, Cell, Preset
from feedrate.bench.check import shuffling
from feedrate.bench.isolation import Outcome
from feedrate.bench.plan import BenchOptions
from feedrate.bench.runner import Runner
from feedrate.bench.timing import select_settings
from feedrate.bench.trial_config import TrialConfig
from feedrate.bench.trials import TrialLog
from feedrate.dataset.manifest import Manifest
from speed.data import Bench

_TIMEOUT_S = 300


class CellFailed(Exception):
    """Its check or one of its trials."""


def _options(bench: Bench, cell: Cell, view: dict[str, Any]) -> BenchOptions:
    class Tuned(BenchOptions):
        @property
        def budget(self) -> Preset:
            usual = PRESETS["standard"]
            return replace(usual, window_s=1.0, tuning_s=bench.tuning_s, tunes_all=True)

    return Tuned([cell.loader], [cell.workload], "standard", cell.batch_size, view=view)


class Rival:
    """A loader at its best settings, which have passed the delivery check. Call it for a rate."""

    def __init__(
        self,
        bench: Bench,
        folder: Path,
        loader: str,
        workload: str,
        view: dict[str, Any] | None = None,
        fixed: dict[str, Any] | None = None,
        **columns: Any,
    ) -> None:
        """`fixed` settings are not tuned. `columns` are further ones of the cell, as `cache`."""
        fixed = fixed or {}
        columns = {"batch_size": 128, "cache": WARM, "tuned": True, **columns}
        format = Manifest.load(folder).format
        cell = Cell(storage="local", format=format, loader=loader, workload=workload, **columns)
        options = _options(bench, cell, view or {})
        log = TrialLog(bench.folder / "trials" / f"{folder.name}.{cell.id}.csv", "")
        log.keep(lambda _: False)
        self.cell, self.runner = cell, Runner(log, {cell.copy: folder}, options, _TIMEOUT_S)
        space = self.sound(self.runner.search_space(cell))
        space = replace(space, choices=space.choices | {name: [v] for name, v in fixed.items()})
        candidates = select_settings.search(self.runner, cell, space, {})
        self.settings, checked = select_settings.first_to_pass(self.runner, cell, candidates)
        if not fixed.items() <= self.settings.items():  # the search gave one up to pass the check
            self.settings |= fixed
            checked = self.runner.check(cell, self.settings)
        self.checked = self.sound(checked)
        if cell.access == "shuffled" and not shuffling.admitted(self.checked["shuffle_quality"]):
            raise CellFailed(f"{cell.id} shuffles too weakly to be ranked")
        print(f"{cell.id}: {self.settings}", file=sys.stderr)

    def sound(self, outcome: Outcome) -> Any:
        if outcome.status != "ok":
            raise CellFailed(f"{self.cell.id}: {outcome.status}: {outcome.reason}")
        return outcome.value

    def __call__(self) -> float:
        return self.changed({})

    def run(self, function: Callable[[TrialConfig], float]) -> float:
        return self.sound(self.runner.run(function, self.cell, self.settings))

    def changed(self, settings: dict[str, Any]) -> float:
        """The rate with other settings, which must pass the check too."""
        self.sound(self.runner.check(self.cell, settings := self.settings | settings))
        trial = self.runner.trial(self.cell, "round", settings)
        return self.sound(Outcome(trial["status"], trial["reason"], trial["samples_per_s"]))
