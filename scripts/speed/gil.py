"""What could cap `feedrate.Loader` on many cores: the CPU time that it spends outside its kernels.

That is an upper bound on the time with the GIL, as it includes NumPy's and the system's own.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import feedrate
from feedrate import native
from feedrate.bench.isolation import heartbeat, isolated
from speed.data import Bench
from speed.ratios import Figure

_SECONDS = 1.5
_KERNELS = {"spans": "read_spans", "pictures": "make_pictures", "transform": "make_views"}


def _spent(folder: Path, options: dict[str, Any]) -> tuple[float, float]:
    """CPU seconds for a sample: outside the kernels, and in all."""
    inside: list[float] = []

    def timed(call: Any, *given: Any) -> int:
        start, result = time.thread_time(), call(*given)
        inside.append(time.thread_time() - start)
        return result

    for name, function in _KERNELS.items():
        kernel = native.load(name)
        setattr(kernel, function, partial(timed, getattr(kernel, function)))
    loader, marks = feedrate.Loader(folder, **options), list[tuple[float, ...]]()
    samples, start = 0, time.perf_counter()
    while len(marks) < 2 or time.perf_counter() - start < _SECONDS:
        for batch in loader:
            samples += len(batch["index"])
            heartbeat()
        marks.append((time.process_time(), sum(inside), samples))
    cpu_s, inside_s, count = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return (cpu_s - inside_s) / count, cpu_s / count


def outside_kernels(
    bench: Bench, what: str, folder: Path, most: float | None = None, **options: Any
) -> Iterator[Figure]:
    found = []
    for _ in range(min(bench.rounds, 3)):
        if (outcome := isolated(_spent, folder, options, timeout=300)).status != "ok":
            raise SystemExit(outcome.reason)
        found.append(outcome.value)
    what += ", outside the kernels"
    yield Figure(what, [1e6 * outside for outside, _ in found], "µs a sample")
    yield Figure(what, [100 * own / whole for own, whole in found], "% of its CPU time", most)


def measure(bench: Bench) -> Iterator[Figure]:
    for workload, size in (("train", "L"), ("raw", "L"), ("raw", "S")):
        folder = bench.converted(bench.table(size), "tar")
        yield from outside_kernels(bench, f"`{workload}` on {size}", folder, workload=workload)
