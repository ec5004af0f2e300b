"""DALI's external source: the format's own library reads, where no native reader will do."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from feedrate.loaders import gathered, indexed, streams
from feedrate.loaders.contract import EACH_EPOCH, REQUESTS, Task
from feedrate.loaders.dali_readers import Reader, numbers_of
from feedrate.loaders.dealing import Deal
from feedrate.loaders.parsing import Sample
from feedrate.sequences import batched, in_order


def _epochs(task: Task) -> tuple[Callable[[int], Iterator[Sample]], Callable[[int], int]]:
    """This rank's samples in an epoch, and how many they are."""
    if streams.is_stream(task.dataset.manifest):
        deal = Deal.of(task, gathered.by_block(task, streams.blocks_of(task.samples)))
        return deal.samples, deal.size
    samples = gathered.by_index(task, indexed.records_of(task.samples, 1))
    requests = task.settings.get(REQUESTS, 1)
    return lambda n: in_order(samples.__getitem__, task.order(n), requests), lambda _: task.own


def external(
    task: Task, draw: Callable[[int], Any] | None = None, held: Iterator[Sample] | None = None
) -> Reader:
    """A clip's frames are samples of their own. `draw` gives some numbers for each.

    `held` are endless samples in memory, which take the place of the dataset.
    """
    samples_of, size = (lambda _: held, lambda _: task.own) if held else _epochs(task)
    fields, frames = task.samples.fields, task.samples.frames
    epochs, absences = count(), deque[list[list[int]]]()

    def batches() -> Iterator[list[Any]]:
        for epoch in islice(epochs, 1 if task.settings.get(EACH_EPOCH) else None):
            for batch in batched(samples_of(epoch), task.batch_size):
                parts, labels = zip(*batch, strict=True)
                columns: list[Any] = [*zip(*parts, strict=True)]
                columns = [[*chain(*column)] for column in columns] if frames else columns
                absences.append(
                    [
                        [n for n, data in enumerate(column) if data is None] if f.optional else []
                        for f, column in zip(fields, columns, strict=True)
                    ]
                )
                yield [
                    np.array(labels, np.int64).repeat(frames or 1)[:, None],
                    *([np.frombuffer(data or b"", np.uint8) for data in own] for own in columns),
                    *([draw(len(batch))] if draw else []),
                ]

    kinds = [types.INT64, *[types.UINT8] * len(fields), *[types.FLOAT] * bool(draw)]
    labels, *data = fn.external_source(batches, cycle="raise", num_outputs=len(kinds), dtype=kinds)
    nodes = dict(zip([*fields, None], data, strict=False))
    return Reader(nodes, labels, lambda own: numbers_of(own)[:: frames or 1], size, absences)
