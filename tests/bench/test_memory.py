"""Free memory is touched before a cold trial, and never counts as the loader's."""

import resource
import sys

import pytest

from feedrate import machine
from feedrate.bench.timing import memory, usage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is reset through /proc")


def test_the_pages_are_touched_and_leave_no_peak():
    size = 64 << 20
    memory.reclaim(1)
    peak, before = usage.peak_memory(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert memory.reclaim(size) == size
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before >= size >> 21
    assert usage.peak_memory() - peak < size / 2


def test_ranks_together_take_a_small_share_of_a_jobs_memory(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 256 << 20)
    assert memory.reclaim(1 << 40, sharers=4) == 4 << 20
    assert memory.reclaim(0) == 0
