"""Looks into a batch of any workload."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from feedrate.loaders.contract import CHOSEN, STORED, STORED_LABELS, Batch
from feedrate.records.fields import LABEL
from feedrate.workloads.raw import Blobs

_NOT_DATA = ("index", "padding", STORED, CHOSEN, STORED_LABELS)


def outputs(batch: Batch) -> list[Any]:
    return [value for name, value in batch.items() if name not in _NOT_DATA]


def count(batch: Batch) -> int:
    """Its samples. The label comes last, as it is the least likely to be wrong."""
    names = sorted((name for name in batch if name not in _NOT_DATA), key=LABEL.__eq__)
    return len(batch[names[0]])


def memories(value: Any) -> Iterator[Any]:
    """The buffers of bytes in an output. Making them copies nothing that is dense."""
    if isinstance(value, memoryview | bytes | bytearray):
        yield value
    elif isinstance(value, Blobs):  # a view of each tiny sample would cost more than reading it
        yield value.memory.data
    elif hasattr(value, "dtype"):
        if not (array := np.asarray(value)).dtype.hasobject:
            yield array.ravel("K").view(np.uint8).data
    elif hasattr(value, "__len__") and not isinstance(value, str | dict):
        for item in value:
            if type(item) is memoryview:  # most are, and a call for each would be on the clock
                yield item
            else:
                yield from memories(item)


def touch(batch: Batch) -> None:
    """Every page, so that memory which was only reserved is paid for."""
    for output in outputs(batch):
        for data in memories(output):
            bytes(data[:: mmap.PAGESIZE])


def digest(batch: Batch) -> int:
    total = xxhash.xxh3_64()
    for data in memories(outputs(batch)):
        total.update(data)
    return total.intdigest()
