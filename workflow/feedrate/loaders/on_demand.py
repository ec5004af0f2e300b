"""Reads records when they are asked for, with nothing fetched ahead."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from feedrate.loaders.contract import Batch, Task
from feedrate.loaders.indexed import Sample
from feedrate.records.fields import LABEL


class Requests:
    queue, note = 0, ""

    def __init__(self, task: Task, read: Callable[[range], Iterable[Sample]]) -> None:
        self._task, self._read = task, read

    def __iter__(self) -> Iterator[Batch]:
        for request in self._task.requests:
            images, labels = zip(*self._read(request), strict=True)
            batch: Batch = {"image": [memoryview(data) for data in images]}
            if self._task.dataset.labels is not None:
                batch[LABEL] = torch.from_numpy(np.array(labels, np.int64))
            yield batch
