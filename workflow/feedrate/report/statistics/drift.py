"""From trials to an estimate of each cell's rate, with the machine's drift taken out."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from feedrate.bench.trials import Trial, hardware, is_disturbed
from feedrate.report.statistics.intervals import Estimate, Rounds, estimates

Series = tuple[str, str]  # a cell's id, and the stage


def _timed(trials: Sequence[Trial]) -> list[Trial]:
    return [t for t in trials if t["stage"] in ("round", "final") and t["status"] == "ok"]


def job_of(trial: Trial) -> str:
    """Cells of one job took turns."""
    return "final" if trial["stage"] == "final" else trial["job"] or trial["format"]


def counted(rounds: Sequence[Trial]) -> list[Trial]:
    """Those that no other program disturbed, if they are enough for an interval."""
    calm = [trial for trial in rounds if not is_disturbed(trial, trial["cache"])]
    return calm if len(calm) >= 2 else [*rounds]


def level(trials: Sequence[Trial]) -> dict[Series, Estimate]:
    """Each cell's estimate, levelled together with those that do the same work."""
    by_work: defaultdict[tuple[str, ...], defaultdict[Series, list[Trial]]]
    by_work = defaultdict(lambda: defaultdict(list))
    references: defaultdict[str, list[float]] = defaultdict(list)
    for trial in _timed(trials):
        work = (trial[key] for key in ("storage", "workload", "access", "cache", "world_size"))
        by_work[hardware(trial), *work][trial["cell"], trial["stage"]].append(trial)
        references[hardware(trial)].append(trial["reference_per_s"])
    found: dict[Series, Estimate] = {}
    for (machine, *_), series in by_work.items():
        rounds = {key: Rounds.of(counted(own), job_of(own[0])) for key, own in series.items()}
        found |= estimates(rounds, geometric_mean(references[machine]))
    return found


def usual_speed(trials: Sequence[Trial]) -> float:
    """The reference trial's rate that results are levelled to."""
    return geometric_mean([trial["reference_per_s"] for trial in _timed(trials)] or [1])


def drift(trials: Sequence[Trial]) -> float:
    """The reference trial's rate in the fastest job, over that in the slowest."""
    jobs: defaultdict[str, list[float]] = defaultdict(list)
    for trial in _timed(trials):
        jobs[job_of(trial)].append(trial["reference_per_s"])
    speeds = [*map(geometric_mean, jobs.values())] or [1.0]
    return max(speeds) / min(speeds)
