"""How each cell changed between two runs, and whether that is a regression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from feedrate.adapters import CPU
from feedrate.bench.cells import FAULTS, Cell
from feedrate.bench.trials import Trial
from feedrate.report.compare.significance import Family, Pair, Shift, shifts

PASSED, REGRESSED, UNDECIDED = 0, 1, 2  # exit statuses
_ALIKE = 1.05  # datasets whose sizes are within this factor ask for the same work
_MACHINE = ("processor", "system", "cores")


@dataclass(frozen=True)
class CellResult:
    """One cell in one run."""

    cell: Cell
    status: str
    reason: str = ""
    rate: float = 0.0
    rounds: Sequence[Trial] = ()
    final: Sequence[Trial] = ()


@dataclass(frozen=True)
class RunResults:
    """One run. All but `cells` is empty where its file is missing."""

    cells: Mapping[str, CellResult]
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
class CellChange:
    """A cell that both runs have. If it is ok in both, it has a shift or the reason for none."""

    earlier: CellResult
    later: CellResult
    shift: Shift | None = None
    incomparable: str = ""

    @property
    def broke(self) -> bool:
        return self.earlier.status == "ok" and self.later.status in FAULTS


@dataclass(frozen=True)
class Comparison:
    earlier: RunResults
    later: RunResults
    changes: Sequence[CellChange]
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


def epoch_size(run: RunResults, cells: Sequence[str]) -> tuple[float, float]:
    """The samples that a typical trial reads from, and the bytes of each."""
    trials = [run.cells[cell].rounds[0] for cell in cells]
    sizes = (1e6 * trial["mb_per_s"] / trial["samples_per_s"] for trial in trials)
    return median(trial["epoch_samples"] for trial in trials), median(sizes)


def timed_in_both(earlier: RunResults, later: RunResults) -> list[str]:
    timed = (name for name, result in later.cells.items() if result.rounds)
    return [name for name in timed if name in earlier.cells and earlier.cells[name].rounds]


def _unlike_data(earlier: RunResults, later: RunResults, cells: Sequence[str]) -> bool:
    """Another seed gives another table, but the same work."""
    sizes = [*zip(epoch_size(earlier, cells), epoch_size(later, cells), strict=True)]
    if earlier.dataset and later.dataset:
        if earlier.dataset["id"] == later.dataset["id"]:
            del sizes[0]  # shards of another size end the timed subset elsewhere
        sizes += [(earlier.dataset[key], later.dataset[key]) for key in ("records", "bytes")]
    return any(max(pair) > _ALIKE * min(pair) for pair in sizes)


def _why_incomparable(
    earlier: CellResult, later: CellResult, unlike_data: bool, unlike_presets: bool
) -> str:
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
    if unlike_presets and before["settings"] != after["settings"]:
        return "the presets differ"
    return ""


def compare(earlier: RunResults, later: RunResults, threshold: float) -> Comparison:
    timed = timed_in_both(earlier, later)
    unlike_data = bool(timed) and _unlike_data(earlier, later, timed)
    reasons, pairs = {}, {}
    for name in timed:
        one, other = earlier.cells[name], later.cells[name]
        reasons[name] = _why_incomparable(one, other, unlike_data, earlier.tuned != later.tuned)
        if not reasons[name]:
            finals = Pair(one.final, other.final)
            pairs[other.cell] = finals if all(finals) else Pair(one.rounds, other.rounds)
    found, families = shifts(pairs)
    changes = [
        CellChange(earlier.cells[name], result, found.get(result.cell), reasons.get(name, ""))
        for name, result in later.cells.items()
        if name in earlier.cells
    ]
    return Comparison(earlier, later, changes, families, threshold)
