"""Checks on data that exceeds memory."""

import mmap
import os
import re
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import feedrate
from feedrate import console, machine
from feedrate.bench.cells import COLD, Row, describe
from feedrate.bench.check import shuffling
from feedrate.bench.isolation import isolated
from feedrate.bench.timing import cache, memory, usage
from feedrate.bench.timing.steps import consume
from feedrate.config import TIMEOUT_S
from feedrate.pipeline.export_loader import code_for
from feedrate.report.summary import read_summary
from speed.cold import in_order

_PIECE, _HELD_PIECE = 1 << 23, 1 << 26
_SEQUENTIAL_WAYS = ((0, 2), (os.O_DIRECT, 4), (os.O_DIRECT, 32))  # flags, and files at once
_WITHIN, _LEAST_SHARE = 0.2, 0.8


def hold(free: float, command: list[str]) -> bool:
    """Runs a command while this process holds all but so many GB of the memory."""
    held = []
    while machine.cache_memory() - _HELD_PIECE > free * 1e9:
        held.append(piece := mmap.mmap(-1, _HELD_PIECE, flags=mmap.MAP_PRIVATE))
        piece.madvise(mmap.MADV_DONTFORK)
        np.frombuffer(piece, np.uint8)[:: mmap.PAGESIZE] = 1
    return not subprocess.run(command).returncode


def _evicted(folder: Path) -> list[bytes]:
    """The files of a dataset, which must be twice the free memory."""
    dataset = feedrate.open(folder)
    paths = dataset.data_files(np.arange(len(dataset)))
    if (size := cache.size(paths)) < 2 * (free := machine.cache_memory()):
        raise SystemExit(
            f"{console.size(size)} are not twice the {console.size(free)} free: see hold"
        )
    cache.evict(paths, [])
    return paths


def _fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    if (outcome := isolated(function, *arguments, timeout=TIMEOUT_S)).status != "ok":
        raise SystemExit(outcome.reason)
    return outcome.value


class _Delivery(NamedTuple):
    rate: float
    seconds: float
    read_per_byte: float


def _deliver(code: str, count: int, size: int) -> _Delivery:
    """So many whole epochs of an exported loader, on data of that size."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print(code, file=file, flush=True)
        make_loader = runpy.run_path(file.name)["make_loader"]
    memory.reclaim_for_cache()
    used, start = usage.snapshot(), time.perf_counter()
    loader = make_loader()
    samples = sum(sum(map(consume, loader)) for _ in range(count))
    seconds, read = time.perf_counter() - start, usage.snapshot().bytes_read - used.bytes_read
    return _Delivery(samples / seconds, seconds, read / count / size)


def _judge(rows: list[Row]) -> bool:
    marked = [row for row in rows if row["projected"] is False]
    rows = [row for row in rows if row not in marked]
    near = sum(abs(row["samples_per_s"] / row["delivered"] - 1) <= _WITHIN for row in rows)
    apart = [
        (one, other)
        for one, other in permutations(rows, 2)
        if one["ranking"] == other["ranking"] and one["place"] < other["place"]
    ]
    wrong = [(one, other) for one, other in apart if one["delivered"] < other["delivered"]]
    for pair in wrong:
        print("the other way round: {} and {}".format(*map(describe, pair)))
    print(f"{near} of {len(rows)} rates were within {_WITHIN:.0%}, and {len(marked)} were marked.")
    print(
        f"{len(wrong)} of the {len(apart)} pairs that were placed apart were the other way round."
    )
    return near == len(rows) and not wrong


def _exported(outdir: Path, whole: Path, only: str) -> list[Row]:
    """The cold rows, each with the code of its loader for the whole data."""
    rows = [row for row in read_summary(outdir / "summary.csv") if row["status"] == "ok"]
    rows = [row for row in rows if row["cache"] == COLD and row["tuned"] and not row["sweep"]]
    rows = [row for row in rows if re.search(only, describe(row))]
    for row in rows:
        code = code_for(outdir, row["cell"])
        row["code"] = code.replace(f"{outdir.resolve()}/data", f"{whole.resolve()}/data")
        row["loader_id"] = row["cell"], repr(sorted(row["settings"].items()))
    return rows


def epochs(whole: Path, subsets: list[Path], count: int, seconds: float, only: str) -> bool:
    """Whole epochs of each exported loader must give the rate that was reported for it."""
    reports = {outdir: _exported(outdir, whole, only) for outdir in (whole, *subsets)}
    loaders = {row["loader_id"]: row for rows in reversed(reports.values()) for row in rows}
    runs = {key: list[_Delivery]() for key in loaders}
    # A disk's speed wanders, so the loaders take turns until each has run for so many seconds.
    while due := [key for key, own in runs.items() if sum(run.seconds for run in own) < seconds]:
        for key in due:
            size = cache.size(_evicted(whole / "data" / loaders[key]["format"]))
            runs[key].append(_fresh(_deliver, loaders[key]["code"], count, size))
    passed = True
    for outdir, rows in reports.items():
        print(f"{outdir}\n{'':34} reported delivered  ratio  read a byte: both  each run")
        for row in rows:
            own = runs[row["loader_id"]]
            row["delivered"] = median(run.rate for run in own)
            print(
                f"{describe(row):34} {row['samples_per_s']:8,.0f} {row['delivered']:9,.0f} "
                f"{row['samples_per_s'] / row['delivered']:6.2f} {row['read_per_byte']:12.2f} "
                f"{median(run.read_per_byte for run in own):5.2f}",
                *(f"{run.rate:,.0f}" for run in own),
                "" if row["projected"] else "marked",
            )
        passed &= _judge(rows)
    return passed


def _bare(folder: Path) -> tuple[float, float | None]:
    """Its epochs a second, and its shuffle quality."""
    memory.reclaim_for_cache()
    start, orders, sizes = time.perf_counter(), list[Any](), list[Any]()
    loader = feedrate.Loader(folder, workload="raw")
    for _ in range(2):
        batches = [batch["index"] for batch in loader if consume(batch)]
        orders.append(batches)
        sizes.append([*map(len, batches)])
    rate = 2 / (time.perf_counter() - start)
    return rate, shuffling.quality([np.concatenate(own).tolist() for own in orders], sizes)


def bare_loader(dataset: Path, rounds: int) -> bool:
    """With no settings, `feedrate.Loader` must read tar at 0.8 of the device's sequential rate."""
    shares = []
    for _ in range(rounds):
        paths = _evicted(dataset)
        size = cache.size(paths)
        device = max(in_order(dataset, size, n, _PIECE, flags) for flags, n in _SEQUENTIAL_WAYS)
        rate, quality = _fresh(_bare, dataset)
        shares.append(rate * size / device)
        print(
            f"{shares[-1]:.2f} of {console.size(device)}/s; shuffle quality {quality:.2f}",
            flush=True,
        )
    print(f"The median is {median(shares):.2f}, and must be {_LEAST_SHARE}.")
    return median(shares) >= _LEAST_SHARE and shuffling.admitted(quality)
