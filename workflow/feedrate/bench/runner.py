"""Runs one check or one trial of a cell in fresh processes, one a rank, and logs it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from feedrate import machine
from feedrate.bench import entry
from feedrate.bench.cells import COLD, FAULTS, WARM, Cell, CopyKey
from feedrate.bench.hosts import isolated
from feedrate.bench.isolation import LOST, Outcome
from feedrate.bench.plan import Brief, swept
from feedrate.bench.reference import Reference
from feedrate.bench.staging import Staged
from feedrate.bench.subject import Subject, offer
from feedrate.bench.team import Order, Team
from feedrate.bench.totals import combine
from feedrate.bench.trial import Consumer, doubt, run_trial
from feedrate.bench.trials import Trial, TrialLog
from feedrate.bench.tuning import Settings
from feedrate.errors import StorageError
from feedrate.loaders import CPU, OURS, mismatch, plugin_of
from feedrate.records.windows import View
from feedrate.storage import Location, S3Path

_ATTEMPTS = 3  # at a trial whose cache state was not proven


class Runner:
    def __init__(
        self,
        log: TrialLog,
        folders: dict[CopyKey, Location | Staged],
        brief: Brief,
        timeout: float,
    ) -> None:
        self.log, self.folders, self.brief, self.timeout = log, folders, brief, timeout
        self._cores = machine.cores()
        self._reference = Reference(self._cores)
        self._checks: dict[str, Outcome] = {}
        self._teams: dict[int, Team] = {}

    def close(self) -> None:
        while self._teams:
            self._teams.popitem()[1].close()

    def _team(self, cell: Cell) -> Team:
        if not (team := self._teams.get(cell.world_size)) or not team.whole:
            team = Team(cell.world_size, cell.nodes, self.brief.cluster, self.timeout)
        self._teams[cell.world_size] = team
        return team

    def subject(self, cell: Cell, settings: Settings, rank: int = 0, cores: int = 0) -> Subject:
        """Unless its `cores` are given, that of several ranks starts their team."""
        cores = cores or (self._team(cell).cores if cell.world_size > 1 else self._cores)
        plugin = plugin_of(cell.format, cell.loader)
        loader = plugin.name if plugin else cell.loader
        work = (loader, cell.workload, cell.batch_size, self.brief.seed, cores, settings)
        how = (cell.access, cell.cache, rank, cell.world_size)
        read = (View(**self.brief.view), self.brief.train_function)
        return Subject(self.folders[cell.copy], *work, *how, *read, cell.device)

    def _fairly(self, cell: Cell, run: Callable[[], Outcome]) -> Outcome:
        """A server's trouble is no fault of the cell. It ends the job, or earns a second try."""
        folder = self.folders[cell.copy]
        for _ in range(2):
            if (outcome := run()).status == LOST:
                raise StorageError(outcome.reason)
            if outcome.status not in ("failed", "timeout") or not isinstance(folder, S3Path):
                break
            folder.reach()
        return outcome

    def run(self, function: Any, cell: Cell, settings: Settings, *arguments: Any) -> Outcome:
        work = (self.subject(cell, settings), *arguments)
        return self._fairly(cell, lambda: isolated(function, *work, timeout=self.timeout))

    def _on_ranks(
        self, count: int, function: Any, cell: Cell, settings: Settings, *arguments: Any
    ) -> Outcome:
        subjects = (self.subject(cell, settings, rank) for rank in range(count))
        orders = [Order(function, (subject, *arguments), self.timeout) for subject in subjects]
        return self._fairly(cell, lambda: self._team(cell).run(orders))

    def offer(self, cell: Cell) -> Outcome:
        if reason := mismatch(cell.format, cell.loader):
            return Outcome("unsupported", reason)
        return self.run(offer, cell, {})

    def doubts(self, cell: Cell) -> dict[str, str]:
        """By cache state, why it cannot be proven on the cell's data."""
        if isinstance(self.folders[cell.copy], S3Path):
            return dict.fromkeys(
                (COLD, WARM), "an S3 server's cache can be neither emptied nor seen"
            )
        subject = replace(self.subject(cell, {}), loader=OURS, device=CPU)  # it only reads files
        outcome = isolated(entry.doubts, subject, timeout=self.timeout)
        if outcome.status in FAULTS:
            return dict.fromkeys((COLD, WARM), f"the cache could not be probed: {outcome.reason}")
        return outcome.value or {}

    def _check(self, cell: Cell, settings: Settings) -> Outcome:
        if cell.world_size == 1:
            return self.run(entry.check, cell, settings)
        ranks = self._on_ranks(cell.world_size, entry.check, cell, settings)
        return self.run(entry.census, cell, settings, ranks.value) if ranks.value else ranks

    def time(
        self,
        cell: Cell,
        settings: Settings,
        window_s: float,
        epochs: int = 0,
        scaling: bool = False,
        consumer: Consumer | None = None,
    ) -> Outcome:
        """For `scaling`, one rank then does its part again, with the others at rest."""
        work = (run_trial, cell, settings, window_s, epochs, consumer)
        if cell.world_size == 1:
            return self.run(*work)
        if (ranks := self._on_ranks(cell.world_size, *work)).status != "ok":
            return ranks
        values = combine(ranks.value, whole_epochs=bool(epochs) or cell.cache != WARM)
        least_read = values.pop("least_read")
        values["doubt"] = values["doubt"] or doubt(cell.cache, values, least_read)
        if scaling:
            if (alone := self._on_ranks(1, *work)).status != "ok":
                return alone
            values["alone_per_s"] = alone.value[0]["samples_per_s"]
            values["doubt"] = values["doubt"] or alone.value[0]["doubt"]
        return Outcome("ok", value=values)

    def check(self, cell: Cell, settings: Settings) -> Outcome:
        """Cells that build the same pipeline share a check."""
        work = (cell.loader, cell.workload, cell.access, cell.batch_size, cell.world_size)
        key = repr((cell.copy, work, cell.device, sorted(settings.items())))
        if key not in self._checks:
            self._checks[key] = self._check(cell, settings)
        return self._checks[key]

    def proven(self, run: Callable[[], Outcome], referenced: bool = True) -> Outcome:
        """Runs it until its cache state is beyond doubt, and notes the machine's speed."""
        for _ in range(_ATTEMPTS):
            before = self._reference.recent() if referenced else None
            if (outcome := run()).status != "ok":
                break
            if before:
                outcome.value["reference_per_s"] = math.sqrt(before * self._reference.measure())
            if not (unproven := outcome.value.pop("doubt", "")):
                break
            outcome = Outcome("failed", unproven)
        return outcome

    def trial(self, cell: Cell, stage: str, settings: Settings) -> Trial:
        name, value = swept(cell)
        epochs = value if name == "epochs" else 0
        searching = stage == "tuning"  # which compares neighbours in time, and needs no reference
        window_s = self.brief.effort.window_s / (2 if searching else 1)
        run = partial(self.time, cell, settings, window_s, epochs, scaling=not searching)
        outcome = self.proven(run, referenced=not searching)
        if searching and outcome.value:
            outcome.value.pop("waits_ms")
        return self.log.add(cell, stage, settings, outcome)
