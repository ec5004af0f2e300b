"""What the storage can give with no loader in the way: bytes a second, and requests a second."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from feedrate.bench import cache
from feedrate.bench.diagnosis.spreading import spread
from feedrate.bench.subject import Subject
from feedrate.errors import Unsupported
from feedrate.loaders.contract import Task
from feedrate.records.ranges import LARGEST
from feedrate.records.spans import NO_FILE, SpanObjects
from feedrate.storage import AT_ONCE

_SMALL = 4096  # what a request fetches, so that it is the request that costs
_MOST_IN_FLIGHT, _MOST_PASSES = 256, 20

Piece = Sequence[int]  # file, offset and length


def _spans(task: Task) -> Any:
    records = np.unique(task.samples.records(task.indices))
    spans = np.concatenate([task.dataset.spans[f.name][records] for f in task.samples.fields])
    spans = spans[(spans["file"] != NO_FILE) & (spans["length"] > 0)]
    if not len(spans):
        raise Unsupported("only its library can read this copy")
    return spans


def _rate(
    task: Task, pieces: list[Piece], seconds: float, in_flight: int, opens: bool = False
) -> tuple[float, float]:
    """Pieces and bytes a second. No piece is read twice unless it is meant to be cached."""
    files, longest = task.dataset.files, max(length for *_, length in pieces)
    paths = [] if task.remote else [*map(files.path, {file for file, *_ in pieces})]
    evicts = task.cold and not task.remote

    def steps(worker: int, workers: int) -> Iterator[float]:
        room, own = memoryview(bytearray(longest)), pieces[worker::workers]
        for file, offset, length in own if evicts else cycle(own):
            if opens and not isinstance(files, SpanObjects):
                descriptor = os.open(files.path(file), os.O_RDONLY)
                os.preadv(descriptor, [room[:length]], offset)
                os.close(descriptor)
            else:
                files.read_into(file, offset, room[:length])
            yield length

    processes = min(task.cores, len(pieces))
    threads = min(in_flight, math.ceil(len(pieces) / processes), _MOST_IN_FLIGHT // processes)
    done = elapsed = 0.0
    for _ in range(_MOST_PASSES):
        (cache.evict if evicts else cache.warm)(paths)
        workers = spread(steps, processes, max(1, threads) if task.cold else 1, seconds)
        amounts, began, ended = zip(*workers, strict=True)
        done, elapsed = done + sum(amounts), elapsed + max(ended) - min(began)
        if elapsed > seconds / 4:
            break
    return done / elapsed / float(np.mean([length for *_, length in pieces])), done / elapsed


def bandwidth(subject: Subject, seconds: float) -> dict[str, Any]:
    """Reads the copy's files in order, in large pieces."""
    task, ends = subject.task(), dict[int, int]()
    for file, offset, length in _spans(task).tolist():
        ends[file] = max(ends.get(file, 0), offset + length)
    # From the page cache, a piece that stays in the processor's own cache is faster.
    size = LARGEST if task.remote else LARGEST // 8
    pieces: list[Piece] = [
        (file, offset, min(size, end - offset))
        for file, end in sorted(ends.items())
        for offset in range(0, end, size)
    ]
    return {"mb_per_s": _rate(task, pieces, seconds, AT_ONCE // 4)[1] / 1e6}


def requests(subject: Subject, seconds: float, opens: bool) -> dict[str, Any]:
    """Reads the start of each payload, in a shuffled order. With `opens`, opens its file too."""
    task = subject.task()
    spans = np.random.default_rng(task.seed).permutation(_spans(task))
    pieces: list[Piece] = [(file, at, min(size, _SMALL)) for file, at, size in spans.tolist()]
    rate, _ = _rate(task, pieces, seconds, AT_ONCE, opens)
    each = len(spans) / len(np.unique(task.samples.records(task.indices)))
    return {"requests_per_s": rate, "samples_per_s": rate / each / (task.samples.frames or 1)}
