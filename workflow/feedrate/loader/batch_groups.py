"""Small batches that need no decoding are read several at a time, and then cut apart.

Handing a task to a thread takes several times as long as copying a batch of MNIST.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from feedrate.loader.batch import INDEX, PADDING, Batch
from feedrate.workloads.blobs import Blobs

_BYTES, _MOST = 1 << 21, 32
_WINDOW_BYTES = 1 << 23  # more, as finding their tiles takes many short calls of NumPy


def group_size(batch_bytes: int, batches: int, threads: int, of_windows: bool) -> int:
    """Of an epoch with that many `batches`, every thread must get a group."""
    fitting = (_WINDOW_BYTES if of_windows else _BYTES) // batch_bytes
    return max(1, min(fitting, _MOST, batches // threads))


def _cutter(column: Any) -> Callable[[int, int], Any]:
    if isinstance(column, torch.Tensor):
        rows = column.numpy()  # a slice of the tensor would be saved and sent with all of it
        return lambda start, stop: torch.from_numpy(rows[start:stop])
    if isinstance(column, Blobs):
        return column.between
    return lambda start, stop: column[start:stop]


class BatchGroup:
    def __init__(self, finish: Callable[[], Batch]) -> None:
        self._finish = finish

    @cached_property
    def _cutters(self) -> dict[str, Callable[[int, int], Any]]:
        whole = self._finish()
        cutters = {name: _cutter(column) for name, column in whole.items()}
        if PADDING in whole:
            real = len(whole[INDEX]) - whole[PADDING]
            cutters[PADDING] = lambda start, stop: max(0, stop - max(start, real))
        return cutters

    def batch(self, start: int, stop: int) -> Batch:
        return {name: cut(start, stop) for name, cut in self._cutters.items()}
