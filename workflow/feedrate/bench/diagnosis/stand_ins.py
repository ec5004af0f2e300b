"""Parts that take the place of the storage or of decoding in a real loader, to time the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedrate.adapters.contract import Task
from feedrate.adapters.readers.base import RandomAccessReader, Record
from feedrate.adapters.split import Numbers, Split
from feedrate.loader.samples import Samples
from feedrate.records.fields import Field
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.decoder import Columns, Decoder
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Workload

_MOST_SAMPLES, _MOST_BYTES = 1024, 1 << 28


class InMemory:
    """The first samples' stored bytes, in memory. They stand for all."""

    def __init__(self, task: Task, most: int = _MOST_SAMPLES) -> None:
        samples = task.samples
        self._count = max(1, min(len(samples), most, _MOST_BYTES // samples.mean_bytes))
        self._frames, records = samples.frames or 1, samples.records(np.arange(self._count))
        self.columns = {f.name: [*samples.read(f, records, None, False)] for f in samples.fields}

    def column(self, name: str, records: Numbers) -> Sequence[Any]:
        firsts = records[:: self._frames] % self._count * self._frames
        numbers = (firsts[:, None] + np.arange(self._frames)).ravel().tolist()
        return [self.columns[name][number] for number in numbers]


class Empty(InMemory):
    """Samples of no bytes, which cost nothing to read."""

    def __init__(self) -> None:
        pass

    def column(self, name: str, records: Numbers) -> Sequence[Any]:
        return Blobs(np.empty(0, np.uint8), np.zeros(len(records), np.int64))


class InMemorySamples(Samples):
    """For our loader."""

    def __init__(self, task: Task, held: InMemory) -> None:
        vars(self).update(vars(task.samples), mean_bytes=task.samples.mean_bytes)
        self._held, self._count = held, len(task.samples)

    def __len__(self) -> int:
        return self._count

    def read(
        self, field: Field, records: Numbers, take: Callable[[int], Any] | None, verify: bool
    ) -> Blobs:
        return Blobs.of(self._held.column(field.name, records))

    def read_or_open(self, field: Field, records: Numbers, verify: bool) -> Sequence[Any]:
        return self._held.column(field.name, records)


class InMemoryReader(RandomAccessReader):
    """For torch and DALI."""

    def __init__(self, split: Split, held: InMemory) -> None:
        super().__init__(split)
        self._held = held

    def record(self, number: int) -> Record:
        return [column[0] for column in self.columns(np.array([number]))]

    def columns(self, numbers: Numbers) -> list[Sequence[Any]]:
        return [self._held.column(field.name, numbers) for field in self.inputs]


class Filling(Decoder):
    """In place of decoding, it fills each sample's `size` bytes with one value."""

    def __init__(self, workload: Workload, size: int) -> None:
        super().__init__(without_work(workload))
        self._size = size

    def run(
        self, columns: Columns, first: int, rng: SampleRng, out: Assembly, elsewhere: Any = None
    ) -> list[Any]:
        count = len(columns[0])
        out.rows("data", (self._size,), np.uint8)[first : first + count] = 1
        return [None] * count


def without_work(workload: Workload) -> Workload:
    """It is not `raw`, whose batches pass no decoder."""
    return replace(workload, name="eval", function=None)
