"""What a fresh process needs in order to build the loader under test."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedrate import loaders
from feedrate.bench.cells import WARM, enough_samples, measured_split
from feedrate.errors import Unsupported
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.loaders.access import SHUFFLED, slice_of
from feedrate.loaders.contract import Adapter, Settings, Task


def choose_sample(manifest: Manifest, cores: int, samples: int) -> tuple[str, int]:
    """The split to measure, and how many of its first shards: as many for each worker."""
    split = measured_split(manifest.splits)
    shards = [shard for shard in manifest.shards if shard.split == split]
    for count in range(cores, len(shards), cores):
        if shards[count - 1].stop - shards[0].start >= samples:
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
    settings: Settings = field(default_factory=dict)
    access: str = SHUFFLED
    cache: str = WARM

    @property
    def adapter(self) -> Adapter:
        return loaders.load(self.loader)

    def task(self, proof: bool = False) -> Task:
        manifest = Manifest.load(self.folder)
        if [(f.name, f.optional) for f in manifest.schema.payloads] != [("image", False)]:
            raise Unsupported("the benchmark takes records of one image, with or without a label")
        records = slice_of(self.access)
        wanted = records.stop if records else enough_samples(self.cores, self.batch_size)
        dataset = Dataset(manifest, *choose_sample(manifest, self.cores, wanted))
        if records and records.stop > len(dataset):
            raise Unsupported(f"the slice ends past the {len(dataset):,} records of the split")
        work = (self.workload, self.batch_size, self.seed, self.cores, self.settings)
        return Task(dataset, *work, proof, self.access, cold=self.cache != WARM)


@dataclass(frozen=True)
class Offer:
    """What can be set in a loader."""

    choices: dict[str, list[Any]]
    defaults: Settings
    largest_buffer: int
    idle: dict[str, tuple[str, Any]]

    @property
    def first_guess(self) -> Settings:
        return {name: values[0] for name, values in self.choices.items()}

    def effective(self, settings: Settings) -> Settings:
        """Without the settings that others leave idle."""
        idle = {name for name, (other, value) in self.idle.items() if settings.get(other) == value}
        return {name: value for name, value in settings.items() if name not in idle}


def offer(subject: Subject) -> Offer:
    adapter, task = subject.adapter, subject.task()
    largest, idle = task.buffer(len(task.dataset)), getattr(adapter, "IDLE", {})
    return Offer(adapter.choices(task), adapter.defaults(task), largest, idle)
