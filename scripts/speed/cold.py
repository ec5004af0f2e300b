"""`raw`, shuffled and cold, on L: against reading the same shards in order with large reads."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from feedrate import machine
from feedrate.bench.cells import COLD
from feedrate.bench.timing import cache, memory
from feedrate.bench.timing.steps import consume
from feedrate.bench.trial_config import TrialConfig
from feedrate.errors import FeedrateError
from feedrate.loader.buffers import BufferPool
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, fastest, in_turns


def _read(size: int, flags: int, paths: list[bytes]) -> None:
    room = BufferPool(0).take(size).data
    for path in paths:
        with open(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
            while file.readinto(room) == size:
                pass


def in_order(folder: Path, samples: int, threads: int, size: int, flags: int) -> float:
    paths = sorted(map(os.fsencode, folder.glob("*.tar")))
    if (cache.evict(paths) or 0) >= cache.MOST_WHEN_COLD:
        raise SystemExit(f"{folder} stays in the page cache")
    memory.reclaim(2 * cache.size(paths))  # as before a trial of ours
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        [*pool.map(partial(_read, size, flags), (paths[n::threads] for n in range(threads)))]
        return samples / (time.perf_counter() - start)


def _second_epoch(subject: TrialConfig) -> float:
    """Evicted like the first. A trial also pays for the first touch of the loader's memory."""
    task = subject.task()
    with subject.adapter.feed(task) as feed:
        sum(map(consume, feed))
        if (cache.evict(task.dataset.data_files(task.indices)) or 0) >= cache.MOST_WHEN_COLD:
            raise FeedrateError("the shards stay in the page cache")
        start = time.perf_counter()
        return sum(map(consume, feed)) / (time.perf_counter() - start)


def measure(bench: Bench) -> Iterator[Ratio]:
    folder = bench.converted(table := bench.table("L"), "tar")
    ways = {"through the page cache": 0, "with `O_DIRECT`": os.O_DIRECT}
    rivals: dict[str, Callable[[], float]] = {
        f"in order {way}, {threads} at once, {size} MB a read": partial(
            in_order, folder, len(table), threads, size << 20, flags
        )
        for way, flags in ways.items()
        for threads in (machine.cores(), 4 * machine.cores())
        for size in (1, 8)
    }
    rivals["ours"] = ours = Rival(bench, folder, "feedrate", "raw", cache=COLD)
    rivals["defaults"] = partial(ours.changed, {"direct": False, "shuffle_buffer": 0})
    rivals["later"] = partial(ours.run, _second_epoch)
    rates = in_turns(rivals, bench.rounds)
    usual, direct = (fastest({n: own for n, own in rates.items() if way in n}) for way in ways)
    for best in (usual, direct):
        yield Ratio("raw, cold, tar, L", best, rates["ours"], rates[best], 0.8)
        yield Ratio("the same in a second cold epoch", best, rates["later"], rates[best])
    yield Ratio("the same with a full shuffle", usual, rates["defaults"], rates[usual])
