"""What a loader's module provides to the benchmark, and what it is given."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedrate.formats.dataset import Dataset
from feedrate.loaders import CPU
from feedrate.loaders import access as patterns
from feedrate.loaders.order import epoch_order, share
from feedrate.loaders.samples import Samples

if TYPE_CHECKING:
    from feedrate.workloads.work import Work

Batch = dict[str, Any]
Settings = dict[str, Any]

# Extra outputs of a batch for the delivery check. The pipeline is otherwise the one that is timed.
STORED = "proof: stored"  # each sample's stored bytes, by field
CHOSEN = "proof: chosen"  # what was chosen at random for each sample, such as its crop
RESIZING = "proof: filter"  # that of its pictures, unless it is bilinear
STORED_LABELS = "proof: labels"  # where a user's function has put others in their place

BUFFER = "shuffle_buffer"  # the setting's name, in every loader that has one
REQUESTS = "requests"  # likewise, for the requests that a reader keeps in flight
DIRECT = "direct"  # ours, for reading windows past the page cache
PARALLELISM = ("workers", "threads")  # a loader has one of them
READER, NATIVE = "reader", "native"  # on S3, a native reader sends one request at a time
# DALI's external source runs on the consumer's clock. Where one epoch is timed from its start, it
# must not go on to fill its buffers from the next.
EACH_EPOCH = "reset_each_epoch"
GPU_DECODING = "gpu_decoding"  # in our loader, the share of the JPEGs that nvJPEG decodes
HARDWARE_LOAD, SMOOTH_CHROMA = "hw_decoder_load", "jpeg_fancy_upsampling"  # of DALI's decoder
BUFFERS_IN_A_TRIAL = 10  # a larger buffer would only measure memory


@dataclass(frozen=True)
class Task:
    samples: Samples
    workload: str
    batch_size: int
    seed: int
    cores: int
    settings: Settings = field(default_factory=dict)
    proof: bool = False
    access: str = patterns.SHUFFLED
    cold: bool = False
    rank: int = 0
    world_size: int = 1
    function: str = ""  # the user's, in place of `train`
    device: str = CPU  # or this rank's GPU, such as "cuda:1"
    first_epoch: int = 0  # where a plugin's loader takes up a training

    @property
    def on_gpu(self) -> bool:
        return self.device != CPU

    @property
    def dataset(self) -> Dataset:
        return self.samples.dataset

    @property
    def custom(self) -> str:
        return self.function if self.workload == "train" else ""

    def work(self, ours: bool = True) -> "Work":
        from feedrate.workloads.work import work_for  # the job itself does without torch

        scaled = self.settings.get("scaled_decoding", False)
        chosen = (self.dataset.manifest.schema, self.samples.fields, self.samples.view, self.custom)
        return work_for(*chosen, ours=ours, scaled=scaled)

    @property
    def scales(self) -> bool:
        """Whether `scaled_decoding` has any bearing."""
        from feedrate.workloads.pictures import Pictures

        return self.workload != "raw" and isinstance(self.work().step, Pictures)

    @property
    def remote(self) -> bool:
        return self.dataset.manifest.remote

    @property
    def shuffle(self) -> bool:
        return self.access == patterns.SHUFFLED

    @property
    def on_demand(self) -> bool:
        """Whether each batch is a request that nothing may foresee."""
        return patterns.request_size(self.access) is not None

    @cached_property
    def requests(self) -> list[range]:
        return patterns.requests(self.access, len(self.samples), self.seed)

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        """The samples of one epoch, over all ranks."""
        return np.concatenate([np.arange(r.start, r.stop) for r in self.requests])

    @property
    def most(self) -> int:
        """The samples of the rank that has most, when they are dealt evenly."""
        return -(-len(self.indices) // self.world_size)

    @property
    def own(self) -> int:
        """This rank's samples, when they are dealt one by one."""
        return share(len(self.samples), self.batch_size, self.rank, self.world_size, "partial")

    @property
    def batches(self) -> int:
        return -(-self.most // self.batch_size)

    def order(self, epoch: int) -> list[int]:
        """This rank's samples, for a library that reads them one by one."""
        whole = epoch_order(len(self.samples), self.shuffle, self.seed, epoch)
        return whole[self.rank :: self.world_size].tolist()

    def buffer(self, wanted: int) -> int:
        """The nearest size of a shuffle buffer that is allowed.

        On S3 every trial is a whole epoch from its start, so filling a buffer is on the clock.
        """
        return max(
            1,
            min(
                wanted,
                len(self.samples) // self.world_size // (1 if self.remote else BUFFERS_IN_A_TRIAL),
            ),
        )

    def buffers(self, readers: int = 1) -> list[int]:
        """The sizes that are worth a try, for a buffer that is split among `readers`."""
        usual = self.buffer(max(4, 2 * readers) * self.batch_size)
        return [usual, max(1, usual // 2)]

    def parallelism(self) -> list[int]:
        """Counts of threads or workers. A device is only kept busy by many reads at once."""
        return [self.cores * n for n in ((1, 2, 4) if self.cold else (1, 2))]


class Feed(Protocol):
    queue: int  # how many batches can be ready before the consumer asks
    note: str  # anything about how it runs that the user should know

    def __iter__(self) -> Iterator[Batch]:
        """This rank's part of one epoch. If it is shuffled, in a new order each time."""

    # With several ranks:
    #   size(epoch) -> int, the samples that this rank will deliver.


class Adapter(Protocol):
    def choices(self, task: Task) -> dict[str, list[Any]]:
        """Each setting's values that are worth a try, the likeliest best first."""

    def defaults(self, task: Task) -> Settings:
        """What someone gets who sets only what the library requires."""

    def feed(self, task: Task) -> AbstractContextManager[Feed]:
        """Raise `Unsupported` for a true limit of the library or the machine."""

    # Optional:
    #   undecodable(task, beat) -> list[str], the samples to blame when the decoder fails.
    #   prepare(task), which imports what it needs before any clock starts.
    #   CACHING: the settings with which it keeps a copy of remote data; or ALWAYS_CACHES.
    #   IDLE: for a setting, the other setting and its value that leave it without effect.
