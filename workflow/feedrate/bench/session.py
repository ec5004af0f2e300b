"""A timed job: settles its cells, and times them in interleaved rounds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median

from feedrate.adapters import NO_PAIR, mismatch
from feedrate.adapters.access import SHUFFLED
from feedrate.adapters.contract import Settings
from feedrate.bench.cells import UNKNOWN, Cell, CopyKey, describe
from feedrate.bench.isolation import Outcome
from feedrate.bench.plan import main_cells, side_cells
from feedrate.bench.runner import Runner
from feedrate.bench.scratch_copy import NO_ROOM
from feedrate.bench.timing import select_settings
from feedrate.bench.trials import Trial
from feedrate.console import say

_FAR_BEHIND = 0.75  # a cell's best round, as a share of the leader's usual one

Undecided = Callable[[Sequence[Trial]], set[str]]


class Session:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._log, self._options = runner, runner.log, runner.options
        self._remarks: dict[Cell, str] = {}
        self._reading: dict[tuple[CopyKey, str, str, str], Settings] = {}
        # A cell that failed starts afresh. The others keep their trials.
        failed = {row["cell"] for row in self._log.faults}
        failed |= {row["cell"] for row in self._log.rows if NO_ROOM in row["reason"]}
        self._log.keep(lambda row: row["cell"] not in failed)

    def refuse(self, copy: CopyKey, images: str, reason: str) -> None:
        # An earlier attempt may have begun on a node that had room for the copy.
        self._log.keep(lambda row: Cell.from_columns(row).copy != copy)
        cells: Iterable[Cell] = main_cells(self._options, copy, images)
        if copy[0] in self._options.remote:  # as the rows of the copies that were made there
            cells = dict.fromkeys(replace(cell, cache=UNKNOWN) for cell in cells)
        for cell in cells:
            why = mismatch(cell.format, cell.loader) or reason
            self._tell(self._log.add(cell, "check", {}, Outcome("unsupported", why)))

    def measure(self, copies: Mapping[CopyKey, str]) -> None:
        """Every cell of these copies. Each comes with how it stores images."""
        plan: dict[Cell, Cell | None] = {}
        for copy, images in copies.items():
            plan |= self._plan(copy, images)
        # The cache may not allow what it did when the job first ran.
        ids = {cell.id for cell in plan}
        self._log.keep(lambda r: r["cell"] in ids or Cell.from_columns(r).copy not in copies)

        def work(cell: Cell) -> tuple[bool, str, str, str, int]:
            """`raw` comes first, as its trials are short and find how a reader is best set."""
            return cell.workload != "raw", cell.workload, cell.access, cell.cache, cell.world_size

        settled: dict[Cell, Settings | None] = {}
        for _, group in groupby(sorted(plan, key=work), work):
            cells = [*group]
            for cell in cells:
                self._settle(cell, plan, settled)
            passed = {cell: found for cell in cells if (found := settled[cell]) is not None}
            most = {cell: self._rounds(cell, plan[cell], settled) for cell in passed}
            self.time(passed, "round", most, self._options.budget.laggard_rounds)

    def _rounds(self, cell: Cell, main: Cell | None, settled: dict[Cell, Settings | None]) -> int:
        if not main or cell.sweep:
            return self._options.budget.rounds_of(cell.workload)
        if settled[cell] == settled[main]:  # the defaults won, so the main cell's rounds serve
            return 0
        return self._options.budget.rounds_of(cell.workload, defaults=True)

    def _plan(self, copy: CopyKey, images: str) -> dict[Cell, Cell | None]:
        """The cells as the cache allows them, each with the main cell that it stands beside."""
        wanted = [*main_cells(self._options, copy, images)]
        usual = replace(
            wanted[0], access=SHUFFLED, batch_size=self._options.batch_size, world_size=1
        )
        doubts = self._runner.doubts(usual)

        def allowed(cell: Cell) -> Cell:
            if doubt := doubts.get(cell.cache):
                states = " or ".join(state for state in doubts if doubts[state] == doubt)
                cell = replace(cell, cache=UNKNOWN)
                self._remarks[cell] = f"not proven {states}: {doubt}"
            return cell

        plan: dict[Cell, Cell | None] = {}
        for main in wanted:
            plan[allowed(main)] = None
            plan |= {allowed(side): allowed(main) for side in side_cells(self._options, main)}
        return plan

    def _settle(
        self, cell: Cell, plan: dict[Cell, Cell | None], settled: dict[Cell, Settings | None]
    ) -> None:
        """Note the cell's settings, once they have passed the check; or None, if it is out."""
        if cell in settled:
            return
        if main := plan[cell]:
            self._settle(main, plan, settled)
        reader = (cell.copy, cell.loader, cell.access, cell.cache)
        if self._log.is_out(cell) or (main and settled[main] is None):
            settled[cell] = None
            return
        if not (checks := self._log.of(cell, "check")):
            self._log.keep(lambda row: row["cell"] != cell.id)
            settings: Settings = {}
            if (outcome := self._runner.search_space(cell)).status == "ok":
                find = select_settings.for_side_cell if main else select_settings.best
                start = settled[main] if main else self._reading.get(reader)
                settings, outcome = find(self._runner, cell, outcome.value, start or {})
            if outcome.status == "ok" and cell in self._remarks:
                notes = filter(None, (self._remarks[cell], outcome.value["note"]))
                outcome = replace(outcome, value=outcome.value | {"note": "; ".join(notes)})
            checks = [self._log.add(cell, "check", settings, outcome)]
            if outcome.status != "ok":
                self._tell(checks[0])
        settled[cell] = checks[0]["settings"] if checks[0]["status"] == "ok" else None
        if cell.workload == "raw" and not main:
            self._reading[reader] = checks[0]["settings"]

    def time(
        self, cells: dict[Cell, Settings], stage: str, most: Mapping[Cell, int], least: int
    ) -> None:
        """Interleave the cells, each round from another start, so that drift hits all alike.

        A cell gets `most` rounds, or only `least` if it is far behind.
        """
        order, rounds = list(cells), max(most.values(), default=0)
        for number in range(rounds):
            start = number * len(order) // rounds
            behind = self._far_behind(order, stage) if number >= least else set()
            for cell in order[start:] + order[:start]:
                due = len(self._log.of(cell, stage)) <= number < most[cell]
                if due and cell not in behind and not self._log.is_out(cell):
                    self._tell(self._runner.trial(cell, stage, cells[cell]))

    def final(self, cells: dict[Cell, Settings], undecided: Undecided) -> None:
        """The usual rounds; then more for the cells that `undecided` names, up to a limit."""
        budget = self._options.budget
        self.time(cells, "final", dict.fromkeys(cells, budget.final_rounds), budget.final_rounds)
        for rounds in range(budget.final_rounds + 1, budget.most_final_rounds + 1):
            ids = undecided(self._log.rows) if cells else set()
            order = [cell for cell in cells if cell.id in ids and not self._log.is_out(cell)]
            for cell in order[:: -1 if rounds % 2 else 1]:
                if len(self._log.of(cell, "final")) < rounds:
                    self._tell(self._runner.trial(cell, "final", cells[cell]))

    def _far_behind(self, cells: Iterable[Cell], stage: str) -> set[Cell]:
        rates = {c: [t["samples_per_s"] or 0 for t in self._log.of(c, stage)] or [0] for c in cells}
        leaders: dict[str, float] = {}
        for cell, own in rates.items():
            leaders[cell.ranking] = max(leaders.get(cell.ranking, 0), median(own))
        return {c for c, own in rates.items() if max(own) < _FAR_BEHIND * leaders[c.ranking]}

    def _tell(self, row: Trial) -> None:
        if row["reason"].startswith(NO_PAIR):
            return
        several = len({storage for storage, _, _ in self._runner.folders}) > 1
        what = f"{row['storage']}: {describe(row)}" if several else describe(row)
        if self._options.budget.tuning_s and not row["tuned"]:
            what += ", defaults"
        if row["status"] != "ok":
            say(f"{what}: {row['status']}: {row['reason']}")
        else:
            which = f" ({row['stage']} {row['round']})" if self._options.budget.rounds > 1 else ""
            say(f"{what}: {row['samples_per_s']:,.0f} samples/s{which}")
