"""What became of each cell between two runs, and whether that is a regression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from feedrate.bench.cells import FAULTS, Cell
from feedrate.bench.trials import Trial
from feedrate.loaders import CPU
from feedrate.report.comparison_statistics import Family, Pair, Shift, shifts

PASSED, REGRESSED, UNDECIDED = 0, 1, 2  # exit statuses
_ALIKE = 1.05  # datasets whose sizes are within this factor ask for the same work
_MACHINE = ("processor", "system", "cores")


@dataclass(frozen=True)
class Result:
    """One cell in one run."""

    cell: Cell
    status: str
    reason: str = ""
    rate: float = 0.0
    rounds: Sequence[Trial] = ()
    final: Sequence[Trial] = ()


@dataclass(frozen=True)
class Results:
    """One run. All but `cells` is empty where its file is missing."""

    cells: Mapping[str, Result]
    recommendation: Mapping[str, Any] = field(default_factory=dict)
    dataset: Mapping[str, Any] = field(default_factory=dict)  # id, records and bytes
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def trials(self) -> list[Trial]:
        return [trial for result in self.cells.values() for trial in result.rounds]

    @property
    def tuned(self) -> bool:
        return any(result.cell.tuned for result in self.cells.values())


@dataclass(frozen=True)
class Change:
    """A cell that both runs have. If it is ok in both, it has a shift or else an obstacle."""

    earlier: Result
    later: Result
    shift: Shift | None = None
    obstacle: str = ""

    @property
    def broke(self) -> bool:
        return self.earlier.status == "ok" and self.later.status in FAULTS


@dataclass(frozen=True)
class Comparison:
    earlier: Results
    later: Results
    changes: Sequence[Change]
    families: Mapping[Family, Shift]
    threshold: float  # in percent

    def slowed(self, shift: Shift | None) -> bool:
        return bool(shift and shift.significant and -100 * math.expm1(shift.net) > self.threshold)

    @property
    def status(self) -> int:
        every = [*(change.shift for change in self.changes), *self.families.values()]
        if any(change.broke for change in self.changes) or any(map(self.slowed, every)):
            return REGRESSED
        return PASSED if any(change.shift for change in self.changes) else UNDECIDED


def epoch(run: Results, cells: Sequence[str]) -> tuple[float, float]:
    """The samples that a typical trial reads from, and the bytes of each."""
    trials = [run.cells[cell].rounds[0] for cell in cells]
    sizes = (1e6 * trial["mb_per_s"] / trial["samples_per_s"] for trial in trials)
    return median(trial["epoch_samples"] for trial in trials), median(sizes)


def timed_in_both(earlier: Results, later: Results) -> list[str]:
    timed = (name for name, result in later.cells.items() if result.rounds)
    return [name for name in timed if name in earlier.cells and earlier.cells[name].rounds]


def _unlike_data(earlier: Results, later: Results, cells: Sequence[str]) -> bool:
    """Another seed gives another table, but the same work."""
    sizes = [*zip(epoch(earlier, cells), epoch(later, cells), strict=True)]
    if earlier.dataset and later.dataset:
        if earlier.dataset["id"] == later.dataset["id"]:
            del sizes[0]  # shards of another size end the timed subset elsewhere
        sizes += [(earlier.dataset[key], later.dataset[key]) for key in ("records", "bytes")]
    return any(max(pair) > _ALIKE * min(pair) for pair in sizes)


def _obstacle(earlier: Result, later: Result, unlike_data: bool, unlike_presets: bool) -> str:
    before, after = earlier.rounds[-1], later.rounds[-1]
    if unlike_data:
        return "the datasets differ"
    if earlier.cell.nodes != later.cell.nodes or any(before[k] != after[k] for k in _MACHINE):
        return "the machines differ"
    if later.cell.device != CPU and before["gpu"] != after["gpu"]:
        return "the GPUs differ"
    if earlier.cell.images != later.cell.images:
        return "the variants differ"
    # In `quick`, an untuned cell has our first guess. Beside a tuned one, its library's defaults.
    return "the presets differ" * (unlike_presets and before["settings"] != after["settings"])


def compare(earlier: Results, later: Results, threshold: float) -> Comparison:
    timed = timed_in_both(earlier, later)
    unlike = (bool(timed) and _unlike_data(earlier, later, timed), earlier.tuned != later.tuned)
    obstacles, pairs = {}, {}
    for name in timed:
        one, other = earlier.cells[name], later.cells[name]
        obstacles[name] = _obstacle(one, other, *unlike)
        if not obstacles[name]:
            finals = Pair(one.final, other.final)
            pairs[other.cell] = finals if all(finals) else Pair(one.rounds, other.rounds)
    found, families = shifts(pairs)
    changes = [
        Change(earlier.cells[name], result, found.get(result.cell), obstacles.get(name, ""))
        for name, result in later.cells.items()
        if name in earlier.cells
    ]
    return Comparison(earlier, later, changes, families, threshold)
