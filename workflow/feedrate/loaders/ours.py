"""`feedrate.Loader` as the benchmark drives it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from feedrate.loaders.contract import Feed, Task
from feedrate.loaders.loader import Loader


class _Feed(Loader):
    note = ""

    def __init__(self, task: Task) -> None:
        arguments = (task.dataset, task.batch_size, task.workload)
        super().__init__(*arguments, seed=task.seed, rank=0, world_size=1, **task.settings)
        self._proof, self.queue = task.proof, self._ahead


def choices(task: Task) -> dict[str, list[Any]]:
    threads = [task.cores, 2 * task.cores]
    if task.workload == "raw":
        return {"threads": [*threads, max(1, task.cores // 2)], "prefetch": [2, 4]}
    return {"threads": threads, "prefetch": [2, 4], "scaled_decoding": [True]}


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    yield _Feed(task)
