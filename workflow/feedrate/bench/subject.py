"""What a fresh process needs in order to build the loader under test."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from feedrate import loaders
from feedrate.bench.cells import WARM, enough_samples, measured_split
from feedrate.bench.staging import Staged
from feedrate.errors import Unsupported
from feedrate.formats import BASELINE
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.loaders import CPU
from feedrate.loaders.access import SHUFFLED, slice_of
from feedrate.loaders.contract import NATIVE, READER, REQUESTS, Adapter, Settings, Task
from feedrate.loaders.samples import Samples
from feedrate.records.windows import View
from feedrate.storage import Location, S3Path


def enough(samples: Samples, cores: int, batch_size: int) -> int:
    return enough_samples(cores, batch_size, samples.mean_bytes)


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
    folder: Location | Staged
    loader: str  # or the plugin that stands in for it
    workload: str
    batch_size: int
    seed: int
    cores: int
    settings: Settings = field(default_factory=dict)
    access: str = SHUFFLED
    cache: str = WARM
    rank: int = 0
    world_size: int = 1
    view: View = field(default_factory=View)
    function: str = ""
    device: str = CPU

    def is_serial(self, manifest: Manifest) -> bool:
        """Whether it asks S3 for one sample at a time, so that a usual epoch would take hours."""
        loose = manifest.format == BASELINE and self.settings.get(REQUESTS) == 1
        return loose or self.settings.get(READER) == NATIVE

    @property
    def caches(self) -> bool:
        caching = getattr(self.adapter, "CACHING", {})
        always = getattr(self.adapter, "ALWAYS_CACHES", False)
        return isinstance(self.folder, S3Path) and bool(
            always or caching.items() & self.settings.items()
        )

    @property
    def adapter(self) -> Adapter:
        return loaders.load(self.loader)

    def task(self, proof: bool = False) -> Task:
        manifest = Manifest.load(
            self.folder.here() if isinstance(self.folder, Staged) else self.folder
        )
        records = slice_of(self.access)
        readers = self.cores * self.world_size
        wanted = records.stop if records else enough_samples(readers, self.batch_size)
        if self.is_serial(manifest):
            readers, wanted = 1, self.batch_size * self.world_size
        dataset = Dataset(manifest, *choose_sample(manifest, readers, wanted))
        samples = Samples.timed(dataset, self.view, bool(self.function))
        if (fewer := enough(samples, readers, self.batch_size)) < wanted and not records:
            smaller = Dataset(manifest, *choose_sample(manifest, readers, fewer))
            with suppress(Unsupported):  # its videos may all be too short
                samples = Samples(smaller, samples.view)
        if len(samples) < self.world_size:
            raise Unsupported(f"{self.world_size} ranks cannot share {len(samples)} samples")
        if records and records.stop > len(samples):
            raise Unsupported(f"the slice ends past the {len(samples):,} samples of the split")
        work = (self.workload, self.batch_size, self.seed, self.cores, self.settings)
        how = (proof, self.access, self.cache != WARM, self.rank, self.world_size)
        return Task(samples, *work, *how, self.function, self._claim_device())

    def _claim_device(self) -> str:
        if self.device == CPU or self.workload == "raw":
            return CPU
        from feedrate.loaders import gpu  # the job itself does without torch

        return gpu.claim()


@dataclass(frozen=True)
class Offer:
    """What can be set in a loader."""

    choices: dict[str, list[Any]]
    defaults: Settings
    largest_buffer: int
    idle: dict[str, tuple[str, Any]]
    caching: Settings = field(default_factory=dict)

    @property
    def first_guess(self) -> Settings:
        return {name: values[0] for name, values in self.choices.items()}

    def effective(self, settings: Settings) -> Settings:
        """Without the settings that others leave idle."""
        idle = {name for name, (other, value) in self.idle.items() if settings.get(other) == value}
        return {name: value for name, value in settings.items() if name not in idle}


def offer(subject: Subject) -> Offer:
    adapter, task = subject.adapter, subject.task()
    largest, idle = task.buffer(len(task.samples)), getattr(adapter, "IDLE", {})
    return Offer(
        adapter.choices(task),
        adapter.defaults(task),
        largest,
        idle,
        getattr(adapter, "CACHING", {}),
    )
