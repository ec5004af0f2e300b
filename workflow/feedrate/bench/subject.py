"""What a fresh process needs in order to build the loader under test."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedrate import loaders
from feedrate.bench.cells import measured_split
from feedrate.errors import Unsupported
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.loaders.contract import Adapter, Task


def enough_samples(cores: int, batch_size: int) -> int:
    """Past this size, more data would only make the benchmark longer."""
    return cores * max(4096, 32 * batch_size)


def choose_sample(manifest: Manifest, cores: int, batch_size: int) -> tuple[str, int]:
    """The split to measure, and how many of its first shards: as many for each worker."""
    split = measured_split(manifest.splits)
    shards = [shard for shard in manifest.shards if shard.split == split]
    for count in range(cores, len(shards), cores):
        if shards[count - 1].stop - shards[0].start >= enough_samples(cores, batch_size):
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
        dataset = Dataset(manifest, *choose_sample(manifest, self.cores, self.batch_size))
        work = (self.workload, self.batch_size, self.seed, self.cores)
        return Task(dataset, *work, settings=self.settings, proof=proof)


def choices(subject: Subject) -> dict[str, list[Any]]:
    return subject.adapter.choices(subject.task())
