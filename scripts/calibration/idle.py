"""A loader that does nothing, so that timing it shows what the harness costs."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import torch

from feedrate.adapters.contract import Adapter, Feed, Task
from feedrate.loader.batch import Batch


class _Idle:
    def __init__(self, task: Task) -> None:
        self._task, size = task, task.samples.view.size
        # Several batches, or the pages that the harness touches would stay in a processor's cache.
        made = [torch.ones((task.batch_size, size, size, 3), dtype=torch.uint8) for _ in range(8)]
        self._images = cycle(images.permute(0, 3, 1, 2) for images in made)

    def __iter__(self) -> Iterator[Batch]:
        for left in range(len(self._task.dataset), 0, -self._task.batch_size):
            yield {"image": next(self._images)[:left]}


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    yield Feed(_Idle(task))


ADAPTER = Adapter(feed=feed, choices=lambda task: {}, defaults=lambda task: {})
