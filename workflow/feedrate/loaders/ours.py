"""`feedrate.Loader` and `feedrate.open` as the benchmark drives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from feedrate.loaders.contract import Feed, Settings, Task
from feedrate.loaders.loader import Loader
from feedrate.loaders.on_demand import Requests
from feedrate.records.fields import LABEL


class Timed(Loader):
    note = ""

    def __init__(self, task: Task) -> None:
        arguments = (task.dataset, task.batch_size, task.workload)
        super().__init__(
            *arguments, shuffle=task.shuffle, seed=task.seed, rank=0, world_size=1, **task.settings
        )
        self._proof, self.queue = task.proof, self._ahead


def choices(task: Task) -> dict[str, list[Any]]:
    if task.on_demand:
        return {}
    threads = task.parallelism()
    if task.workload == "raw":
        return {"threads": [*threads, max(1, task.cores // 2)], "prefetch": [2, 4]}
    return {"threads": threads, "prefetch": [2, 4], "scaled_decoding": [True]}


def defaults(task: Task) -> Settings:
    return {name: values[0] for name, values in choices(task).items()}


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    def read(request: range) -> list[tuple[bytes, int]]:
        records = (task.dataset[index] for index in request)
        return [(record["image"], record.get(LABEL, -1)) for record in records]

    yield Requests(task, read) if task.on_demand else Timed(task)
