"""Libraries that read well only in order: shuffle the blocks, and mix them through a buffer."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from random import Random
from typing import Any, Protocol

import numpy as np

from feedrate import machine
from feedrate.formats import tar, tfrecord, tiledb, zarr
from feedrate.formats.dataset import Dataset
from feedrate.loaders.indexed import Sample
from feedrate.records.fields import LABEL
from feedrate.records.shards import Shard

_BLOCK_BYTES = 1 << 22


class Blocks(Protocol):
    """Made in the parent. It opens nothing until a worker reads."""

    blocks: Sequence[Any]
    whole: bool  # a block is read in one piece, so its samples can come in any order

    def read(self, block: Any) -> Iterator[Sample]: ...


class TarShards:
    whole = False

    def __init__(self, dataset: Dataset) -> None:
        self._manifest, schema = dataset.manifest, dataset.manifest.schema
        self._endings = tar.suffixes(schema, schema.payloads[0])
        self.blocks: Sequence[Any] = dataset.shards

    def read(self, block: Shard) -> Iterator[Sample]:
        from webdataset.tariterators import group_by_keys, tar_file_expander

        # Opened here, since WebDataset takes a path for a URL and cuts it at a "#" or "?".
        with open(tar.shard_path(self._manifest, block), "rb", buffering=1 << 20) as file:
            for sample in group_by_keys(tar_file_expander([{"url": block.name, "stream": file}])):
                data = next(sample[ending] for ending in self._endings if ending in sample)
                yield data, int(sample.get("cls", -1))


class TFRecordShards:
    whole = False

    def __init__(self, dataset: Dataset) -> None:
        self._manifest, schema = dataset.manifest, dataset.manifest.schema
        self._compression = dataset.manifest.layout.get("compression")
        self._image = tfrecord.feature_name(schema, schema.payloads[0])
        self._label = tfrecord.feature_name(schema, schema.label) if schema.label else None
        # With few shards, workers take pieces of them, which the library finds by the index.
        wanted = 1 if self._compression else -(-2 * machine.cores() // len(dataset.shards))
        counts = [(shard, max(1, min(wanted, len(shard) // 16))) for shard in dataset.shards]
        self.blocks: Sequence[Any] = [(s, n, count) for s, count in counts for n in range(count)]

    def read(self, block: tuple[Shard, int, int]) -> Iterator[Sample]:
        from tfrecord.reader import tfrecord_loader

        shard, piece, pieces = block
        path = str(tfrecord.shard_path(self._manifest, shard))
        # Given an index and no piece, it would start at a random record.
        index = str(self._manifest.folder / f"{shard.name}.idx") if pieces > 1 else None
        part = (piece, pieces) if index else None
        for example in tfrecord_loader(path, index, shard=part, compression_type=self._compression):
            yield example[self._image], example[self._label][0] if self._label else -1


class ZarrChunks:
    """A block is the records that start in one chunk, since zarr reads whole chunks."""

    whole = True

    def __init__(self, dataset: Dataset) -> None:
        self._manifest, self._split = dataset.manifest, dataset.split
        group, count = zarr.open_split(dataset.manifest, dataset.split), len(dataset)
        self._starts, self._lengths = group["image/start"][:count], group["image/length"][:count]
        self._labels = np.full(count, -1) if dataset.labels is None else group[LABEL][:count]
        chunks = self._starts // group["image/data"].chunks[0]
        cuts = np.flatnonzero(np.diff(chunks)) + 1
        self.blocks: Sequence[Any] = [*pairwise([0, *cuts.tolist(), count])]

    @cached_property
    def _data(self) -> Any:
        return zarr.open_split(self._manifest, self._split)["image/data"]

    def read(self, block: tuple[int, int]) -> Iterator[Sample]:
        rows = slice(*block)
        starts, lengths = self._starts[rows].tolist(), self._lengths[rows].tolist()
        data = self._data[starts[0] : starts[-1] + lengths[-1]].data
        for start, length, label in zip(starts, lengths, self._labels[rows].tolist(), strict=True):
            # A copy, or each sample in the shuffle buffer would hold on to its whole chunk.
            yield bytes(data[start - starts[0] : start - starts[0] + length]), label


class TileDBRanges:
    whole = True

    def __init__(self, dataset: Dataset) -> None:
        self._manifest, self._split = dataset.manifest, dataset.split
        self._names = ["image"] if dataset.labels is None else ["image", LABEL]
        tile, mean = dataset.manifest.layout["tile"], dataset.spans["image"]["length"].mean()
        step = tile * max(1, min(int(_BLOCK_BYTES / max(mean, 1)), len(dataset) // 8) // tile)
        self.blocks: Sequence[Any] = [*pairwise([*range(0, len(dataset), step), len(dataset)])]

    @cached_property
    def _query(self) -> Any:
        return tiledb.open_split(self._manifest, self._split).query(attrs=self._names, dims=[])

    def read(self, block: tuple[int, int]) -> Iterator[Sample]:
        columns = self._query.multi_index[block[0] : block[1] - 1]
        labels = columns[LABEL].tolist() if LABEL in columns else [-1] * len(columns["image"])
        yield from zip(map(bytes, columns["image"]), labels, strict=True)


STREAMS: dict[str, Callable[[Dataset], Blocks]] = {
    "tar": TarShards,
    "tfrecord": TFRecordShards,
    "zarr": ZarrChunks,
    "tiledb": TileDBRanges,
}


def epoch_samples(
    source: Blocks, buffer: int, seed: int, epoch: int, worker: int = 0, workers: int = 1
) -> Iterator[Sample]:
    """One worker's part of an epoch. All workers deal the blocks alike, so none is read twice.

    Without a buffer, it comes in order.
    """
    blocks = list(source.blocks)
    if buffer:
        Random(f"{seed} {epoch}").shuffle(blocks)
    readers: Iterable[Iterator[Sample]] = (source.read(block) for block in blocks[worker::workers])
    if not buffer:
        return chain.from_iterable(readers)
    random = Random(f"{seed} {epoch} {worker}")
    if source.whole:
        readers = (_buffered(reader, sys.maxsize, random) for reader in readers)
    return _buffered(_interleaved(readers, random), max(1, buffer // workers), random)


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
