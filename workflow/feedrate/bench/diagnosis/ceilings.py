"""The most that each part can give: the storage with no loader in the way, and a real loader's
decoding and its handing over of batches.
"""

import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count, cycle
from typing import Any

import numpy as np

from feedrate.adapters import CPU, DALI, OURS, TORCH
from feedrate.adapters.contract import EACH_EPOCH, Feed, Task
from feedrate.adapters.loading import load_spec_adapter
from feedrate.adapters.ours import TimedLoader
from feedrate.bench import batches
from feedrate.bench.diagnosis import labels
from feedrate.bench.diagnosis.stand_ins import (
    Empty,
    Filling,
    InMemory,
    InMemoryReader,
    InMemorySamples,
    without_work,
)
from feedrate.bench.isolation import Outcome, attempt, heartbeat
from feedrate.bench.timing import cache
from feedrate.bench.timing.steps import consume
from feedrate.bench.trial_config import TrialConfig
from feedrate.errors import FeedrateError, Unsupported
from feedrate.loader.buffers import BufferPool
from feedrate.loader.read_ahead import reads_direct
from feedrate.records.ranges import LARGEST
from feedrate.records.spans import NO_FILE, SpanObjects
from feedrate.records.tiling import TILE
from feedrate.storage import AT_ONCE
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.backends import native_decoder
from feedrate.workloads.blobs import by_clip
from feedrate.workloads.sample_rng import SampleRng

# From a worker's number and their count, the amounts that it does, one step after the other.
Steps = Callable[[int, int], Iterable[float]]
Piece = Sequence[int]  # file, offset and length

_SMALL = 4096  # what a request fetches, so that it is the request that costs
_MOST_IN_FLIGHT, _MOST_PASSES = 256, 20
_SMALL_BATCH = 16  # records, so that a short trial has many batches on each core


def _work(steps: Steps, workers: range, count: int, start: Any, seconds: float) -> Any:
    def one(worker: int) -> tuple[float, float]:
        done = 0.0
        for amount in steps(worker, count):
            done += amount
            heartbeat()
            if time.monotonic() > began + seconds:
                break
        return done, time.monotonic()

    with ThreadPoolExecutor(len(workers)) as pool:
        start.wait()
        began = time.monotonic()
        return [(done, began, ended) for done, ended in pool.map(one, workers)]


def _in_parallel(
    steps: Steps, processes: int, threads: int, seconds: float
) -> list[tuple[float, ...]]:
    """For each worker: how much it did, and when it began and ended. Processes share no GIL."""
    context = multiprocessing.get_context("fork")
    start, children = context.Barrier(processes), []
    for first in range(0, processes * threads, threads):
        receiver, sender = context.Pipe(duplex=False)
        job = (steps, range(first, first + threads), processes * threads, start, seconds)
        child = context.Process(target=lambda s=sender, j=job: s.send(attempt(_work, j)))
        child.start()
        sender.close()
        children.append((child, receiver))
    outcomes: list[Outcome] = [receiver.recv() for _, receiver in children]
    for child, _ in children:
        child.join()
    if failed := next((outcome for outcome in outcomes if outcome.status != "ok"), None):
        raise FeedrateError(failed.reason)
    return [worker for outcome in outcomes for worker in outcome.value]


def _spans(task: Task) -> Any:
    records, every = task.samples.stored(task.indices), task.dataset.spans
    names = [TILE] if task.spec.windows else [field.name for field in task.samples.fields]
    spans = np.concatenate([every[name][records] for name in names])
    spans = spans[(spans["file"] != NO_FILE) & (spans["length"] > 0)]
    if not len(spans):
        raise Unsupported("only its library can read this copy")
    return spans


