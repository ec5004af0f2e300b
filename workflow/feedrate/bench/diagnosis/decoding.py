"""A loader's decoding and augmenting alone, on samples that are already in memory."""

import time
from collections.abc import Iterator
from itertools import cycle
from random import Random
from typing import Any

import numpy as np

from feedrate.bench.diagnosis.spreading import spread
from feedrate.bench.subject import Subject
from feedrate.bench.trial import consume
from feedrate.errors import Unsupported
from feedrate.loaders import OURS
from feedrate.loaders.buffers import BufferPool
from feedrate.loaders.contract import Batch, Task
from feedrate.loaders.loader import PIECE
from feedrate.loaders.parsing import Sample
from feedrate.sequences import batched
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.dice import Dice
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.raw import Blobs, by_clip

_MOST_SAMPLES, _MOST_BYTES = 1024, 1 << 28


def held(task: Task, most: int = _MOST_SAMPLES) -> list[Any]:
    """The first samples' parts, as a step takes them."""
    samples, dataset = task.samples, task.dataset
    indices = np.arange(max(1, min(len(samples), most, _MOST_BYTES // samples.mean_bytes)))
    records, columns = samples.records(indices), []
    for field in samples.fields:
        columns.append(by_clip(Blobs(*dataset.read(field, records)), samples.frames))
    if task.custom:
        columns.append([*map(samples.about, samples.first_records(indices).tolist())])
    return [*zip(*columns, strict=True)]


def rate_of(feed: Iterator[Batch], seconds: float, queue: int) -> float:
    """Samples a second of an endless feed, once its queue has been emptied."""
    # A batch that was waited for shows that the queue is empty.
    start = time.perf_counter()
    for number in range(queue + 1):
        consume(next(feed))
        if number and time.perf_counter() - start > seconds:
            break
    samples, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        samples += consume(next(feed))
    return samples / elapsed


def _in_dali(task: Task, samples: list[Any], seconds: float) -> float:
    from feedrate.loaders import dali

    endless: Iterator[Sample] = cycle((parts, -1) for parts in samples)
    with dali.feed(task, endless) as feed:
        return rate_of(iter(feed), seconds, feed.queue)


def decoding(subject: Subject, seconds: float) -> dict[str, Any]:
    task = subject.task()
    if not (work := task.work(ours=subject.loader == OURS)).step:
        raise Unsupported("there is nothing to decode")
    samples = held(task)
    if subject.loader == "dali":
        return {"samples_per_s": _in_dali(task, samples, seconds)}
    memory = BufferPool(64)

    size = PIECE if subject.loader == OURS and isinstance(work.step, Pictures) else 1
    pieces: list[Any] = [[*zip(*piece, strict=True)] for piece in batched(samples, size)]
    for columns in pieces if size > 1 else ():
        columns[0] = Blobs.of(columns[0])

    def steps(worker: int, workers: int) -> Iterator[float]:
        random, first = Random(worker), worker * len(pieces) // workers
        chance = random if task.workload == "train" else None
        for number, columns in enumerate(cycle(pieces[first:] + pieces[:first])):
            count, randoms = len(columns[0]), lambda _: chance
            if size > 1:
                randoms = Dice.of(worker, number, np.arange(count)) if chance else Dice()
            work.run(columns, 0, randoms, Assembly(count, take))
            yield count

    def take(size: int) -> Any:  # small pieces come from the heap faster than from the pool
        return memory.take(size) if size > 1 << 20 else np.empty(size, np.uint8)

    next(steps(0, 1))  # what a decoder sets up at first use
    workers = spread(steps, task.cores, 1, seconds)
    return {"samples_per_s": sum(done / (ended - began) for done, began, ended in workers)}
