"""The two kinds of reader. Each gives the stored bytes of the batches that one worker makes."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from random import Random
from typing import Any, NamedTuple

import numpy as np

from feedrate.adapters.split import Numbers, Split
from feedrate.loader.order import Share, epoch_order, rank_order
from feedrate.sequences import in_order
from feedrate.workloads.blobs import by_clip

Record = Sequence[Any]  # for each input its stored bytes, or None
Sample = tuple[int, Record]  # its first record's number, and its stored bytes
_OPEN_BLOCKS = 8  # with one at a time, neighbours in a shard would share every batch


class Assignment(NamedTuple):
    """A rank's part of an epoch. Its workers make its batches in turns."""

    share: Share
    epoch: int
    skipped: int = 0  # batches that were delivered before a checkpoint
    worker: int = 0
    workers: int = 1


class Reader(ABC):
    """Made before the workers are forked. It opens no data until one of them reads."""

    def __init__(self, split: Split) -> None:
        self.split, self.spec, self.inputs = split, split.spec, split.spec.workload.inputs
        self.requests: int = split.spec.settings.get("requests", 1)  # in flight, to a server

    @abstractmethod
    def batches(self, own: Assignment) -> Iterator[tuple[Numbers, list[Sequence[Any]]]]:
        """For each, its samples' first records, and a column of stored bytes for each input."""

    @abstractmethod
    def samples(self, start: int, stop: int) -> list[Sequence[Any]]:
        """The columns of these samples alone."""


class RandomAccessReader(Reader):
    """It takes any record when it is asked for, so the shuffle is a full permutation."""

    @abstractmethod
    def record(self, number: int) -> Record: ...

    def columns(self, numbers: Numbers) -> list[Sequence[Any]]:
        return [*zip(*in_order(self.record, numbers.tolist(), self.requests), strict=True)]

    def _read(self, index: Numbers) -> list[Sequence[Any]]:
        columns = self.columns(self.split.records_of(index))
        return [by_clip(column, self.split.frames) for column in columns]

    def samples(self, start: int, stop: int) -> list[Sequence[Any]]:
        return self._read(self.split.first_records(np.arange(start, stop)))

    def _indices(self, own: Assignment) -> Iterator[Numbers]:
        share, bounds = own.share, own.share.bounds().tolist()
        order = epoch_order(share.samples, self.spec.shuffle, self.spec.seed, own.epoch)
        order = rank_order(order, share.rank, share.world_size, share.count)
        for step in range(own.worker, share.steps, own.workers):
            if step >= own.skipped:
                yield self.split.first_records(order[bounds[step] : bounds[step + 1]])

    def batches(self, own: Assignment) -> Iterator[tuple[Numbers, list[Sequence[Any]]]]:
        return ((index, self._read(index)) for index in self._indices(own))


class SequentialReader(Reader):
    """It is fast only in order. Blocks are shuffled, and samples mixed through a buffer."""

    edges: Numbers  # the record at which each block starts, and at which the last ends
    whole_blocks = False  # a block is read in one piece, so its samples can come in any order

    @abstractmethod
    def records(self, start: int, stop: int) -> Iterable[Record]: ...

    def _samples(self, piece: range) -> Iterator[Sample]:
        """A window slides over the frames, so each is read once for all the clips that hold it."""
        if not (frames := self.split.frames):
            yield from zip(piece, self.records(piece.start, piece.stop), strict=True)
            return
        starts = self.split.starts[piece.start : piece.stop].tolist()
        numbers, wanted = range(starts[0], starts[-1] + frames), set(starts)
        window = deque[Record](maxlen=frames)
        for number, record in zip(numbers, self.records(numbers.start, numbers.stop), strict=True):
            window.append(record)
            if (first := number - frames + 1) in wanted:
                yield first, [[*column] for column in zip(*window, strict=True)]

    def samples(self, start: int, stop: int) -> list[Sequence[Any]]:
        return [*zip(*(stored for _, stored in self._samples(range(start, stop))), strict=True)]

    def _pieces(self, epoch: int, first: int, count: int) -> Iterator[range]:
        """The blocks are laid end to end in the epoch's order, and this stretch is cut out."""
        edges = self.split.starts.searchsorted(self.edges).tolist()
        blocks = [range(start, stop) for start, stop in pairwise(edges)]
        if self.spec.shuffle:
            Random(f"{self.spec.seed} {epoch}").shuffle(blocks)
        for block in blocks:
            if piece := block[max(first, 0) : max(first + count, 0)]:
                yield piece
            first -= len(block)

    def batches(self, own: Assignment) -> Iterator[tuple[Numbers, list[Sequence[Any]]]]:
        """Each rank, and each of its workers, takes a stretch that fills its batches exactly."""
        share, sizes = own.share, np.diff(own.share.bounds()).tolist()
        first = sum(replace(share, rank=rank).count for rank in range(share.rank))
        first += sum(sum(sizes[worker :: own.workers]) for worker in range(own.worker))
        pieces = self._pieces(own.epoch, first, sum(sizes[own.worker :: own.workers]))
        blocks: Iterator[Iterator[Sample]] = map(self._samples, pieces)
        if self.whole_blocks and self.requests > 1:
            blocks = in_order(lambda block: iter([*block]), blocks, self.requests)
        if self.spec.shuffle:
            random = Random(f"{self.spec.seed} {own.epoch} {share.rank} {own.worker}")
            if self.whole_blocks:
                blocks = (_shuffled(block, sys.maxsize, random) for block in blocks)
            size = self.spec.settings["shuffle_buffer"] // min(own.workers, len(sizes))
            # A buffer of one would leave a lone shard in its order.
            samples = _shuffled(_interleaved(blocks, random), max(2, size), random)
        else:
            samples = chain.from_iterable(blocks)
        for step in range(own.worker, share.steps, own.workers):
            index, stored = zip(*islice(samples, sizes[step]), strict=True)
            if step >= own.skipped:
                yield np.array(index), [*zip(*stored, strict=True)]


def _interleaved(blocks: Iterator[Iterator[Sample]], random: Random) -> Iterator[Sample]:
    active = [*islice(blocks, _OPEN_BLOCKS)]
    while active:
        slot = int(random.random() * len(active))
        if sample := next(active[slot], None):
            yield sample
        elif following := next(blocks, None):
            active[slot] = following
        else:
            del active[slot]


def _shuffled(samples: Iterator[Sample], size: int, random: Random) -> Iterator[Sample]:
    """Through a buffer of that size."""
    held = [*islice(samples, size)]
    for sample in samples:
        slot = int(random.random() * size)
        yield held[slot]
        held[slot] = sample
    random.shuffle(held)
    yield from held
