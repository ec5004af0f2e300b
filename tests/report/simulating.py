"""Runs of the benchmark on an imagined machine that drifts as a shared one does."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from feedrate.bench.cells import PRESETS, Cell
from feedrate.bench.trials import COLUMNS
from feedrate.report.compare.changes import REGRESSED, CellResult, RunResults, compare

FORMATS = ("files", "tar", "tfrecord", "recordio", "zarr", "tiledb")
LOADERS = ("torch", "dali", "feedrate")
KINDS = (("train", "warm"), ("raw", "warm"), ("raw", "cold"))
_DRIFT = math.log(1.4)
_CONSTANT = dict.fromkeys(COLUMNS) | {
    **dict.fromkeys(("seconds", "cpu_s", "build_s", "first_batch_s", "samples"), 1),
    **dict.fromkeys(("wait_p50_s", "wait_p99_s", "bytes_read", "steady_samples"), 0),
    "status": "ok",
    "reason": "",
    "stage": "round",
    "job": "all formats",
    "epoch_samples": 1000,
    "versions": {"simplejpeg": "1.9.0", "torch": "2.13.0"},
    "processor": "EPYC",
    "system": "Linux x86_64",
    "cores": 2,
    "memory_bytes": 16_000_000_000,
}


class Machine:
    """From run to run, its processor and its disk each drift by up to 40%.

    Within a run they wander by job and by round. Cells follow them to differing degrees, a round
    has 6% of noise, one round in a hundred meets a hiccup, and a third of searches end elsewhere.
    """

    def __init__(self, seed, preset="standard", formats=FORMATS, noise=0.06):
        self._random, self._preset, self._noise = (
            np.random.default_rng(seed),
            PRESETS[preset],
            noise,
        )
        self.cells = {}  # each with how far it follows the processor and the disk, and its rounds
        for format, (workload, cache), loader in product(formats, KINDS, LOADERS):
            work = {"workload": workload, "cache": cache, "batch_size": 128}
            cell = Cell(storage="local", format=format, loader=loader, tuned=False, **work)
            disk = (cache == "cold") * np.clip(LOADERS.index(loader) / 2 + self._normal(0.2), 0, 1)
            follows = ((1 - disk) * self._random.uniform(0.7, 1), disk)
            wins = loader == "feedrate"
            rounds = self._preset.rounds if wins else self._preset.least_rounds_of(cache)
            if self._preset.tuning_s:
                self.cells[cell] = (*follows, self._preset.default_rounds)
            self.cells[replace(cell, tuned=bool(self._preset.tuning_s))] = (*follows, rounds)
        self._columns = {cell: _CONSTANT | cell.columns() for cell in self.cells}

    def _normal(self, spread):
        return spread * self._random.standard_normal()

    def run(self, speed=lambda cell: 1, **columns):
        random, normal = self._random, self._normal
        machine, jobs, results = random.choice([-0.5, -0.2, 0.2, 0.5], 2) * _DRIFT, {}, {}
        for cell, (on_processor, on_disk, count) in self.cells.items():
            if (job := (cell.format, cell.workload, cell.cache)) not in jobs:
                jobs[job] = (machine[0] + normal(0.06), machine[1] + normal(0.08), normal(0.03))
            processor, disk, shared = jobs[job]
            settings = {"prefetch": 2 + 2 * (cell.tuned and random.random() < 0.2)}
            own = shared + on_disk * disk + normal(0.02 if settings["prefetch"] == 2 else 0.05)
            rounds = []
            for _ in range(count):
                now = processor + normal(0.04)
                noise = normal(self._noise) - (random.random() < 0.01) * random.uniform(0.2, 0.5)
                rate = 1000 * speed(cell) * math.exp(own + on_processor * now + noise)
                values = {"samples_per_s": rate, "mb_per_s": rate / 10, "settings": settings}
                values["reference_per_s"] = 500 * math.exp(now + normal(0.02))
                rounds.append(self._columns[cell] | values | columns)
            results[rounds[0]["cell"]] = CellResult(cell, "ok", "", rate, rounds)
        return RunResults(results)


def _one_cell(cell):
    return (cell.format, cell.loader, cell.workload) == ("tar", "feedrate", "train")


SLOWED = {
    "nothing": lambda cell: False,
    "every cell": lambda cell: True,
    "a loader": lambda cell: cell.loader == "feedrate",
    "a format": lambda cell: cell.format == "tar",
    "one cell": _one_cell,
}


def alarms(what, tries, speed=0.75, **machine):
    """The share of comparisons that find a regression."""
    found = 0
    for seed in range(tries):
        own = Machine(seed, **machine)
        later = own.run(lambda cell: speed if SLOWED[what](cell) else 1)
        found += compare(own.run(), later, 10).status == REGRESSED
    return found / tries


if __name__ == "__main__":
    print("| slower |", " | ".join(PRESETS), "|\n|---|---|---|---|")
    for what, speed in [*product(SLOWED, [0.75]), ("a format", 0.5), ("one cell", 0.5)]:
        tries = 400 if what == "nothing" else 50
        shares = (f"{alarms(what, tries, speed, preset=preset):.1%}" for preset in PRESETS)
        label = what if what == "nothing" else f"{what}, by {1 - speed:.0%}"
        print(f"| {label} |", " | ".join(shares), "|", flush=True)
