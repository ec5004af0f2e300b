"""What this process and all below it have used, and what others used meanwhile."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

BUSY = 0.1  # other programs may take this share of the processors without a warning


@dataclass(frozen=True)
class Snapshot:
    cpu_s: float
    bytes_read: int  # from devices, so not what the page cache gave
    busy_s: float  # on the processors that we may use, whoever kept them busy
    time: float
    bytes_asked: int = 0  # by system calls, from any file


def _tree() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _processors() -> list[Any]:
    times = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    return [times[number] for number in ours if number < len(times)] or times


def snapshot() -> Snapshot:
    cpu_s, bytes_read, bytes_asked = time.process_time(), 0, 0
    for process in _tree():
        with suppress(psutil.Error):
            times = process.cpu_times()
            cpu_s += times.children_user + times.children_system  # of those that have ended
            cpu_s += 0 if process.pid == os.getpid() else times.user + times.system
            if hasattr(process, "io_counters"):
                counters = process.io_counters()
                bytes_read += counters.read_bytes
                bytes_asked += getattr(counters, "read_chars", 0)
    busy_s = sum(t.user + t.nice + t.system + getattr(t, "steal", 0) for t in _processors())
    return Snapshot(cpu_s, bytes_read, busy_s, time.monotonic(), bytes_asked)


def between(start: Snapshot, end: Snapshot) -> dict[str, Any]:
    cpu_s, room_s = end.cpu_s - start.cpu_s, (end.time - start.time) * len(_processors())
    return {
        "cpu_s": cpu_s,
        "bytes_read": end.bytes_read - start.bytes_read,
        "other_load": min(1.0, max(0.0, end.busy_s - start.busy_s - cpu_s) / room_s),
    }


def _kilobytes(path: str) -> dict[str, int]:
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) for words in lines if words[-1] == "kB"}


def peak_memory() -> int | None:
    """Each process's share of the memory that no file backs, plus its fall from its own peak.

    The kernel keeps the peaks, so nothing is sampled while a trial runs.
    """
    total = 0
    for process in _tree():
        with suppress(OSError, KeyError):
            status = _kilobytes(f"/proc/{process.pid}/status")
            shares = _kilobytes(f"/proc/{process.pid}/smaps_rollup")
            total += shares["Pss"] - shares.get("Pss_File", 0) + status["VmHWM"] - status["VmRSS"]
    return 1024 * total or None
