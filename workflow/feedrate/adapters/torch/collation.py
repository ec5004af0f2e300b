"""Makes a DataLoader's batch in its worker, straight into the memory that the batch travels in."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from feedrate.loader.batch import CHOSEN, STORED, Batch
from feedrate.stages import COLLATING, TRANSFERRING
from feedrate.workloads.assembly import Assembly, Stack
from feedrate.workloads.blobs import Blobs, by_clip
from feedrate.workloads.decoder import Columns, Decoder
from feedrate.workloads.sample_rng import SampleRng


class Packed(NamedTuple):
    """A batch on its way from a worker. A DataLoader that pins finds the tensors in it.

    It holds no class of ours: a `loader.py` that was run by its path cannot pickle its own.
    """

    samples: Any  # their `index`
    stacks: dict[str, tuple[Any, ...]]
    lists: dict[str, list[Any]]
    proof: Batch


def _copied_bytes(data: Any) -> Any:
    if isinstance(data, list):
        return [*map(bytes, data)]
    return None if data is None else bytes(data)


class Collation:
    def __init__(self, decoder: Decoder, shared_memory: bool, proof: bool) -> None:
        self._decoder, self._workload = decoder, decoder.workload
        self._shared_memory, self._proof = shared_memory, proof

    def _allocate(self, size: int) -> Any:
        # Mapping a new piece of shared memory costs more than piping a few pages.
        if self._shared_memory and size > 1 << 15 and get_worker_info():
            return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        return np.empty(size, np.uint8)

    def _joined(self, column: Sequence[Any]) -> tuple[Any, Any]:
        """Stored bytes in one buffer, and their lengths, with -1 for none."""
        if isinstance(column, Blobs):
            memory = self._allocate(int(np.maximum(column.lengths, 0).sum()))
            column.copy_to(np.asarray(memory))
            return memory, column.lengths
        column = [*chain(*column)] if self._workload.frames else column
        lengths = np.array([-1 if data is None else len(data) for data in column], np.int64)
        memory = self._allocate(int(np.maximum(lengths, 0).sum()))
        target, start = np.asarray(memory).data, 0
        for data in filter(None, column):
            target[start : start + len(data)] = data
            start += len(data)
        return memory, lengths

    def pack(self, index: Any, columns: Columns, rng: SampleRng, processes: Any = None) -> Packed:
        """With `processes`, these do the decoding."""
        inputs, proof = self._workload.inputs, Batch()
        with COLLATING:
            if self._workload.raw:
                joined = {f.name: self._joined(own) for f, own in zip(inputs, columns, strict=True)}
                return Packed(index, joined, {}, proof)
            out = Assembly(len(index), self._allocate)
            chosen = self._decoder.run(columns, 0, rng, out, processes)
            if self._proof:
                samples = zip(*columns[: len(inputs)], strict=True)
                proof = {STORED: [[*map(_copied_bytes, own)] for own in samples], CHOSEN: chosen}
            outputs = out.outputs()
            stacks = {name: (*own,) for name, own in outputs.items() if isinstance(own, Stack)}
            lists = {name: own for name, own in outputs.items() if isinstance(own, list)}
            return Packed(index, stacks, lists, proof)

    def unpack(self, packed: Packed) -> Batch:
        """In the consumer's process."""
        with TRANSFERRING:
            if not self._workload.raw:
                stacks = {name: Stack(*own) for name, own in packed.stacks.items()}
                return self._decoder.batch(stacks | packed.lists) | packed.proof
            return {
                name: by_clip(Blobs(np.asarray(memory), lengths), self._workload.frames)
                for name, (memory, lengths) in packed.stacks.items()
            }
