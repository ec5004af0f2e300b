"""Reads records when they are asked for, with nothing fetched ahead."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from feedrate.loaders.contract import Batch, Task
from feedrate.loaders.parsing import Sample
from feedrate.records.fields import LABEL


def _view(data: Any) -> Any:
    if isinstance(data, list):
        return [*map(_view, data)]
    return None if data is None else memoryview(data)


class Requests:
    queue, note = 0, ""

    def __init__(self, task: Task, read: Callable[[range], Iterable[Sample]]) -> None:
        self._task, self._read = task, read

    def __iter__(self) -> Iterator[Batch]:
        for request in self._task.requests:
            parts, labels = zip(*self._read(request), strict=True)
            columns = zip(self._task.samples.fields, zip(*parts, strict=True), strict=True)
            batch: Batch = {field.name: [*map(_view, column)] for field, column in columns}
            if self._task.dataset.labels is not None:
                batch[LABEL] = torch.from_numpy(np.array(labels, np.int64))
            yield batch
