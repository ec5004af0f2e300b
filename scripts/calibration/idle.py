"""A loader that does nothing, so that timing it shows what the harness costs."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import torch

from feedrate.loaders.contract import Batch, Feed, Task
from feedrate.workloads.image import SHAPE


class _Idle:
    queue, note = 0, ""

    def __init__(self, task: Task) -> None:
        self._task = task
        # Several batches, or the pages that the harness touches would stay in a processor's cache.
        made = [torch.ones((task.batch_size, *SHAPE), dtype=torch.uint8) for _ in range(8)]
        self._images = cycle(images.permute(0, 3, 1, 2) for images in made)

    def __iter__(self) -> Iterator[Batch]:
        for left in range(len(self._task.dataset), 0, -self._task.batch_size):
            yield {"image": next(self._images)[:left]}


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    yield _Idle(task)
