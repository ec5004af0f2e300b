"""Makes a DataLoader's batch in its worker, straight into the memory that the batch travels in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from feedrate.loaders.contract import CHOSEN, STORED, STORED_LABELS, Batch, Task
from feedrate.loaders.gpu import each_tensor
from feedrate.loaders.indexed import MemoryMap
from feedrate.loaders.parsing import Sample
from feedrate.records.fields import LABEL
from feedrate.workloads.assembly import Assembly, Stack, as_tensors
from feedrate.workloads.raw import Blobs, by_clip

Packed = tuple[dict[str, Any], Any, Batch]  # the outputs, the labels, and the proof


def _copied(data: Any) -> Any:
    if isinstance(data, list):
        return [*map(bytes, data)]
    return None if data is None else bytes(data)


def room(size: int, shared: bool) -> Any:
    # Mapping a new piece of shared memory costs more than piping a few pages.
    if shared and size > 1 << 15:
        return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
    return np.empty(size, np.uint8)


@dataclass(frozen=True)
class Parcel:
    """A DataLoader pins only tensors, and what has this method. A `Packed` holds arrays too."""

    packed: Packed
    channels_last: tuple[str, ...]

    def pin_memory(self) -> Packed:
        outputs, labels, proof = self.packed
        pinned = each_tensor(as_tensors(outputs, self.channels_last), torch.Tensor.pin_memory)
        return pinned, None if labels is None else torch.from_numpy(labels).pin_memory(), proof


class Collation:
    def __init__(self, task: Task, shared: bool) -> None:
        self._task, self._work, self._shared = task, task.work(ours=False), shared
        self._random: Random | None = None

    def _room(self, size: int) -> Any:
        return room(size, self._shared)

    def _joined(self, column: Sequence[Any]) -> tuple[Any, Any]:
        column = [*chain(*column)] if self._work.frames else column
        lengths = np.array([-1 if data is None else len(data) for data in column], np.int64)
        memory = self._room(int(np.maximum(lengths, 0).sum()))
        target, start = np.asarray(memory).data, 0
        for data in filter(None, column):
            target[start : start + len(data)] = data
            start += len(data)
        return memory, lengths

    def __call__(self, samples: Sequence[Sample]) -> Packed:
        task, work = self._task, self._work
        parts, numbers = zip(*samples, strict=True)
        columns, labels = [*zip(*parts, strict=True)], np.array(numbers, np.int64)
        if task.workload == "raw":
            named = zip(work.fields, columns, strict=True)
            return {field.name: self._joined(column) for field, column in named}, labels, {}
        if self._random is None and task.workload == "train":
            worker = get_worker_info()
            resumed = f" {task.first_epoch}" if task.first_epoch else ""
            self._random = Random(f"{task.seed + task.rank} {worker.id if worker else 0}{resumed}")
        out, proof = Assembly(len(samples), self._room), {}
        chosen = work.run(columns, 0, lambda _: self._random, out)
        if task.proof:
            stored = [[*map(_copied, own[: len(work.fields)])] for own in parts]
            proof = {STORED: stored, CHOSEN: chosen}
        return out.outputs(), labels, proof

    def gather(self, source: MemoryMap, indices: Sequence[int]) -> Packed:
        task, rows, outputs = self._task, np.array(indices), dict[str, Any]()
        for field, array in source.arrays.items():
            size = field.fixed_size or 0
            stack = Stack(self._room(len(rows) * size), (len(rows), *array.shape[1:]), array.dtype)
            array.take(rows, axis=0, out=stack.array, mode="clip")  # "raise" would buffer it
            raw = (stack.memory, np.full(len(rows), size))
            outputs[field.name] = raw if task.workload == "raw" else stack
        proof = {}
        if task.proof and task.workload != "raw":
            arrays = [stack.array for stack in outputs.values()]
            stored = [[array[n, ...].tobytes() for array in arrays] for n in range(len(rows))]
            proof = {STORED: stored, CHOSEN: [None] * len(rows)}
        return outputs, None if task.dataset.labels is None else task.dataset.labels[rows], proof

    def parcel(self, collate: Callable[[Any], Packed], samples: Any) -> Parcel:
        step = self._work.step
        return Parcel(collate(samples), step.channels_last if step else ())

    def unpack(self, packed: Packed) -> Batch:
        """In the consumer's process."""
        (outputs, labels, proof), task = packed, self._task
        batch: Batch = {} if task.dataset.labels is None else {LABEL: torch.as_tensor(labels)}
        if task.workload == "raw":
            blobs = {
                name: Blobs(np.asarray(data), sizes) for name, (data, sizes) in outputs.items()
            }
            return batch | {name: by_clip(own, self._work.frames) for name, own in blobs.items()}
        if proof and batch:
            proof[STORED_LABELS] = batch[LABEL]
        return batch | self._work.batch(outputs) | proof
