"""A timed job: settles its cells, and times them in interleaved rounds."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from feedrate.adapters import NO_PAIR, mismatch
from feedrate.adapters.access import SHUFFLED
from feedrate.adapters.contract import Settings
from feedrate.bench.cells import COLD, UNKNOWN, WARM, Cell, CopyKey, describe
from feedrate.bench.isolation import Outcome
from feedrate.bench.plan import main_cells, side_cells
from feedrate.bench.runner import Runner
from feedrate.bench.scratch_copy import NO_ROOM
from feedrate.bench.timing import select_settings
from feedrate.bench.trials import Trial
from feedrate.console import counted, say, status
from feedrate.errors import Unsupported

# From the trials of some cells in one stage, the ids of those that need another round.
Race = Callable[[Sequence[Trial]], set[str]]
_UNCHECKED_S = 60  # a job that is cut off repeats the searches that no check has followed


def _reader(cell: Cell) -> tuple[CopyKey, str, str, str]:
    return cell.copy, cell.loader, cell.access, cell.cache


class Session:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._log, self._options = runner, runner.log, runner.options
        self._remarks: dict[Cell, str] = {}
        self._reading: dict[tuple[CopyKey, str, str, str], Settings] = {}
        # A cell that failed starts afresh. The others keep their trials.
        failed = {row["cell"] for row in self._log.faults}
        failed |= {row["cell"] for row in self._log.rows if NO_ROOM in row["reason"]}
        self._log.keep(lambda row: row["cell"] not in failed)
        self._log.save()

    def refuse(self, copy: CopyKey, images: str, reason: str) -> None:
        # An earlier attempt may have begun on a node that had room for the copy.
        self._log.keep(lambda row: Cell.from_columns(row).copy != copy)
        cells: Iterable[Cell] = main_cells(self._options, copy, images)
        if copy[0] in self._options.remote:  # as the rows of the copies that were made there
            cells = dict.fromkeys(replace(cell, cache=UNKNOWN) for cell in cells)
        for cell in cells:
            why = mismatch(cell.format, cell.loader) or reason
            self._tell(self._log.add(cell, "check", {}, Outcome("unsupported", why)))

    def measure(self, copies: Mapping[CopyKey, str], worth_a_round: Race) -> None:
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
            unchecked = any(not self._log.of(cell) for cell in cells if not plan[cell])
            self._settle([cell for cell in cells if not plan[cell]], plan, settled)
            self._settle(cells, plan, settled)
            passed = {cell: found for cell in cells if (found := settled[cell]) is not None}
            least = {cell: self._least_rounds(cell, plan[cell], settled) for cell in passed}
            most = {cell: self._most_rounds(cell) for cell in passed if not plan[cell]}
            # A race that an earlier job has ended is not taken up again.
            is_new = any(len(self._log.of(cell, "round")) < least[cell] for cell in passed)
            self.race(passed, "round", least, most if is_new or unchecked else {}, worth_a_round)

    def _least_rounds(
        self, cell: Cell, main: Cell | None, settled: dict[Cell, Settings | None]
    ) -> int:
        budget = self._options.budget
        if cell.sweep:
            return budget.rounds
        if not main:
            return budget.least_rounds_of(cell.cache)
        # If the defaults won, the main cell's rounds serve.
        return 0 if settled[cell] == settled[main] else budget.default_rounds

    def _most_rounds(self, cell: Cell) -> int:
        budget = self._options.budget
        return budget.most_projected_rounds if self._options.reads_whole(cell) else budget.rounds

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

        if doubts.get(WARM) and not doubts.get(COLD) and self._options.state(images) == COLD:
            wanted = [cell for cell in wanted if cell.cache != WARM]  # it would be cold once more
        plan: dict[Cell, Cell | None] = {}
        for main in wanted:
            plan[allowed(main)] = None
            plan |= {allowed(side): allowed(main) for side in side_cells(self._options, main)}
        return plan

    def _settle(
        self, cells: list[Cell], plan: dict[Cell, Cell | None], settled: dict[Cell, Settings | None]
    ) -> None:
        """Note each cell's settings, once they have passed the check; or None, if it is out.

        Searches are timed, so they take turns. Their checks wait, and then run side by side.
        """
        self._runner.find_search_spaces(cell for cell in cells if not self._log.of(cell, "check"))
        searched, since = dict[Cell, list[Settings]](), time.monotonic()
        for cell in cells:
            if (main := plan[cell]) and main not in settled:
                self._settle([main], plan, settled)
            start = settled[main] if main else self._reading.get(_reader(cell), {})
            if start is not None and cell not in settled and not self._log.of(cell, "check"):
                searched |= self._search(cell, start, is_side_cell=bool(main))
            if time.monotonic() - since > _UNCHECKED_S:
                self._check(searched)
                searched, since = {}, time.monotonic()
        self._check(searched)
        for cell in (cell for cell in cells if cell not in settled):
            main, checks = plan[cell], self._log.of(cell, "check")
            is_out = self._log.is_out(cell) or (main and settled[main] is None)
            settled[cell] = None if is_out else checks[0]["settings"]
            if cell.workload == "raw" and not main and not is_out:
                self._reading[_reader(cell)] = checks[0]["settings"]

    def _search(
        self, cell: Cell, start: Settings, is_side_cell: bool
    ) -> dict[Cell, list[Settings]]:
        """The cell with the settings to check; or nothing, if it is out."""
        self._log.keep(lambda row: row["cell"] != cell.id)
        status(f"{self._name(cell.columns())}: tuning", plain=False)
        if (outcome := self._runner.search_space(cell)).status == "ok":
            if not is_side_cell:
                return {cell: select_settings.search(self._runner, cell, outcome.value, start)}
            try:
                return {cell: select_settings.for_side_cell(cell, outcome.value, start)}
            except Unsupported as refusal:
                outcome = Outcome("unsupported", str(refusal))
        self._tell(self._log.add(cell, "check", start if is_side_cell else {}, outcome))
        return {}

    def _check(self, searched: dict[Cell, list[Settings]]) -> None:
        if searched:
            status(f"checking {counted(len(searched), 'cell')}", plain=False)
        self._runner.check_together({cell: own[0] for cell, own in searched.items()})
        for cell, candidates in searched.items():
            settings, outcome = select_settings.first_to_pass(self._runner, cell, candidates)
            if outcome.status == "ok" and cell in self._remarks:
                notes = filter(None, (self._remarks[cell], outcome.value["note"]))
                outcome = replace(outcome, value=outcome.value | {"note": "; ".join(notes)})
            row = self._log.add(cell, "check", settings, outcome)
            if outcome.status != "ok":
                self._tell(row)
            elif [trial["settings"] for trial in self._log.of(cell, "tuning")] == [settings]:
                self._count_as_round(cell)

    def _count_as_round(self, cell: Cell) -> None:
        """The search's only trial. Nothing was chosen for its rate, so it holds no luck."""
        (trial,) = self._log.of(cell, "tuning")
        if trial["status"] == "ok":
            self._log.restage(trial, "round")
            self._tell(self._log.rows[-1])

    def race(
        self,
        cells: dict[Cell, Settings],
        stage: str,
        least: Mapping[Cell, int],
        most: Mapping[Cell, int],
        racing: Race,
    ) -> None:
        """Interleaves the cells, each round in another order, so that drift hits all alike.

        Each gets its `least` rounds. Those in `most` get up to that many while they are `racing`.
        """
        for number in range(max([*least.values(), *most.values()], default=0)):
            order = [cell for cell in cells if not self._log.is_out(cell)]
            done = [row for cell in order if cell in most for row in self._log.of(cell, stage)]
            may_go_on = any(least[cell] <= number < most.get(cell, 0) for cell in order)
            open_ids = racing(done) if may_go_on else set()
            start = number // 2 % max(len(order), 1)
            for cell in (order[start:] + order[:start])[:: -1 if number % 2 else 1]:
                rounds = most.get(cell, 0) if cell.id in open_ids else 0
                due = len(self._log.of(cell, stage)) <= number < max(least[cell], rounds)
                if due:
                    self._tell(self._runner.trial(cell, stage, cells[cell]))

    def final(self, cells: dict[Cell, Settings], undecided: Race) -> None:
        budget = self._options.budget
        least = dict.fromkeys(cells, budget.final_rounds)
        self.race(cells, "final", least, dict.fromkeys(cells, budget.most_final_rounds), undecided)

    def _name(self, row: Trial) -> str:
        several = len({storage for storage, _, _ in self._runner.folders}) > 1
        what = f"{row['storage']}: {describe(row)}" if several else describe(row)
        return f"{what}, defaults" if self._options.budget.tuning_s and not row["tuned"] else what

    def _tell(self, row: Trial) -> None:
        if row["status"] == "ok":
            counts = self._options.budget.rounds > 1 or row["stage"] == "final"
            which = f" ({row['stage']} {row['round']})" if counts else ""
            status(f"{self._name(row)}: {row['samples_per_s']:,.0f} samples/s{which}")
        elif not row["reason"].startswith(NO_PAIR):
            say(f"{self._name(row)}: {row['status']}: {row['reason']}")
