"""Takes the place of FFCV's ring of buffers, which overwrites a batch that is still held."""

import math
import mmap
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

_SMALL = 2**17
# FFCV asks for room for a batch of its largest image, and touches little of it.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


class _Pool:
    """Whatever slot is asked for, it gives memory to which nothing refers any more."""

    def __init__(self, query: Any, batch_size: int) -> None:
        self._shape, self._dtype = (batch_size, *map(int, query.shape)), np.dtype(query.dtype)
        self._size = math.prod(self._shape) * self._dtype.itemsize
        self._free: list[mmap.mmap] = []

    def __getitem__(self, slot: int) -> Any:
        if self._size < _SMALL:
            return np.empty(self._shape, self._dtype)
        if self._free:
            memory = self._free.pop()
        else:
            memory = mmap.mmap(-1, self._size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
            with suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
        lease = np.frombuffer(memory, self._dtype)  # every view keeps this array alive
        weakref.finalize(lease, self._free.append, memory)
        return lease.reshape(self._shape)


def pools(graph: Any, batch_size: int) -> dict[str, Any]:
    """Shaped as the result of the graph's `allocate_memory`."""

    def pool(query: Any) -> Any:
        if isinstance(query, tuple):
            return tuple(map(pool, query))
        return query and _Pool(query, batch_size)

    kinds, _ = graph.collect_requirements()
    return {kind: {node: pool(query) for node, query in own.items()} for kind, own in kinds.items()}
