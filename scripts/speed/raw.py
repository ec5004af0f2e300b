"""`raw`, shuffled and warm: each format with spans, against the best other loader on it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from feedrate import machine
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, fastest, in_turns

_FORMATS = ("files", "tar", "tfrecord", "recordio", "zarr")
_TARGETS = {"L": 4, "S": 2}


def copying(samples: int, size: int) -> Callable[[], float]:
    """The ceiling: every core copies batches of the same bytes from memory, with no file."""
    cores, batch = machine.cores(), min(size, 128 * size // samples)
    source, rooms = np.ones(size, np.uint8), np.ones((cores, 2, batch), np.uint8)

    def copy(core: int) -> None:
        for number in range(core, 4 * (size // batch), cores):
            start = number % (size // batch) * batch
            rooms[core, number // cores % 2] = source[start : start + batch]

    def rate() -> float:
        with ThreadPoolExecutor(cores) as pool:
            start = time.perf_counter()
            [*pool.map(copy, range(cores))]
            return 4 * (size // batch) * batch / (time.perf_counter() - start) * samples / size

    return rate


def measure(bench: Bench) -> Iterator[Ratio]:
    for size, target in _TARGETS.items():
        table = bench.table(size)
        for format in _FORMATS:
            folder = bench.converted(table, format)
            peers = {name: Rival(bench, folder, name, "raw") for name in ("torch", "dali")}
            rivals: dict[str, Callable[[], float]] = {
                **peers,
                "ours": Rival(bench, folder, "feedrate", "raw"),
            }
            if with_ceiling := (size, format) == ("L", "tar"):
                rivals["copy"] = copying(len(table), table.bytes)
            rates, what = in_turns(rivals, bench.rounds), f"raw, warm, {format}, {size}"
            best = fastest({name: rates[name] for name in peers})
            yield Ratio(what, f"`{best}`", rates["ours"], rates[best], target)
            if with_ceiling:
                yield Ratio(what, "a copy from memory", rates["ours"], rates["copy"])
