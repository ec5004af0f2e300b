"""Brings free memory into one state before a trial whose start is on the clock.

A virtual machine may hand its host the pages that have lain free for a few seconds. Touching them
then costs over ten times as much, so a short trial's rate would depend on what ran just before it.
"""

import mmap
from contextlib import suppress

import psutil

from feedrate import machine
from feedrate.loader.buffers import BufferPool

_MOST = 1 << 29
_FORGET_THE_PEAK = b"5"


def reclaim(wanted: int, sharers: int = 1) -> int:
    """Touches and frees that many bytes if they can be spared, and gives how many it did.

    They must not count as the loader's, so it does nothing where the peak cannot be reset.
    """
    spare = min(machine.memory() // 16, psutil.virtual_memory().free // 2) // sharers
    if (size := min(wanted, spare, _MOST)) <= 0:
        return 0
    with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as counters:
        counters.write(_FORGET_THE_PEAK)
        BufferPool(spare=0).take(size)[:: mmap.PAGESIZE] = 0
        counters.write(_FORGET_THE_PEAK)
        return size
    return 0
