"""Brings free memory into one state before a trial whose start is on the clock.

A virtual machine may hand its host the pages that have lain free for a few seconds. Touching them
then costs over ten times as much, so a short trial's rate would depend on what ran just before it.
"""

import mmap
from contextlib import suppress

import psutil

from feedrate import machine
from feedrate.loader.buffers import BufferPool

_MOST, _MOST_FOR_CACHE = 1 << 29, 1 << 32
_FORGET_THE_PEAK = b"5"


def reclaim(wanted: int, sharers: int = 1) -> int:
    """Touches and frees that many bytes if they can be spared, and gives how many it did."""
    spare = min(machine.memory() // 16, psutil.virtual_memory().free // 2) // sharers
    return _touch(min(wanted, spare, _MOST))


def reclaim_for_cache(sharers: int = 1) -> int:
    """All that a trial may fill. Training on a source that exceeds memory meets no idle page."""
    free = min(psutil.virtual_memory().free, machine.cache_memory(), _MOST_FOR_CACHE)
    return _touch(int(0.9 * free) // sharers)


def _touch(size: int) -> int:
    """They must not count as the loader's, so it does nothing where the peak cannot be reset."""
    if size <= 0:
        return 0
    with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as counters:
        counters.write(_FORGET_THE_PEAK)
        BufferPool(spare=0).take(size)[:: mmap.PAGESIZE] = 0
        counters.write(_FORGET_THE_PEAK)
        return size
    return 0
