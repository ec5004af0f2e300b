"""Reads samples when they are asked for, with nothing fetched ahead."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from feedrate.adapters.contract import Task
from feedrate.loader.batch import INDEX, Batch
from feedrate.records.fields import LABEL
from feedrate.stages import READING


def _view(data: Any) -> Any:
    if isinstance(data, list):
        return [*map(_view, data)]
    return None if data is None else memoryview(data)


class Requests:
    """`read` gives a column of stored bytes for each field, from a first sample up to another."""

    def __init__(self, task: Task, read: Callable[[int, int], Sequence[Sequence[Any]]]) -> None:
        self._task, self._read = task, read

    def _batch(self, request: range) -> Batch:
        samples = self._task.samples
        columns = zip(samples.fields, self._read(request.start, request.stop), strict=True)
        batch: Batch = {field.name: [*map(_view, column)] for field, column in columns}
        if self._task.spec.windows:  # their values need not tell them apart
            batch[INDEX] = torch.arange(request.start, request.stop)
        if (labels := samples.dataset.labels) is not None:
            records = samples.first_records(np.arange(request.start, request.stop))
            batch[LABEL] = torch.from_numpy(labels[records])
        return batch

    def __iter__(self) -> Iterator[Batch]:
        for request in self._task.requests:
            with READING:
                batch = self._batch(request)
            yield batch
