"""Looks into a batch of any workload."""

import mmap
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from feedrate.loader.batch import (
    CHOSEN,
    COUNT,
    INDEX,
    PADDING,
    RESAMPLING_FILTER,
    STORED,
    STORED_LABELS,
    Batch,
)
from feedrate.records.fields import LABEL
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.transforms.outputs import ViewList

_NOT_DATA = (INDEX, COUNT, PADDING, STORED, CHOSEN, RESAMPLING_FILTER, STORED_LABELS)


def outputs(batch: Batch) -> list[Any]:
    return [value for name, value in batch.items() if name not in _NOT_DATA]


def count(batch: Batch) -> int:
    """Its samples. The label comes last, as it is the least likely to be wrong."""
    if COUNT in batch:
        return int(batch[COUNT])
    names = sorted((name for name in batch if name not in _NOT_DATA), key=LABEL.__eq__)
    return len(views_of(batch[names[0]])[0])


def views_of(output: Any) -> list[Any]:
    """Each has an item for each sample."""
    return output if isinstance(output, ViewList) else [output]


def is_on_gpu(value: Any) -> bool:
    return getattr(value, "is_cuda", False)


def memories(value: Any) -> Iterator[Any]:
    """The buffers of bytes in an output, and its tensors on a GPU. Nothing dense is copied."""
    if isinstance(value, memoryview | bytes | bytearray):
        yield value
    elif isinstance(value, Blobs):  # a view of each tiny sample would cost more than reading it
        yield value.memory.data
    elif is_on_gpu(value):
        yield value
    elif hasattr(value, "dtype"):
        if (torch := sys.modules.get("torch")) and value.dtype is torch.bfloat16:
            value = value.view(torch.int16)  # NumPy lacks it
        if not (array := np.asarray(value)).dtype.hasobject:
            yield array.ravel("K").view(np.uint8).data
    elif hasattr(value, "__len__") and not isinstance(value, str | dict):
        for item in value:
            if type(item) is memoryview:  # most are, and a call for each would be on the clock
                yield item
            else:
                yield from memories(item)


def touch(batch: Batch) -> None:
    """Every page, so that memory which was only reserved is paid for. On a GPU, its arrival."""
    gpu = None
    for output in outputs(batch):
        for data in memories(output):
            if type(data) is memoryview or not is_on_gpu(data):
                bytes(data[:: mmap.PAGESIZE])
            else:
                gpu = data.device
    if gpu is not None:
        _wait_for(gpu)


def _wait_for(gpu: Any) -> None:
    """For the consumer's stream, which waits for this batch. The whole GPU has later ones too."""
    import torch

    if not (stream := torch.cuda.current_stream(gpu)).query():
        # The usual wait spins, on a core that the loader could use.
        stream.record_event(torch.cuda.Event(blocking=True)).synchronize()


def digest(batch: Batch) -> int:
    total = xxhash.xxh3_64()
    for data in memories(outputs(batch)):
        for own in memories(data.cpu()) if is_on_gpu(data) else [data]:
            total.update(own)
    return total.intdigest()
