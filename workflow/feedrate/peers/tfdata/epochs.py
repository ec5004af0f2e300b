"""One iterator for all epochs, as TensorFlow optimises the graph again for each new one."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from torch.utils.dlpack import from_dlpack

from feedrate.peers.tfdata.reading import ABSENT, batches, fills_rows
from feedrate.plugins import Task


def _shared(tensor: Any) -> Any:
    """`numpy()` would copy it."""
    return from_dlpack(tf.experimental.dlpack.to_dlpack(tensor)).numpy()


class Epochs:
    def __init__(self, task: Task) -> None:
        self._task, self._dataset, self._iterator = task, batches(task), None
        self.queue = task.settings["prefetch"] + 2

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Put back only at the epoch's end, so that the rest of one that is broken off is dropped.
        iterator, self._iterator = self._iterator or iter(self._dataset), None
        for left in reversed(range(-(-len(self._task.sampler) // self._task.batch_size))):
            batch = self._columns(next(iterator))
            if not left:
                self._iterator = iterator
            yield batch

    def _columns(self, tensors: dict[str, Any]) -> dict[str, Any]:
        batch = {
            name: tensor.numpy() if tensor.dtype != tf.uint8 else _shared(tensor)
            for name, tensor in tensors.items()
        }
        for field in self._task.fields:
            column = batch[field.name]
            if fills_rows(field):
                batch[field.name] = column.view(field.dtype).reshape(-1, *field.shape or ())
            elif field.optional and field.kind != "int":
                batch[field.name] = [None if value == ABSENT else value for value in column]
        return batch

    def close(self) -> None:
        self._iterator = None
