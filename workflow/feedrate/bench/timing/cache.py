"""The page cache: emptying it of some files, filling it, and proving either. None needs root."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from feedrate.bench.cells import COLD, WARM
from feedrate.bench.isolation import heartbeat
from feedrate.bench.timing import usage
from feedrate.storage.mounts import file_system, is_served

MOST_WHEN_COLD, LEAST_WHEN_WARM = 0.01, 0.95  # the resident share of the data
FROM_THE_DEVICE = 0.99  # the least share of a cold trial's data
_MOST_READS = 3
_IN_MEMORY = ("tmpfs", "ramfs")
_LIBC = ctypes.CDLL(None)

Paths = Sequence[bytes]


def _pages(path: bytes) -> tuple[int, int] | None:
    """The file's resident pages, and all its pages. None if the kernel does not tell."""
    heartbeat()
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not status.st_size:
            return 0, 0
        # To anyone else, mincore says that every page is resident.
        if status.st_uid != os.geteuid() and not os.access(path, os.W_OK):
            return None
        try:
            mapped = mmap.mmap(file.fileno(), status.st_size, access=mmap.ACCESS_READ)
        except OSError:
            return None
        with mapped:
            flags = np.zeros(-(-status.st_size // mmap.PAGESIZE), np.uint8)
            address = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
            size = ctypes.c_size_t(status.st_size)
            if _LIBC.mincore(address, size, ctypes.c_void_p(flags.ctypes.data)):
                return None
    return int((flags & 1).sum()), len(flags)


def resident(paths: Paths) -> float | None:
    """The share of the files that is in the cache, if that can be seen."""
    counts = [pages for pages in map(_pages, paths) if pages]
    if len(counts) < len(paths):
        return None
    return sum(held for held, _ in counts) / max(1, sum(total for _, total in counts))


def size(paths: Paths) -> int:
    """Files that are links to one another count once."""
    return sum({(s.st_dev, s.st_ino): s.st_size for s in map(os.stat, paths)}.values())


def _read(paths: Paths) -> None:
    block = bytearray(1 << 20)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(block):
                heartbeat()


def warm(paths: Paths) -> float | None:
    """Gives the share that stayed. A full cache may make room only for pages that come again."""
    for _ in range(_MOST_READS):
        _read(paths)
        if (share := resident(paths)) is None or share >= LEAST_WHEN_WARM:
            break
    return share


def evict(paths: Paths, probed: Paths | None = None) -> float | None:
    """Gives the share that stayed, of all or of those `probed`.

    Dirty pages stay, so a second try writes them out first.
    """
    for flush in (False, True):
        for path in paths if hasattr(os, "posix_fadvise") else ():
            with open(path, "rb", buffering=0) as file, suppress(OSError):
                if flush:
                    os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            heartbeat()
        if (share := resident(paths if probed is None else probed)) == 0:
            break
    return share


def doubts(paths: Paths) -> dict[str, str]:
    """For `cold` and `warm`: why that state cannot be proven for these files, or ""."""
    kind = file_system(paths[0]) if paths else ""
    stayed, start = evict(paths), usage.snapshot()
    held, middle = warm(paths), usage.snapshot()
    _read(paths)
    first, second = middle.bytes_read - start.bytes_read, usage.snapshot().bytes_read
    total, found = size(paths), {COLD: "", WARM: ""}
    if kind in _IN_MEMORY:
        found[COLD] = f"{kind} keeps its files in memory"
    elif is_served(kind):
        found[COLD] = f"the cache behind this {kind} mount can be neither emptied nor seen"
    elif (stayed or 0) >= MOST_WHEN_COLD:
        found[COLD] = f"{stayed:.0%} of the data stayed in the page cache when it was evicted"
    elif first < FROM_THE_DEVICE * total:
        found[COLD] = f"after eviction, only {first / total:.0%} of it was seen to leave a device"
    if held is not None and held < LEAST_WHEN_WARM:
        found[WARM] = f"the page cache held only {held:.0%} of the data"
    elif second - middle.bytes_read > (1 - LEAST_WHEN_WARM) * total:
        found[WARM] = "the page cache did not hold the data"
    return found
