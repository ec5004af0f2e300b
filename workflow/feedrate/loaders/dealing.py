"""Deals a stream's blocks out to ranks and workers, and mixes their samples through a buffer."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from random import Random
from typing import Any, NamedTuple

from feedrate.loaders.contract import BUFFER, REQUESTS, Task
from feedrate.loaders.parsing import Sample
from feedrate.loaders.streams import Blocks
from feedrate.sequences import in_order


def request_choices(task: Task) -> dict[str, list[Any]]:
    """On S3, how many samples or whole blocks a worker may ask for at once."""
    counts = {"files": [32, 16, 64], "zarr": [4, 8, 2], "tiledb": [4, 8, 2]}
    found = counts.get(task.dataset.manifest.format) if task.remote else None
    return {REQUESTS: found} if found else {}


class _Share(NamedTuple):
    block: Any
    places: range  # the samples to take from it


@dataclass(frozen=True)
class Deal:
    """All ranks and workers deal alike, so no sample is read twice. No buffer means in order."""

    source: Blocks
    buffer: int
    seed: int
    rank: int = 0
    world_size: int = 1
    requests: int = 1  # whole blocks that a worker reads at once

    @classmethod
    def of(cls, task: Task, source: Blocks) -> "Deal":
        buffer, requests = task.settings.get(BUFFER, 0), task.settings.get(REQUESTS, 1)
        return cls(source, buffer * task.shuffle, task.seed, task.rank, task.world_size, requests)

    def shares(self, epoch: int) -> list[_Share]:
        """With fewer blocks than ranks, several ranks read a block and each keeps a part."""
        blocks, sizes, parts = self.source.blocks, self.source.sizes, 1
        while sum(min(parts, size) for size in sizes) < min(self.world_size, sum(sizes)):
            parts += 1
        shares = [
            _Share(block, range(part, size, parts))
            for block, size in zip(blocks, sizes, strict=True)
            for part in range(min(parts, size))
        ]
        if self.buffer:
            Random(f"{self.seed} {epoch}").shuffle(shares)
        return shares[self.rank :: self.world_size]

    def size(self, epoch: int) -> int:
        return sum(len(share.places) for share in self.shares(epoch))

    def _read(self, share: _Share) -> Iterator[Sample]:
        return islice(self.source.read(share.block), share.places.start, None, share.places.step)

    def samples(self, epoch: int, worker: int = 0, workers: int = 1) -> Iterator[Sample]:
        own = self.shares(epoch)
        shares, busy = own[worker::workers], max(1, min(workers, len(own)))
        readers: Iterable[Iterator[Sample]] = map(self._read, shares)
        if self.source.whole and self.requests > 1:
            readers = in_order(lambda share: iter([*self._read(share)]), shares, self.requests)
        if not self.buffer:
            return chain.from_iterable(readers)
        random = Random(f"{self.seed} {epoch} {self.rank * workers + worker}")
        if self.source.whole:
            readers = (_buffered(reader, sys.maxsize, random) for reader in readers)
        # A buffer of one would leave a lone shard in its order.
        return _buffered(_interleaved(readers, random), max(2, self.buffer // busy), random)


def _interleaved(readers: Iterable[Iterator[Sample]], random: Random) -> Iterator[Sample]:
    """Draw from several blocks at once, or neighbours in a shard would share every batch."""
    waiting = iter(readers)
    active = [reader for _, reader in zip(range(8), waiting, strict=False)]
    while active:
        slot = int(random.random() * len(active))
        if (sample := next(active[slot], None)) is not None:
            yield sample
        elif following := next(waiting, None):
            active[slot] = following
        else:
            del active[slot]


def _buffered(samples: Iterator[Sample], size: int, random: Random) -> Iterator[Sample]:
    held: list[Sample] = []
    for sample in samples:
        if len(held) < size:
            held.append(sample)
        else:
            slot = int(random.random() * size)
            yield held[slot]
            held[slot] = sample
    random.shuffle(held)
    yield from held
