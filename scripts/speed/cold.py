"""`raw`, shuffled and cold, on L: against reading the same shards in order with large reads."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from feedrate import machine
from feedrate.bench import cache
from feedrate.bench.cells import COLD
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, fastest, in_turns


def _read(size: int, path: bytes) -> None:
    room = bytearray(size)
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
        while file.readinto(room):
            pass


def in_order(folder: Path, samples: int, threads: int, size: int) -> float:
    paths = sorted(map(os.fsencode, folder.glob("*.tar")))
    if (cache.evict(paths) or 0) >= cache.MOST_WHEN_COLD:
        raise SystemExit(f"{folder} stays in the page cache")
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        [*pool.map(partial(_read, size), paths)]
        return samples / (time.perf_counter() - start)


def measure(bench: Bench) -> Iterator[Ratio]:
    folder = bench.converted(table := bench.table("L"), "tar")
    peers: dict[str, Callable[[], float]] = {
        f"in order, {threads} at once, {size} MB a read": partial(
            in_order, folder, len(table), threads, size << 20
        )
        for threads in (1, machine.cores(), 4 * machine.cores())
        for size in (1, 8)
    }
    ours = Rival(bench, folder, "feedrate", "raw", cache=COLD)
    rates = in_turns(peers | {"ours": ours}, bench.rounds)
    best = fastest({name: rates[name] for name in peers})
    yield Ratio("raw, cold, tar, L", best, rates["ours"], rates[best], 0.8)
