"""What a fresh process needs in order to build the loader under test."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedrate import loaders
from feedrate.errors import Unsupported
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.loaders.contract import Adapter, Task

_SAMPLES_A_CORE = 4096


def choose_sample(manifest: Manifest, cores: int) -> tuple[str, int]:
    """The split to measure, and how many of its first shards.

    Past a size, more data would only make the benchmark longer. Loaders that stream need the same
    number of shards for each worker.
    """
    split = "train" if "train" in manifest.splits else next(iter(manifest.splits))
    shards = [shard for shard in manifest.shards if shard.split == split]
    for count in range(cores, len(shards), cores):
        if shards[count - 1].stop - shards[0].start >= _SAMPLES_A_CORE * cores:
            return split, count
    return split, len(shards)


@dataclass(frozen=True)
class Subject:
    folder: Path
    loader: str
    workload: str
    batch_size: int
    seed: int
    cores: int
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def adapter(self) -> Adapter:
        return loaders.load(self.loader)

    def task(self, proof: bool = False) -> Task:
        manifest = Manifest.load(self.folder)
        if [(f.name, f.optional) for f in manifest.schema.payloads] != [("image", False)]:
            raise Unsupported("the benchmark takes records of one image, with or without a label")
        dataset = Dataset(manifest, *choose_sample(manifest, self.cores))
        work = (self.workload, self.batch_size, self.seed, self.cores)
        return Task(dataset, *work, settings=self.settings, proof=proof)


def choices(subject: Subject) -> dict[str, list[Any]]:
    return subject.adapter.choices(subject.task())
