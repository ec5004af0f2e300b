"""What a fresh process needs in order to build the loader under test."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from feedrate.adapters import CPU
from feedrate.adapters.access import SHUFFLED, slice_of
from feedrate.adapters.contract import NATIVE, READER, REQUESTS, Adapter, Settings, Task
from feedrate.adapters.loading import load_adapter
from feedrate.bench.cells import WARM, enough_samples, enough_windows, measured_split
from feedrate.bench.isolation import Outcome, attempt, heartbeat
from feedrate.bench.scratch_copy import Staged
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.errors import Unsupported
from feedrate.formats import spec_of
from feedrate.loader.samples import Samples
from feedrate.loader.window_samples import WindowSamples
from feedrate.records.spans import NO_FILE
from feedrate.records.tiling import TILE
from feedrate.records.windows import ReadOptions
from feedrate.storage import Location, S3Path
from feedrate.workloads.recipes import common_fields

_MOST_WINDOWS = 1 << 24  # a trial lists its samples


def enough(samples: Samples, cores: int, batch_size: int) -> int:
    if isinstance(samples, WindowSamples) and len(samples) < samples.grid.total:
        return len(samples)  # as they were chosen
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
class TrialConfig:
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
    view: ReadOptions = field(default_factory=ReadOptions)
    function: str = ""
    device: str = CPU
    baseline: str = ""
    source_records: int = 0  # of the measured split, if a trial must meet all of the source
    memory: int = 0  # that training leaves to the page cache

    def is_serial(self, manifest: Manifest) -> bool:
        """Whether it asks S3 for one sample at a time, so that a usual epoch would take hours."""
        loose = spec_of(manifest.format).file_per_payload and self.settings.get(REQUESTS) == 1
        return loose or self.settings.get(READER) == NATIVE

    @property
    def caches(self) -> bool:
        adapter = self.adapter
        keeps = adapter.always_caches or bool(adapter.caching.items() & self.settings.items())
        return keeps and isinstance(self.folder, S3Path)

    @property
    def adapter(self) -> Adapter:
        return load_adapter(self.loader)

    def task(self, proof: bool = False, timed: bool = False) -> Task:
        """It has only the first shards, unless it is `timed` on a source that exceeds memory."""
        manifest = Manifest.load(
            self.folder.here() if isinstance(self.folder, Staged) else self.folder
        )
        whole = timed and bool(self.source_records)
        view = common_fields(manifest.schema, self.view, self.workload, bool(self.function))
        choose = self._windows if manifest.schema.tiling else self._records
        samples, records = choose(manifest, view, whole), slice_of(self.access)
        if len(samples) < self.world_size:
            raise Unsupported(f"{self.world_size} ranks cannot share {len(samples)} samples")
        if records and records.stop > len(samples):
            raise Unsupported(f"the slice ends past the {len(samples):,} samples of the split")
        return Task(
            samples=samples,
            workload=self.workload,
            batch_size=self.batch_size,
            seed=self.seed,
            cores=self.cores,
            settings=self.settings,
            proof=proof,
            access=self.access,
            cold=self.cache != WARM,
            whole=whole,
            rank=self.rank,
            world_size=self.world_size,
            function=self.function,
            device=self._claim_device(),
            baseline=self.baseline,
        )

    def _records(self, manifest: Manifest, view: ReadOptions, whole: bool) -> Samples:
        records, readers = slice_of(self.access), self.cores * self.world_size
        wanted = records.stop if records else enough_samples(readers, self.batch_size)
        if self.is_serial(manifest):
            readers, wanted = 1, self.batch_size * self.world_size
        split, shards = choose_sample(manifest, readers, wanted)
        samples = Samples(Dataset(manifest, split, None if whole else shards), view)
        fewer = enough(samples, readers, self.batch_size)
        if fewer < wanted and not (records or whole):
            smaller = Dataset(manifest, *choose_sample(manifest, readers, fewer))
            with suppress(Unsupported):  # its videos may all be too short
                samples = Samples(smaller, view)
        return samples

    def _windows(self, manifest: Manifest, view: ReadOptions, whole: bool) -> Samples:
        """Where our loader reads tiles whole, they lie far apart, or a batch would share tiles."""
        every = WindowSamples(Dataset(manifest, measured_split(manifest.splits)), view)
        grid, readers = every.grid, self.cores * self.world_size
        cost = every.mean_bytes * grid.read_per_byte(every.names, grid.shifts(self.seed, 0))
        count = _MOST_WINDOWS if whole else enough_windows(readers, self.batch_size, cost)
        if records := slice_of(self.access):
            return WindowSamples(every.dataset, view, (min(records.stop, grid.total), 1))
        count = min(count, grid.total)
        apart = whole or (every.dataset.spans[TILE]["file"] == NO_FILE).any()
        step = grid.total // count if apart else 1
        while math.gcd(step, grid.total) > 1:  # or it might keep to one column of the grid
            step -= 1
        return WindowSamples(every.dataset, view, (count, step))

    def _claim_device(self) -> str:
        if self.device == CPU or self.workload == "raw":
            return CPU
        from feedrate.loader import gpu  # the job itself does without torch

        return gpu.claim()


@dataclass(frozen=True)
class SearchSpace:
    """What can be set in a loader, and the values that are worth a try."""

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


def search_space(config: TrialConfig) -> SearchSpace:
    adapter, task = config.adapter, config.task(timed=True)
    checked = config.task() if task.whole else task  # on which a shuffle is judged
    choices, largest = adapter.choices(task), checked.buffer(len(checked.samples))
    return SearchSpace(choices, adapter.defaults(task), largest, adapter.idle, adapter.caching)


def search_spaces(*configs: TrialConfig) -> list[Outcome]:
    found = []
    for config in configs:
        found.append(attempt(search_space, (config,)))
        heartbeat()
    return found
