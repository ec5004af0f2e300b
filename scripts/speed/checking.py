"""What `verify=True` costs `feedrate.Loader`, on a warm cache.

The two loaders take turns in one process, in stretches that are short beside the machine's drift.
"""

import time
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import feedrate
from feedrate.bench.isolation import isolated
from feedrate.bench.timing.steps import consume
from speed.cells import CellFailed
from speed.data import Bench
from speed.ratios import Ratio

_CASES = (
    ("train", "L", "tar", 0.99),
    ("raw", "L", "tar", 0.85),
    ("raw", "L", "files", 0.85),
    ("raw", "S", "tar", None),
)
_STRETCH_S, _TURNS = 0.5, 8
_UNDER_WAY = 3  # tasks that a loader may have finished while the other was timed


def _rates(folder: Path, workload: str) -> list[float]:
    """With and without the check."""
    loaders = [feedrate.Loader(folder, workload=workload, verify=on) for on in (True, False)]
    streams = [map(consume, chain.from_iterable(repeat(loader))) for loader in loaders]
    for loader, stream in zip(loaders, streams, strict=True):
        if workload == "raw":  # after two epochs, its shards are mapped
            sum(islice(stream, 2 * len(loader)))
    samples, seconds = [0, 0], [0.0, 0.0]
    for which in (0, 1, 1, 0) * (_TURNS // 2):
        ready = _UNDER_WAY * loaders[which]._plan.group
        sum(islice(streams[which], 2 * ready))  # by then the other loader rests, too
        start = time.perf_counter()
        while time.perf_counter() - start < _STRETCH_S:
            samples[which] += next(streams[which])
        seconds[which] += time.perf_counter() - start
    return [count / spent for count, spent in zip(samples, seconds, strict=True)]


def measure(bench: Bench) -> Iterator[Ratio]:
    for workload, size, format, target in _CASES:
        folder, rates = bench.converted(bench.table(size), format), []
        for _ in range(bench.rounds):
            if (outcome := isolated(_rates, folder, workload, timeout=300)).status != "ok":
                raise CellFailed(outcome.reason)
            rates.append(outcome.value)
        checked, unchecked = map(list, zip(*rates, strict=True))
        yield Ratio(f"`{workload}`, {format}, {size}", "`verify=False`", checked, unchecked, target)
