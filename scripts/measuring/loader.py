"""Times a cell's generated loader.py and the loader that was benchmarked, in turns."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from feedrate import loaders, machine
from feedrate.bench.isolation import isolated
from feedrate.bench.subject import Subject
from feedrate.bench.trial import run_trial
from feedrate.config import TIMEOUT_S
from feedrate.errors import FeedrateError
from feedrate.formats.dataset import Dataset
from feedrate.loaders.contract import Task
from feedrate.loaders.samples import Samples
from feedrate.pipeline import take_home
from feedrate.records.windows import View
from feedrate.report.loader_code import loader_code

_BENCHMARKED, _GENERATED = "the benchmark's loader", "loader.py"


class _Generated:
    """loader.py as an adapter, and as its feed."""

    note = ""

    def __init__(self, folder: str) -> None:
        sys.path.insert(0, folder)
        tempfile.tempdir = folder  # a trial's process is ended before it can clear up
        self._module = import_module("generated_loader")

    @contextmanager
    def feed(self, task: Task) -> Iterator["_Generated"]:
        settings, self._loader = task.settings, self._module.make_loader(None, 0, 1)
        prefetch = settings.get("prefetch", 2)
        self.queue = settings["workers"] * prefetch if "workers" in settings else prefetch + 1
        yield self

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)


@dataclass(frozen=True)
class _Whole(Subject):
    """On the whole split, which loader.py reads. The benchmark takes the first few shards."""

    code: str = ""  # the folder of the generated file, if that is to be timed

    @property
    def adapter(self) -> Any:
        return _Generated(self.code) if self.code else loaders.load(self.loader)

    def task(self, proof: bool = False) -> Task:
        task = super().task(proof)
        dataset = Dataset(task.dataset.manifest, task.dataset.split)
        return replace(task, samples=Samples(dataset, task.samples.view))


def measure(outdir: Path, cell: str, rounds: int, window_s: float) -> None:
    recipe = take_home.recipe_for(outdir, cell)
    row = recipe.row
    if row["world_size"] > 1 or row["stage_s"] or row["access"] not in ("shuffled", "sequential"):
        raise FeedrateError(f"{row['cell']}: choose a cell of epochs, with one rank, not staged.")
    work = {key: row[key] for key in "loader workload batch_size settings access cache".split()}
    read: dict[str, Any] = {"view": View(**recipe.view), "function": recipe.function or ""}
    subject = _Whole(
        recipe.manifest.folder, seed=recipe.seed, cores=machine.cores(), **work, **read
    )
    rates: dict[str, list[float]] = {_BENCHMARKED: [], _GENERATED: []}
    cpu_ms: dict[str, list[float]] = {name: [] for name in rates}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "generated_loader.py").write_text(loader_code(recipe))
        turns = [(_BENCHMARKED, subject), (_GENERATED, replace(subject, code=folder))]
        for number in range(rounds):
            for name, own in turns[:: -1 if number % 2 else 1]:
                outcome = isolated(run_trial, own, window_s, timeout=TIMEOUT_S)
                if outcome.status != "ok":
                    raise FeedrateError(f"{name}: {outcome.status}: {outcome.reason}")
                rates[name].append(outcome.value["samples_per_s"])
                cpu_ms[name].append(1000 * outcome.value["cpu_s"] / outcome.value["samples"])
    print(f"{row['cell']}\n{'reported':24}{row['samples_per_s']:10,.0f} samples/s")
    for name, found in rates.items():
        print(
            f"{name:24}{median(found):10,.0f} samples/s ({min(found):,.0f} to {max(found):,.0f}), "
            f"{median(found) / row['samples_per_s']:.2f} of the reported, "
            f"{median(cpu_ms[name]):.3g} CPU ms a sample"
        )
    ratios = (ours / theirs for theirs, ours in zip(*rates.values(), strict=True))
    print(f"{_GENERATED} gives {median(ratios):.2f} of {_BENCHMARKED}, round by round")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/measure loader", description=__doc__)
    parser.add_argument("outdir", type=Path, help="the results of a run")
    parser.add_argument("cell", nargs="*", help="such as tar+dali (default: the recommended cell)")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--seconds", type=float, default=2, help="the least that a warm trial takes"
    )
    given = parser.parse_args()
    try:
        measure(given.outdir, " ".join(given.cell), max(given.rounds, 1), given.seconds)
    except FeedrateError as error:
        sys.exit(f"scripts/measure loader: {error}")


if __name__ == "__main__":
    main()
