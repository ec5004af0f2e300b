"""`train` and `raw` on L as tar, from one core up."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from feedrate import machine
from feedrate.bench.isolation import isolated
from feedrate.bench.timing.trial import run_trial
from feedrate.bench.trial_config import TrialConfig
from speed.cells import CellFailed, Rival
from speed.data import Bench
from speed.ratios import Failure, Figure, Ratio, in_turns


def _confined(subject: TrialConfig) -> float:
    """A core's second hyperthread is taken only when every core has a thread."""
    cpus = [cpu for cpu in chain(*zip_longest(*machine.cpus_by_core())) if cpu is not None]
    os.sched_setaffinity(0, cpus[: subject.cores])
    return run_trial(subject, 1.0)["samples_per_s"]


def _on_cores(ours: Rival, cores: int) -> float:
    subject = ours.runner.trial_config(ours.cell, ours.settings | {"threads": cores})
    return ours.sound(
        isolated(_confined, replace(subject, cores=cores), timeout=ours.runner.timeout)
    )


def scaling(ours: Rival, rounds: int, on_two: float | None = None) -> Iterator[Ratio | Figure]:
    """`on_two` is the target for two cores."""
    what, counts = f"`{ours.cell.workload}`", [2**n for n in range(7) if 2**n <= machine.cores()]
    rates = in_turns({f"{what} on {n}": partial(_on_cores, ours, n) for n in counts}, rounds)
    one, *others = rates.values()
    yield Figure(f"{what} on 1 core", one, "samples/s")
    for cores, own in zip(counts[1:], others, strict=True):
        yield Ratio(
            f"{what} on {cores} cores", "itself on 1", own, one, on_two if cores == 2 else None
        )


def measure(bench: Bench) -> Iterator[Ratio | Figure | Failure]:
    folder = bench.converted(bench.table("L"), "tar")
    for workload in ("train", "raw"):
        try:
            yield from scaling(Rival(bench, folder, "feedrate", workload), bench.rounds)
        except CellFailed as failure:
            yield Failure(f"`{workload}` by cores", str(failure))
