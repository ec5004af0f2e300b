"""`feedrate.Loader` and `feedrate.open` as the benchmark drives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from feedrate.loaders.contract import BUFFER, REQUESTS, Feed, Settings, Task
from feedrate.loaders.loader import Loader
from feedrate.loaders.on_demand import Requests
from feedrate.loaders.read_ahead import Windows
from feedrate.records.fields import LABEL
from feedrate.storage import AT_ONCE


class Timed(Loader):
    note = ""

    def __init__(self, task: Task) -> None:
        # From S3 the index has to be fetched, which the other libraries do on the clock too.
        dataset = task.dataset.reopened() if task.remote else task.dataset
        arguments = (dataset, task.batch_size, task.workload)
        super().__init__(
            *arguments,
            shuffle=task.shuffle,
            seed=task.seed,
            rank=task.rank,
            world_size=task.world_size,
            **task.settings,
        )
        self._proof, self.queue = task.proof, self._ahead

    def size(self, epoch: int) -> int:
        return self._count


def choices(task: Task) -> dict[str, list[Any]]:
    if task.on_demand:
        return {}
    threads = task.parallelism()
    settings: dict[str, list[Any]] = {"threads": threads, "prefetch": [2, 4]}
    if task.workload == "raw":
        threads.append(max(1, task.cores // 2))
    else:
        settings["scaled_decoding"] = [True]
    if task.remote:
        settings = {REQUESTS: [AT_ONCE, 2 * AT_ONCE, AT_ONCE // 2]} | settings
        if task.shuffle:
            usual = Windows.choose(task.dataset, task.batch_size, True, None, AT_ONCE)
            settings[BUFFER] = [usual.shuffle_buffer]
    return settings


def defaults(task: Task) -> Settings:
    return {name: values[0] for name, values in choices(task).items()}


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    def read(request: range) -> list[tuple[bytes, int]]:
        records = (task.dataset[index] for index in request)
        return [(record["image"], record.get(LABEL, -1)) for record in records]

    yield Requests(task, read) if task.on_demand else Timed(task)
