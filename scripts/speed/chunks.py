"""`raw` and shuffled on TileDB and compressed Zarr, against their libraries reading in order."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import feedrate
from feedrate import machine
from feedrate.adapters.contract import BUFFER
from feedrate.bench.check import shuffling
from feedrate.formats.tiledb.reading import Arrays
from feedrate.formats.variants import Options
from feedrate.formats.zarr.reading import open_split
from feedrate.loader.read_ahead import Windows
from feedrate.loader.samples import Samples
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, fastest, in_turns

Reading = Callable[[], float]

_COPIES = {
    "Zarr with zstd": ("zarr", "zstd"),
    "TileDB": ("tiledb", None),
    "TileDB with zstd": ("tiledb", "zstd"),
}
_READ_BYTES = (1 << 21, 1 << 23, 1 << 25)
_TRY_S, _ROUND_S = 0.2, 0.5


@cache
def _reader(folder: Path, size: int) -> tuple[Callable[[int, int], Any], list[int]]:
    """The library's read of some rows, and the rows at which reads of about `size` bytes start.

    They start where chunks or tiles do, and Zarr's bytes are not even cut into samples.
    """
    dataset = feedrate.open(folder)
    manifest = dataset.manifest
    (field,), spans = manifest.schema.payloads, dataset.spans["image"]
    if manifest.format == "zarr":
        opened = open_split(manifest, dataset.split)
        array, starts = opened[f"{field.key}/data"], opened[f"{field.key}/start"][:]
        lengths, chunk = opened[f"{field.key}/length"][:], array.chunks[0]
        cuts = np.flatnonzero(np.diff(starts // (chunk * max(1, size // chunk)), prepend=-1))

        def read(start: int, stop: int) -> Any:
            return array[starts[start] : starts[stop - 1] + lengths[stop - 1]]

        last = read(len(spans) - 2, len(spans))[-lengths[-1] :]
    else:
        opened = Arrays(manifest, dataset.split).get()
        query, tile = opened.query(attrs=[field.key], dims=[]), manifest.layout["tile"]
        cuts = np.arange(0, len(spans), tile * max(1, int(size / tile / spans["length"].mean())))

        def read(start: int, stop: int) -> Any:
            return query.multi_index[start : stop - 1][field.key]

        last = read(len(spans) - 2, len(spans))[-1]
    if bytes(last) != dataset[-1]["image"]:
        raise SystemExit(f"the library reads other bytes from {folder}")
    return read, cuts.tolist()


def _in_order(folder: Path, size: int, rows: range, seconds: float) -> float:
    """The rate of one process, which reads its rows again and again."""
    read, cuts = _reader(folder, size)
    reads = [*itertools.pairwise([rows.start, *(c for c in cuts if c in rows[1:]), rows.stop])]
    read(*reads[-1])
    count, began, again = 0, time.perf_counter(), itertools.cycle(reads)
    while (spent := time.perf_counter() - began) < seconds:
        start, stop = next(again)
        read(start, stop)
        count += stop - start
    return count / spent


def _library(
    processes: list[Executor], folder: Path, rows: int, size: int, seconds: float
) -> float:
    """Each process takes its share of the rows. All have opened the array before any is timed."""
    cuts = [rows * n // len(processes) for n in range(len(processes) + 1)]
    shares = [*zip(processes, itertools.starmap(range, itertools.pairwise(cuts)), strict=True)]
    for duration in (0, seconds):
        reads = [process.submit(_in_order, folder, size, own, duration) for process, own in shares]
        rate = sum(read.result() for read in reads)
    return rate


def _at_its_best(processes: list[Executor], folder: Path, rows: int) -> dict[str, Reading]:
    """In one process with the library's own threads, and in one for each core."""
    best: dict[str, Reading] = {}
    for count in {1, len(processes)}:
        read = partial(_library, processes[:count], folder, rows)
        size = max(_READ_BYTES, key=partial(read, seconds=_TRY_S))
        where = f"{count} processes" if count > 1 else "one process"
        best[f"{size >> 20} MiB at a time, {where}"] = partial(read, size, _ROUND_S)
    return best


def _with_default_window(ours: Rival, samples: Samples) -> Reading:
    """What a user gets. In a cell the window holds only a tenth of the samples that are timed."""
    settings = {BUFFER: Windows.choose(samples, ours.cell.batch_size, True, None, 1).size}
    checked = ours.runner.check(ours.cell, ours.settings | settings)
    if checked.status == "ok" and not shuffling.admitted(checked.value["shuffle_quality"]):
        raise SystemExit(f"{ours.cell.id} shuffles too weakly in its default window")
    return partial(ours.changed, settings)


def measure(bench: Bench) -> Iterator[Ratio]:
    with ExitStack() as stack:
        # TileDB hangs after a fork.
        processes: list[Executor] = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for _ in range(machine.cores())
        ]
        for size, (name, (format, compression)) in itertools.product("LS", _COPIES.items()):
            table, options = bench.table(size), Options(compression)
            folder = bench.converted(table, format, compression or "", options)
            ours = Rival(bench, folder, "feedrate", "raw")
            samples = ours.runner.trial_config(ours.cell, ours.settings).task().samples
            rivals: dict[str, Reading] = {"": ours}
            if format == "zarr":
                rivals[", default window"] = _with_default_window(ours, samples)
            peers = _at_its_best(processes, folder, len(samples))
            rates = in_turns(rivals | peers, bench.rounds)
            best = fastest({peer: rates[peer] for peer in peers})
            for how in rivals:
                what, against = f"{name}, shuffled{how}; {size}", f"`{format}` in order, {best}"
                yield Ratio(what, against, rates[how], rates[best], 0.7)
