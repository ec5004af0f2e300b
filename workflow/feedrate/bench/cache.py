"""The page cache: how much of the data is in it, and bringing the rest in."""

import ctypes
import mmap
import os
from collections.abc import Sequence

import numpy as np

from feedrate.bench.isolation import beat
from feedrate.formats.dataset import Dataset

WARM = 0.95  # the least resident share that counts as warm
_LIBC = ctypes.CDLL(None)


def data_files(dataset: Dataset) -> list[bytes]:
    """The files that spans name. The warm-up reads whatever else a loader needs."""
    numbers = np.unique(np.concatenate([spans["file"] for spans in dataset.spans.values()]))
    return [dataset.files.path(number) for number in numbers[numbers >= 0].tolist()]


def _pages(path: bytes) -> tuple[int, int]:
    """The file's resident pages, and all its pages."""
    with open(path, "rb", buffering=0) as file:
        if not (size := os.fstat(file.fileno()).st_size):
            return 0, 0
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as mapped:
            flags = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
            address = np.frombuffer(mapped, np.uint8).ctypes.data
            pointer = ctypes.c_void_p
            if _LIBC.mincore(pointer(address), ctypes.c_size_t(size), pointer(flags.ctypes.data)):
                return 0, len(flags)
    return int((flags & 1).sum()), len(flags)


def warm(paths: Sequence[bytes]) -> float:
    """Read the files, and give the share of them that the cache then holds.

    They are read whatever mincore says: it calls a file resident if the caller cannot write to it.
    """
    block = bytearray(1 << 20)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(block):
                beat()
    resident, total = np.sum([(0, 0), *map(_pages, paths)], axis=0)
    return float(resident / total) if total else 1.0