def _read_rate(
    task: Task,
    pieces: list[Piece],
    seconds: float,
    in_flight: int,
    opens: bool = False,
    direct: bool = False,
) -> tuple[float, float]:
    """Pieces and bytes a second. No piece is read twice unless it is meant to be cached."""
    files, longest = task.dataset.files, max(length for *_, length in pieces)
    paths = [] if task.remote else [*map(files.path, {file for file, *_ in pieces})]
    evicts = task.cold and not task.remote

    def steps(worker: int, workers: int) -> Iterator[float]:
        room, own = BufferPool(spare=0).take(longest).data, pieces[worker::workers]
        for file, offset, length in own if evicts else cycle(own):
            if opens and not isinstance(files, SpanObjects):
                descriptor = os.open(files.path(file), os.O_RDONLY)
                os.preadv(descriptor, [room[:length]], offset)
                os.close(descriptor)
            elif not direct or files.read_direct(file, offset, room) < length:
                files.read_into(file, offset, room[:length])
            yield length

    processes = min(task.cores, len(pieces))
    threads = min(in_flight, math.ceil(len(pieces) / processes), _MOST_IN_FLIGHT // processes)
    done = elapsed = 0.0
    for _ in range(_MOST_PASSES):
        (cache.evict if evicts else cache.warm)(paths)
        workers = _in_parallel(steps, processes, max(1, threads) if task.cold else 1, seconds)
        amounts, began, ended = zip(*workers, strict=True)
        done, elapsed = done + sum(amounts), elapsed + max(ended) - min(began)
        if elapsed > seconds / 4:
            break
    return done / elapsed / float(np.mean([length for *_, length in pieces])), done / elapsed


def _bandwidth(task: Task, seconds: float) -> dict[str, Any]:
    """Reads the copy's files in order, in large pieces."""
    ends: dict[int, int] = {}
    for file, offset, length in _spans(task).tolist():
        ends[file] = max(ends.get(file, 0), offset + length)
    # From the page cache, a piece that stays in the processor's own cache is faster.
    size = LARGEST if task.remote else LARGEST // 8
    pieces: list[Piece] = [
        (file, offset, min(size, end - offset))
        for file, end in sorted(ends.items())
        for offset in range(0, end, size)
    ]
    # Reads that pass the page cache by are often faster, and our loader makes them.
    ways = (False, True) if task.cold and reads_direct(task.samples) else (False,)
    rates = (_read_rate(task, pieces, seconds, AT_ONCE // 4, direct=way)[1] for way in ways)
    return {"mb_per_s": max(rates) / 1e6}


def _requests(task: Task, seconds: float, opens: bool) -> dict[str, Any]:
    """Reads the start of each payload, in a shuffled order. With `opens`, opens its file too."""
    if task.spec.windows:
        raise Unsupported("a window takes no fixed number of reads")
    spans = np.random.default_rng(task.seed).permutation(_spans(task))
    pieces: list[Piece] = [(file, at, min(size, _SMALL)) for file, at, size in spans.tolist()]
    rate, _ = _read_rate(task, pieces, seconds, AT_ONCE, opens)
    each = len(spans) / len(task.samples.stored(task.indices))
    return {"requests_per_s": rate, "samples_per_s": rate / each / (task.samples.frames or 1)}


def _feed_rate(feed: Feed, seconds: float) -> float:
    """Samples a second, once the queue has been emptied."""
    sizes, start = (size for _ in count() for size in map(consume, feed)), time.perf_counter()
    for number in range(feed.queue + 1):
        next(sizes)
        if number and time.perf_counter() - start > seconds:  # it was waited for
            break
    samples, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        samples += next(sizes)
    return samples / elapsed


def _with_parts(loader: str, task: Task, **parts: Any) -> AbstractContextManager[Feed]:
    adapter = load_spec_adapter(loader)
    settings = {name: value for name, value in task.settings.items() if name != EACH_EPOCH}
    spec = replace(adapter.complete(task.dataset.manifest, task.spec), settings=settings, **parts)
    return adapter.feed_of(spec, task)


def _on_every_core(
    cores: int, feeding: Callable[[], AbstractContextManager[Feed]], seconds: float
) -> float:
    """A loader in each of so many processes, which share no GIL and hand nothing over."""

    def steps(worker: int, workers: int) -> Iterator[float]:
        with feeding() as feed:
            yield _feed_rate(feed, seconds)

    return sum(rate for rate, _, _ in _in_parallel(steps, cores, 1, seconds))


def _decoding(loader: str, task: Task, seconds: float) -> dict[str, Any]:
    """Decoding and augmenting, on samples that are already in memory."""
    if not task.work.decoded:
        raise Unsupported("there is nothing to decode")
    held = InMemory(task)
    reader = partial(InMemoryReader, held=held)
    small = min(task.batch_size, max(1, _SMALL_BATCH // (task.samples.frames or 1)))
    if loader == OURS:
        settings = task.settings | {"threads": 0 if task.custom or task.transforms else 1}
        task = replace(task, batch_size=small, settings=settings)
        ours = TimedLoader(task, InMemorySamples(task, held))
        rate = _on_every_core(task.cores, lambda: nullcontext(ours.feed()), seconds)
    elif loader == TORCH:
        task = replace(task, batch_size=small, settings=task.settings | {"workers": 0})
        rate = _on_every_core(task.cores, partial(_with_parts, TORCH, task, reader=reader), seconds)
    else:
        from feedrate.adapters.dali.source import ExternalSource

        source = partial(ExternalSource, reader=reader)
        with _with_parts(DALI, task, reader=source) as feed:
            rate = _feed_rate(feed, seconds)
    return {"samples_per_s": rate}


def _sample_bytes(task: Task) -> int:
    if not task.work.decoded:
        return task.samples.delivered_bytes
    columns: list[Any] = [
        by_clip(own, task.work.frames) for own in InMemory(task, 1).columns.values()
    ]
    first = task.samples.first_records(np.arange(1))
    if task.custom:
        columns.append([task.samples.about(int(first[0]))])
    decoder, out = native_decoder(task.work), Assembly(1)
    decoder.run(columns, 0, SampleRng(0, 0, first), out)
    return max(1, sum(map(len, batches.memories(batches.outputs(decoder.batch(out.outputs()))))))


def _handover(loader: str, task: Task, seconds: float) -> dict[str, Any]:
    """Batches that are only filled with one value. For a GPU, it includes pinning and copying."""
    size, work = _sample_bytes(task), without_work(task.work)
    feeding: AbstractContextManager[Feed]
    if loader == OURS:
        ours = TimedLoader(task, InMemorySamples(task, Empty()), Filling(task.work, size))
        feeding = nullcontext(ours.feed())
    elif loader == TORCH:
        reader, decoder = partial(InMemoryReader, held=Empty()), partial(Filling, size=size)
        feeding = _with_parts(TORCH, task, workload=work, reader=reader, decoder=decoder)
    else:
        from feedrate.bench.diagnosis.dali_stand_ins import FillingGraph, NoSource

        work, graph = replace(work, inputs=(), frames=0), partial(FillingGraph, size=size)
        feeding = _with_parts(DALI, task, workload=work, reader=NoSource, decoder=graph)
    with feeding as feed:
        rate = _feed_rate(feed, seconds)
    return {"samples_per_s": rate, "mb_per_s": rate * size / 1e6}


def measure(config: TrialConfig, name: str, seconds: float) -> dict[str, Any]:
    if name == labels.HANDOVER:
        return _handover(config.loader, config.task(), seconds)
    task = replace(config, device=CPU).task()  # no other reaches the GPU
    if name == labels.DECODING:
        return _decoding(config.loader, task, seconds)
    if name == labels.BANDWIDTH:
        return _bandwidth(task, seconds)
    return _requests(task, seconds, opens=name == labels.OPENS)
