"""What a loader's module provides to the benchmark, and what it is given."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.adapters import CPU
from feedrate.adapters import access as patterns
from feedrate.adapters.spec import Spec, base_spec
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.loader.batch import Batch
from feedrate.loader.order import Share, share
from feedrate.loader.samples import Samples
from feedrate.records.roles import PICTURES
from feedrate.workloads.spec import TRANSFORM_CONTENT, Workload

Settings = dict[str, Any]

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
    whole: bool = False  # all shards of a source that exceeds memory, and not only the first
    rank: int = 0
    world_size: int = 1
    function: str = ""  # the user's, in place of `train` or `eval`
    device: str = CPU  # or this rank's GPU, such as "cuda:1"
    first_epoch: int = 0  # where a plugin's loader takes up a training
    baseline: str = ""  # the function that returns the user's present loader

    @property
    def on_gpu(self) -> bool:
        return self.device != CPU

    @property
    def dataset(self) -> Dataset:
        return self.samples.dataset

    @property
    def custom(self) -> str:
        return self.function if self.workload != "raw" else ""

    @property
    def work(self) -> Workload:
        return self.spec.workload

    @cached_property
    def spec(self) -> Spec:
        """For torch and DALI, without a reader and a decoder."""
        spec = base_spec(
            self.dataset.manifest,
            self.samples.view,
            self.workload,
            self.custom,
            self.settings,
            self.samples.subset,
            split=self.dataset.split,
            batch_size=self.batch_size,
            seed=self.seed,
            shuffle=self.shuffle,
            device=self.device,
            shards=len(self.dataset.shards),
            proof=self.proof,
        )
        # No loader is timed on scalars, which take no reading, but a user's function gets them.
        return spec if self.custom else replace(spec, scalars=())

    @property
    def scales(self) -> bool:
        """Whether `scaled_decoding` has any bearing."""
        return self.work.content == PICTURES

    @property
    def transforms(self) -> bool:
        return self.work.content == TRANSFORM_CONTENT

    @property
    def last_batch(self) -> str:
        """The default, unless the ranks cannot take equal steps."""
        even = Share(len(self.samples), self.batch_size, self.rank, self.world_size, "even")
        return "even" if even.can_be_even else "partial"

    @property
    def remote(self) -> bool:
        return self.dataset.manifest.remote

    @property
    def served(self) -> bool:
        """Whether a server has the data, so that the page cache has none of it."""
        return self.remote or self.dataset.manifest.in_database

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
    def own(self) -> int:
        """The samples that this rank delivers in an epoch."""
        return share(len(self.samples), self.batch_size, self.rank, self.world_size, "partial")

    @property
    def batches(self) -> int:
        """Those of the rank that has most samples."""
        return -(-len(self.indices) // (self.world_size * self.batch_size))

    def buffer(self, wanted: int) -> int:
        """The nearest size of a shuffle buffer that is allowed.

        On S3 every trial is a whole epoch from its start, so filling a buffer is on the clock.
        """
        most = len(self.samples) // self.world_size // (1 if self.remote else BUFFERS_IN_A_TRIAL)
        return max(1, min(wanted, most))

    def buffers(self, readers: int = 1) -> list[int]:
        """The sizes that are worth a try, for a buffer that is split among `readers`."""
        usual = self.buffer(max(4, 2 * readers) * self.batch_size)
        return [usual, max(1, usual // 2)]

    def parallelism(self) -> list[int]:
        """Counts of threads or workers. A device is only kept busy by many reads at once."""
        return [self.cores * n for n in ((1, 2, 4) if self.cold else (1, 2))]


@dataclass
class Feed:
    loader: Iterable[Batch]
    queue: int = 0  # how many batches can be ready before the consumer asks
    note: str = ""  # anything about how it runs that the user should know
    own_batches: int = 0  # in an epoch, where that is the user's and not the task's

    def __iter__(self) -> Iterator[Batch]:
        """This rank's part of one epoch. If it is shuffled, in a new order each time."""
        return iter(self.loader)


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """The `ADAPTER` of a loader's module.

    Its functions raise `Unsupported` for a true limit of the library or the machine.
    """

    feed: Callable[[Task], AbstractContextManager[Feed]]
    # Each setting's values that are worth a try, the likeliest best first.
    choices: Callable[[Task], dict[str, list[Any]]]
    # What someone gets who sets only what the library requires.
    defaults: Callable[[Task], Settings]
    # Imports what it needs, before any clock starts.
    prepare: Callable[[Task], None] = lambda task: None
    # The samples to blame when the decoder fails. It calls the function while work goes on.
    undecodable: Callable[[Task, Callable[[], None]], list[str]] = lambda task, progress: []
    # For a setting, the other setting and its value that leave it without effect.
    idle: dict[str, tuple[str, Any]] = field(default_factory=dict)
    caching: Settings = field(default_factory=dict)  # with these, it keeps a copy of remote data
    always_caches: bool = False


@dataclass(frozen=True, kw_only=True)
class SpecAdapter(Adapter):
    """That of torch or DALI. The export and the diagnosis use its parts."""

    complete: Callable[[Manifest, Spec], Spec]  # adds the reader and the decoder
    loader: type  # it takes the complete spec
    feed_of: Callable[[Spec, Task], AbstractContextManager[Feed]]
