"""Cells as the pipeline treats them: tuned, checked, and timed in a fresh process."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.bench import settling, shuffling
from feedrate.bench.cells import PRESETS, WARM, Cell, Preset
from feedrate.bench.isolation import Outcome
from feedrate.bench.plan import Brief
from feedrate.bench.runner import Runner
from feedrate.bench.subject import Subject
from feedrate.bench.trials import TrialLog
from feedrate.formats.manifest import Manifest
from speed.data import Bench

_TIMEOUT_S = 300


class _Brief(Brief):
    @property
    def effort(self) -> Preset:
        """Time enough to try every value of every setting."""
        return replace(PRESETS["standard"], window_s=1.0, tuning_s=30)


class Rival:
    """A loader at its best settings, which have passed the delivery check. Call it for a rate."""

    def __init__(
        self,
        bench: Bench,
        folder: Path,
        loader: str,
        workload: str,
        view: dict[str, Any] | None = None,
        **columns: Any,
    ) -> None:
        """`columns` are further ones of the cell, such as `cache` or `batch_size`."""
        columns = {"batch_size": 128, "cache": WARM, "tuned": True, **columns}
        format = Manifest.load(folder).format
        cell = Cell(storage="local", format=format, loader=loader, workload=workload, **columns)
        brief = _Brief([loader], [workload], "standard", cell.batch_size, view=view or {})
        log = TrialLog(bench.folder / "trials" / f"{folder.name}.{cell.id}.csv", "")
        log.keep(lambda _: False)
        self.cell, self.runner = cell, Runner(log, {cell.copy: folder}, brief, _TIMEOUT_S)
        offer = self._sound(self.runner.offer(cell))
        self.settings, checked = settling.best(self.runner, cell, offer, {})
        self.checked = self._sound(checked)
        if cell.access == "shuffled" and not shuffling.admitted(self.checked["shuffle_quality"]):
            raise SystemExit(f"{cell.id} shuffles too weakly to be ranked")
        print(f"{cell.id}: {self.settings}", file=sys.stderr)

    def _sound(self, outcome: Outcome) -> Any:
        if outcome.status != "ok":
            raise SystemExit(f"{self.cell.id}: {outcome.status}: {outcome.reason}")
        return outcome.value

    def __call__(self) -> float:
        return self.changed({})

    def run(self, function: Callable[[Subject], float]) -> float:
        return self._sound(self.runner.run(function, self.cell, self.settings))

    def changed(self, settings: dict[str, Any]) -> float:
        """The rate with other settings, which must pass the check too."""
        self._sound(self.runner.check(self.cell, settings := self.settings | settings))
        trial = self.runner.trial(self.cell, "round", settings)
        return self._sound(Outcome(trial["status"], trial["reason"], trial["samples_per_s"]))
