"""Which cells a run measures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from feedrate.adapters import CPU, OURS, TORCH, YOURS
from feedrate.adapters.access import SHUFFLED, request_size
from feedrate.bench.cells import COLD, PRESETS, WARM, Cell, CopyKey, Preset
from feedrate.formats.variants import ORIGINAL

SWEEPS = ("batch_size", "workers", "prefetch", "epochs")
CACHED = "cached"  # not the user's to sweep: a library's own cache of remote shards
AUTO = "auto"
_FRAMES_A_BATCH, _BYTES_A_BATCH = 16, 2**27


@dataclass(frozen=True)
class BenchOptions:
    """The settings that matter to a timed job."""

    loaders: Sequence[str]
    workloads: Sequence[str]
    preset: str
    batch_size: int
    seed: int = 0
    cache: str = WARM  # the state that training would meet
    too_large: Sequence[str] = ()  # ways to store images that `cache=auto` has made cold
    memory: int = 0  # that training leaves to the page cache; 0 until it is known
    exceeding: Sequence[str] = ()  # ways to store images in which the whole source exceeds that
    source_records: int = 0  # in the measured split, whatever `limit` has left out
    access: Sequence[str] = (SHUFFLED,)
    sweep: Mapping[str, Sequence[int]] = field(default_factory=dict)
    world_size: Sequence[int] = (1,)
    nodes: int = 1
    cluster: bool = False  # ranks are started by srun
    remote: Sequence[str] = ()  # the storages on S3, and Cassandra
    view: Mapping[str, Any] = field(default_factory=dict)  # see `ReadOptions`
    train_function: str = ""
    eval_function: str = ""
    fit_batch: bool = False  # no batch size was given, so a smaller one may do for large samples
    device: str = CPU  # where `train` and `eval` deliver
    baseline: str = ""  # the function that returns the user's present loader
    baseline_beside: Sequence[str] = ()  # the copy in whose job that loader is timed

    def on_a_machine(self, memory: int, sizes: Mapping[str, float]) -> "BenchOptions":
        """Settles `auto`, given the size of the whole source in each way to store its images."""
        memory = self.memory or memory
        exceeding = sorted(images for images, size in sizes.items() if size > memory)
        options = replace(self, memory=memory, exceeding=exceeding)
        if self.cache != AUTO:
            return options
        return replace(options, cache=COLD if ORIGINAL in exceeding else WARM, too_large=exceeding)

    def reads_whole(self, cell: Cell) -> bool:
        """Whether its trials are the first part of an epoch over all shards."""
        epochs = request_size(cell.access) is None and cell.loader != YOURS
        on_disk = cell.cache != WARM and cell.storage not in self.remote
        return epochs and on_disk and cell.images in self.exceeding

    def for_samples(self, size: float, frames: int) -> "BenchOptions":
        """Given a sample's stored bytes, and a clip's frames or 0."""
        most = _FRAMES_A_BATCH / frames if frames else _BYTES_A_BATCH / max(size, 1)
        if not self.fit_batch or most >= self.batch_size:
            return self
        return replace(self, batch_size=2 ** int(math.log2(max(most, 1))))

    @property
    def budget(self) -> Preset:
        return PRESETS[self.preset]

    @property
    def libraries(self) -> list[str]:
        """Those that only some runs need, and that each trial would import on the clock."""
        used = self.baseline or {"transform", "eval_transform"} & {*self.view}
        is_safe = self.device == CPU  # what they import may start CUDA, which a fork would break
        found = ["torchvision.transforms.v2", "timm.data"] if used and is_safe else []
        return [*found, "tensorstore", "h5py", "tifffile"] if "window" in self.view else found

    def function(self, workload: str) -> str:
        """The user's function for this workload. `raw` reads the same fields as `train`."""
        return self.eval_function if workload == "eval" else self.train_function

    def state(self, images: str) -> str:
        return COLD if images in self.too_large else self.cache


def main_cells(options: BenchOptions, copy: CopyKey, images: str) -> Iterator[Cell]:
    storage, format, variant = copy
    for access in options.access:
        size = request_size(access)
        # A request is timed without decoding, which would hide its latency.
        for workload in ["raw"] if size else options.workloads:
            states = (WARM, COLD) if workload == "raw" else (options.state(images),)
            ranks = [1] if size else options.world_size
            loaders = [*options.loaders]
            if (workload, access, copy) == ("train", SHUFFLED, (*options.baseline_beside,)):
                loaders.append(YOURS)
            for world_size, cache, loader in product(ranks, states, loaders):
                if loader == YOURS and world_size > 1:
                    continue
                yield Cell(
                    storage=storage,
                    format=format,
                    variant=variant,
                    images=images,
                    loader=loader,
                    workload=workload,
                    access=access,
                    cache=cache,
                    batch_size=size or options.batch_size,
                    world_size=world_size,
                    device=CPU if workload == "raw" else options.device,
                    nodes=min(options.nodes, world_size),
                    tuned=bool(options.budget.tuning_s) and not size,
                )


def side_cells(options: BenchOptions, cell: Cell) -> Iterator[Cell]:
    """Those that are shown beside a main cell: the library's defaults, and the sweeps."""
    if cell.loader == YOURS:
        return
    if cell.tuned:
        yield replace(cell, tuned=False)
    if cell.access == SHUFFLED and cell.cache == options.state(cell.images):
        if cell.storage in options.remote and cell.format == "tar" and cell.loader in (TORCH, OURS):
            yield replace(cell, sweep=f"{CACHED}=1")
        for name, values in options.sweep.items():
            for value in values:
                point = replace(cell, sweep=f"{name}={value}")
                if name == "batch_size":
                    point = replace(point, batch_size=value)
                # A second epoch finds the first in the cache.
                yield replace(point, cache=WARM) if name == "epochs" else point


def swept(cell: Cell) -> tuple[str, int]:
    name, _, value = cell.sweep.partition("=")
    return name, int(value or 0)
