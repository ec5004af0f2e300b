"""`train` on L, on the CPU: against DALI and Pillow, and from one core to two."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from feedrate.bench.isolation import isolated
from feedrate.bench.subject import Subject
from feedrate.bench.trial import run_trial
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, fastest, in_turns


def _confined(subject: Subject) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: subject.cores])
    return run_trial(subject, 1.0)["samples_per_s"]


def on_cores(ours: Rival, cores: int) -> float:
    subject = ours.runner.subject(ours.cell, ours.settings | {"threads": cores})
    outcome = isolated(_confined, replace(subject, cores=cores), timeout=ours.runner.timeout)
    if outcome.status != "ok":
        raise SystemExit(outcome.reason)
    return outcome.value


def measure(bench: Bench) -> Iterator[Ratio]:
    folders = {name: bench.converted(bench.table("L"), name) for name in ("files", "tar")}
    rivals = {"ours": (ours := Rival(bench, folders["tar"], "feedrate", "train"))}
    for name, folder in folders.items():
        rivals[f"DALI on {name}"] = Rival(bench, folder, "dali", "train")
        rivals[f"torch with Pillow on {name}"] = Rival(bench, folder, "torch", "train")
    rates = in_turns(rivals, bench.rounds)
    for peer, target in (("DALI", 1.5), ("torch", 2)):
        best = fastest({name: own for name, own in rates.items() if name.startswith(peer)})
        yield Ratio("`train` on L", best, rates["ours"], rates[best], target)

    most = len(os.sched_getaffinity(0))
    counts = [cores for cores in (1, 2, 4, 8, 16, 32, 64) if cores <= most]
    rates = in_turns({str(n): partial(on_cores, ours, n) for n in counts}, bench.rounds)
    for cores in counts[1:]:
        target_ = 1.8 if cores == 2 else None
        yield Ratio(
            f"`train` on {cores} cores", "itself on 1", rates[str(cores)], rates["1"], target_
        )
