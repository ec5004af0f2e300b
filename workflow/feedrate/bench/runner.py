"""Runs one check or one trial of a cell in fresh processes, one a rank, and logs it."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from feedrate import machine
from feedrate.adapters import CPU, OURS, YOURS, mismatch, plugin_of
from feedrate.adapters.contract import Settings
from feedrate.bench import entry
from feedrate.bench.cells import COLD, FAULTS, WARM, Cell, CopyKey
from feedrate.bench.check.expected import check_ranks
from feedrate.bench.isolation import LOST, Outcome, start_fork_server
from feedrate.bench.plan import BenchOptions, swept
from feedrate.bench.plugin_hosts import isolated
from feedrate.bench.ranks import RankCall, RankGroup
from feedrate.bench.scratch_copy import Staged
from feedrate.bench.timing.disturbance import Steadier
from feedrate.bench.timing.trial import Consumer, cache_doubts, combine, doubt, run_trial
from feedrate.bench.trial_config import TrialConfig, search_space, search_spaces
from feedrate.bench.trials import Trial, TrialLog
from feedrate.errors import StorageError
from feedrate.records.windows import ReadOptions
from feedrate.storage import Location, S3Path
from feedrate.storage.cassandra_url import CASSANDRA

_ATTEMPTS = 3  # at a trial whose cache state was not proven
_TUNING_TIMEOUT = 0.1  # of the usual: a setting may read all of a large dataset before a batch


def _check_key(cell: Cell, settings: Settings) -> str:
    """Cells that build the same pipeline share a check."""
    work = (cell.loader, cell.workload, cell.access, cell.batch_size, cell.world_size)
    return repr((cell.copy, work, cell.device, sorted(settings.items())))


def _is_plain(cell: Cell) -> bool:
    """Whether it runs none of a user's or a plugin's code, in one process and on no GPU."""
    is_usual = cell.loader != YOURS and not plugin_of(cell.format, cell.loader)
    return is_usual and (cell.world_size, cell.device) == (1, CPU)


class Runner:
    def __init__(
        self,
        log: TrialLog,
        folders: dict[CopyKey, Location | Staged],
        options: BenchOptions,
        timeout: float,
    ) -> None:
        self.log, self.folders, self.options, self.timeout = log, folders, options, timeout
        self._cores = machine.cores()
        self._steadier = Steadier(self._cores)
        self._spaces: dict[Cell, Outcome] = {}
        self._checks: dict[str, Outcome] = {}
        self._compared: dict[tuple[str, str], dict[str, Any]] = {}  # by loader and workload
        self._groups: dict[int, RankGroup] = {}

    def close(self) -> None:
        while self._groups:
            self._groups.popitem()[1].close()

    def _group(self, cell: Cell) -> RankGroup:
        if not (group := self._groups.get(cell.world_size)) or not group.whole:
            group = RankGroup(cell.world_size, cell.nodes, self.options.cluster, self.timeout)
        self._groups[cell.world_size] = group
        return group

    def trial_config(
        self, cell: Cell, settings: Settings, rank: int = 0, cores: int = 0
    ) -> TrialConfig:
        """Unless its `cores` are given, that of several ranks starts their `RankGroup`."""
        start_fork_server(self.options.libraries)
        cores = cores or (self._group(cell).cores if cell.world_size > 1 else self._cores)
        plugin, whole = plugin_of(cell.format, cell.loader), self.options.reads_whole(cell)
        return TrialConfig(
            folder=self.folders[cell.copy],
            loader=plugin.name if plugin else cell.loader,
            workload=cell.workload,
            batch_size=cell.batch_size,
            seed=self.options.seed,
            cores=cores,
            settings=settings,
            access=cell.access,
            cache=cell.cache,
            rank=rank,
            world_size=cell.world_size,
            view=ReadOptions(**self.options.view),
            function=self.options.function(cell.workload),
            device=cell.device,
            baseline=self.options.baseline,
            source_records=self.options.source_records if whole else 0,
            memory=self.options.memory,
        )

    def _retried_on_s3(self, cell: Cell, run: Callable[[], Outcome]) -> Outcome:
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
        config = self.trial_config(cell, settings)
        return self._alone(cell, RankCall(function, (config, *arguments), self.timeout))

    def _alone(self, cell: Cell, call: RankCall) -> Outcome:
        timeout = call.timeout or self.timeout
        run = partial(isolated, call.function, *call.arguments, timeout=timeout)
        return self._retried_on_s3(cell, run)

    def _on_ranks(self, cell: Cell, calls: list[RankCall]) -> Outcome:
        return self._retried_on_s3(cell, lambda: self._group(cell).run(calls))

    def _rank_configs(self, cell: Cell, settings: Settings) -> list[TrialConfig]:
        return [self.trial_config(cell, settings, rank) for rank in range(cell.world_size)]

    def search_space(self, cell: Cell) -> Outcome:
        if reason := mismatch(cell.format, cell.loader):
            return Outcome("unsupported", reason)
        if (key := replace(cell, tuned=True, sweep="")) not in self._spaces:
            self._spaces[key] = self.run(search_space, cell, {})
        return self._spaces[key]

    def find_search_spaces(self, cells: Iterable[Cell]) -> None:
        """In one process, as one for each would take longer. A failure is repeated alone."""
        keys = {replace(cell, tuned=True, sweep="") for cell in filter(_is_plain, cells)}
        if len(new := [*keys - {*self._spaces}]) > 1:
            configs = [self.trial_config(cell, {}) for cell in new]
            found = isolated(search_spaces, *configs, timeout=self.timeout).value or ()
            each = zip(new, found, strict=False)
            self._spaces |= {key: own for key, own in each if own.status in ("ok", "unsupported")}

    def doubts(self, cell: Cell) -> dict[str, str]:
        """By cache state, why it cannot be proven on the cell's data."""
        if isinstance(self.folders[cell.copy], S3Path):
            return dict.fromkeys(
                (COLD, WARM), "an S3 server's cache can be neither emptied nor seen"
            )
        if cell.storage == CASSANDRA:
            return dict.fromkeys((COLD, WARM), "a database's cache can be neither emptied nor seen")
        # It only reads files.
        config = replace(self.trial_config(cell, {}), loader=OURS, device=CPU)
        outcome = isolated(cache_doubts, config, timeout=self.timeout)
        if outcome.status in FAULTS:
            return dict.fromkeys((COLD, WARM), f"the cache could not be probed: {outcome.reason}")
        return outcome.value or {}

    def time(
        self,
        cell: Cell,
        settings: Settings,
        window_s: float,
        epochs: int = 0,
        scaling: bool = False,
        consumer: Consumer | None = None,
        searching: bool = False,
    ) -> Outcome:
        """For `scaling`, one rank then does its part again, with the others at rest."""

        def calls() -> list[RankCall]:
            configs, timeout = self._rank_configs(cell, settings), self.timeout
            if self.options.reads_whole(cell):
                # With a new order, it does not meet what earlier trials left in the page cache.
                seed = secrets.randbits(31)
                configs = [replace(config, seed=seed) for config in configs]
                timeout *= _TUNING_TIMEOUT if searching else 1
            return [RankCall(run_trial, (c, window_s, epochs, consumer), timeout) for c in configs]

        if cell.world_size == 1:
            return self._alone(cell, *calls())
        if (ranks := self._on_ranks(cell, calls())).status != "ok":
            return ranks
        one_epoch = cell.cache != WARM and not self.options.reads_whole(cell)
        values = combine(ranks.value, whole_epochs=bool(epochs) or one_epoch)
        least_read = values.pop("least_read")
        values["doubt"] = values["doubt"] or doubt(cell.cache, values, least_read)
        if scaling:
            if (alone := self._on_ranks(cell, calls()[:1])).status != "ok":
                return alone
            values["alone_per_s"] = alone.value[0]["samples_per_s"]
            values["doubt"] = values["doubt"] or alone.value[0]["doubt"]
        return Outcome("ok", value=values)

    def check(self, cell: Cell, settings: Settings) -> Outcome:
        if (key := _check_key(cell, settings)) not in self._checks:
            if cell.world_size == 1:
                known = self._compared.setdefault((cell.loader, cell.workload), {})
                if (outcome := self.run(entry.check, cell, settings, {**known})).value:
                    known |= outcome.value.pop("known", {})
            else:
                configs = self._rank_configs(cell, settings)
                calls = [RankCall(entry.check, (config,), self.timeout) for config in configs]
                if (outcome := self._on_ranks(cell, calls)).value:
                    outcome = self.run(check_ranks, cell, settings, outcome.value)
            if outcome.status == "ok" and (chosen := self._check_choices(cell)).status != "ok":
                outcome = chosen
            self._checks[key] = outcome
        return self._checks[key]

    def check_together(self, cells: Mapping[Cell, Settings]) -> None:
        """Checks are not timed, so they may overlap. One that fails so is repeated alone."""
        shares: dict[bool, dict[str, Cell]] = {True: {}, False: {}}
        for cell, settings in cells.items():
            if _is_plain(cell):
                shares[settings.get("workers") == 0][_check_key(cell, settings)] = cell
        for on_one_core, own in shares.items():
            new = {key: cell for key, cell in own.items() if key not in self._checks}
            if (width := min(len(new), self._cores, len(new) if on_one_core else 2)) < 2:
                continue
            with ThreadPoolExecutor(width) as pool:
                [*pool.map(self.check, new.values(), map(cells.__getitem__, new.values()))]
            for key in new:
                if self._checks[key].status in ("failed", "timeout"):
                    del self._checks[key]

    def _check_choices(self, cell: Cell) -> Outcome:
        """Our loader draws a transform's random choices itself, and alike for every copy."""
        has_transform = {"transform", "eval_transform"} & {*self.options.view}
        if cell.loader != OURS or cell.workload == "raw" or not has_transform:
            return Outcome("ok")
        if cell.workload not in self._checks:
            alone = replace(cell, world_size=1, device=CPU)
            self._checks[cell.workload] = self.run(entry.check_distribution, alone, {})
        return self._checks[cell.workload]

    def proven(self, cell: Cell, run: Callable[[], Outcome], referenced: bool = True) -> Outcome:
        """Runs it until its cache state is beyond doubt, and notes the machine's speed."""
        for _ in range(_ATTEMPTS):
            if (outcome := self._steadier.run(run, cell.cache, referenced)).status != "ok":
                break
            if not (unproven := outcome.value.pop("doubt", "")):
                break
            outcome = Outcome("failed", unproven)
        return outcome

    def trial(self, cell: Cell, stage: str, settings: Settings) -> Trial:
        name, value = swept(cell)
        epochs = value if name == "epochs" else 0
        # The search compares neighbours in time, and needs no reference. But if its first trial
        # is also its last, that is the cell's first round.
        searching = stage == "tuning" and bool(self.log.of(cell, stage))
        window_s = self.options.budget.window_s / (2 if searching else 1)
        run = partial(
            self.time, cell, settings, window_s, epochs, not searching, searching=searching
        )
        outcome = self.proven(cell, run, referenced=not searching)
        if searching and outcome.value:
            outcome.value.pop("waits_ms")
        return self.log.add(cell, stage, settings, outcome)
