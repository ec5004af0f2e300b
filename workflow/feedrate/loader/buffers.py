"""Memory for batches. Fresh pages cost more than reading into them, so buffers are used again."""

import mmap
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Memory(mmap.mmap):
    lease: weakref.ref[Any]  # its callback is called only if it is kept


class BufferPool:
    def __init__(self, spare: int) -> None:
        self._free: deque[_Memory] = deque(maxlen=spare)

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._free.maxlen,)

    def take(self, size: int) -> NDArray[np.uint8]:
        """Bytes that come back only when nothing refers to them, so a held batch never changes."""
        try:
            memory = self._free.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            # Batches differ in size. The margin costs nothing until it is touched.
            memory = _Memory(-1, size + size // 2 + 1, flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):  # a fault then brings 2 MB, and not 4 KB
                memory.madvise(mmap.MADV_HUGEPAGE)
        # Every view, tensor and memoryview made from this array keeps the array itself alive.
        lease = np.frombuffer(memory, np.uint8, size)
        # The callback runs no Python, as a Ctrl-C that is raised in a callback is lost.
        memory.lease = weakref.ref(lease, partial(next, map(self._free.append, [memory])))
        return lease
