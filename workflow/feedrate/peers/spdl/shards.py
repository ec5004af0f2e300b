"""Records from tar files, and the shuffle buffer that SPDL lacks."""

import gzip
import math
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import groupby, islice
from random import Random
from typing import Any

import numpy as np
from spdl.io import iter_tarfile

from feedrate.plugins import Field, Task

Record = dict[str, Any]


def _value(field: Field) -> Callable[[bytes], Any]:
    if field.kind != "array":
        return int if field.kind == "int" else bytes
    size = np.dtype(field.dtype).itemsize * math.prod(field.shape or ())
    return lambda npy: npy[len(npy) - size :]


def _records(task: Task, file: Any, indices: range) -> Iterator[Record]:
    fields = {end: (field.name, _value(field)) for field in task.fields for end in field.stored_as}
    blank = dict.fromkeys(field.name for field in task.fields)
    members = ((*name.split(".", 1), data) for name, data in iter_tarfile(file))
    samples = islice(groupby(members, lambda member: member[0]), len(indices))
    for index, (_, sample) in zip(indices, samples, strict=True):
        record: Record = blank | {"index": index}
        for _, ending, data in sample:
            if found := fields.get(ending):
                record[found[0]] = found[1](data)
        yield record


def pieces(task: Task, opener: Callable[[str], Any], shard: int) -> Iterator[list[Record]]:
    """Several records at a time, as each item costs a turn of SPDL's event loop."""
    path = task.files[shard]
    with opener(path) as file:
        plain = gzip.GzipFile(fileobj=file) if path.endswith(".gz") else file
        records = _records(task, plain, task.shards[shard])
        while piece := [*islice(records, task.batch_size)]:
            yield piece


class Mixer:
    """Takes pieces, and gives batches. It counts the records to tell where an epoch ends."""

    def __init__(self, task: Task, random: Random) -> None:
        self._task, self._random, self._left = task, random, task.count
        self._held: list[Record] = []

    async def batches(self, piece: list[Record]) -> AsyncIterator[list[Record]]:
        task, held = self._task, self._held
        held += piece
        self._left -= len(piece)
        enough = max(task.settings.get("shuffle_buffer", 0), task.batch_size)
        while len(held) >= (enough if self._left else 1):
            size = min(task.batch_size, len(held))
            for place in range(size if task.shuffle else 0):
                other = place + int(self._random.random() * (len(held) - place))
                held[place], held[other] = held[other], held[place]
            batch, held[:size] = held[:size], []
            yield batch
        self._left = self._left or task.count
