"""What a loader's module provides to the benchmark, and what it is given."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from feedrate.formats.dataset import Dataset

Batch = dict[str, Any]
Settings = dict[str, Any]

# Extra outputs of a batch for the delivery check. The pipeline is otherwise the one that is timed.
STORED = "stored"  # each sample's stored bytes
CROP = "crop"  # each sample's x, y, width, height and flip


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    workload: str
    batch_size: int
    seed: int
    cores: int
    settings: Settings = field(default_factory=dict)
    proof: bool = False

    @property
    def batches(self) -> int:
        return -(-len(self.dataset) // self.batch_size)

    @property
    def shuffle_buffer(self) -> int:
        """For loaders that stream: with more than a tenth of the data they would measure memory."""
        return max(16, min(2000, len(self.dataset) // 10))


class Feed(Protocol):
    queue: int  # how many batches can be ready before the consumer asks
    note: str  # anything about how it runs that the user should know

    def __iter__(self) -> Iterator[Batch]:
        """One shuffled epoch, in a new order each time."""


class Adapter(Protocol):
    def choices(self, task: Task) -> dict[str, list[Any]]:
        """Each setting's values that are worth a try, the likeliest best first."""

    def feed(self, task: Task) -> AbstractContextManager[Feed]:
        """Raise `Unsupported` for a true limit of the library or the machine."""

    # Optional:
    #   undecodable(task, beat) -> list[str], the samples to blame when the decoder fails.
