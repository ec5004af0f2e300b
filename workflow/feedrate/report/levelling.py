"""From trials to an estimate of each cell's rate, with the machine's drift taken out."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from feedrate.bench.cells import Cell
from feedrate.bench.trials import Trial, hardware
from feedrate.report.statistics import CLOSE, Estimate, Rounds, estimates, places

Series = tuple[str, str]  # a cell's id, and the stage


def _timed(trials: Sequence[Trial]) -> list[Trial]:
    return [t for t in trials if t["stage"] in ("round", "final") and t["status"] == "ok"]


def _job(trial: Trial) -> str:
    return "final" if trial["stage"] == "final" else trial["format"]


def level(trials: Sequence[Trial]) -> dict[Series, Estimate]:
    kinds: defaultdict[tuple[str, ...], defaultdict[Series, list[Trial]]]
    kinds = defaultdict(lambda: defaultdict(list))
    references: defaultdict[str, list[float]] = defaultdict(list)
    for trial in _timed(trials):
        work = (trial[key] for key in ("storage", "workload", "access", "cache", "world_size"))
        kinds[hardware(trial), *work][trial["cell"], trial["stage"]].append(trial)
        references[hardware(trial)].append(trial["reference_per_s"])
    found: dict[Series, Estimate] = {}
    for (machine, *_), series in kinds.items():
        rounds = {
            key: Rounds(
                [t["samples_per_s"] for t in own], [t["reference_per_s"] for t in own], _job(own[0])
            )
            for key, own in series.items()
        }
        found |= estimates(rounds, geometric_mean(references[machine]))
    return found


def usual_speed(trials: Sequence[Trial]) -> float:
    """The reference trial's rate that results are levelled to."""
    return geometric_mean([trial["reference_per_s"] for trial in _timed(trials)] or [1])


def undecided(trials: Sequence[Trial]) -> set[str]:
    """The cells of a final that share a place with one that is over 5% faster or slower."""
    found = {cell: estimate for (cell, _), estimate in level(trials).items()}
    rankings = {trial["cell"]: Cell.from_columns(trial).ranking for trial in trials}
    shared: defaultdict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    for ranking in set(rankings.values()):
        for cell, place in places(
            {c: e for c, e in found.items() if rankings[c] == ranking}
        ).items():
            shared[ranking, place][cell] = found[cell].rate
    wide = (own for own in shared.values() if max(own.values()) >= CLOSE * min(own.values()))
    return {cell for own in wide for cell in own}


def drift(trials: Sequence[Trial]) -> float:
    """The reference trial's rate in the fastest job, over that in the slowest."""
    jobs: defaultdict[str, list[float]] = defaultdict(list)
    for trial in _timed(trials):
        jobs[_job(trial)].append(trial["reference_per_s"])
    speeds = [*map(geometric_mean, jobs.values())] or [1.0]
    return max(speeds) / min(speeds)
