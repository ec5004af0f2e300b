"""Libraries that read well only in order, each as a list of blocks."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from feedrate import machine
from feedrate.formats import gzipped, recordio, tar, tfrecord, tiledb, zarr
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.loaders.indexed import Sample, example_parser
from feedrate.records.fields import LABEL
from feedrate.records.shards import Shard, part_of
from feedrate.storage import reading

_BLOCK_BYTES = 1 << 22


class Blocks(Protocol):
    """Made in the parent. It opens nothing until a worker reads."""

    blocks: Sequence[Any]
    sizes: Sequence[int]  # the samples in each
    whole: bool  # a block is read in one piece, so its samples can come in any order

    def read(self, block: Any) -> Iterator[Sample]: ...


class _Shards:
    whole = False

    def __init__(self, dataset: Dataset) -> None:
        self._manifest, self._schema = dataset.manifest, dataset.manifest.schema
        self.blocks: Sequence[Any] = dataset.shards
        self.sizes: Sequence[int] = [*map(len, dataset.shards)]


class TarShards(_Shards):
    def read(self, block: Shard) -> Iterator[Sample]:
        from webdataset.tariterators import group_by_keys, tar_file_expander

        endings = tar.suffixes(self._schema, self._schema.payloads[0])
        # Opened here, since WebDataset takes a path for a URL and cuts it at a "#" or "?".
        with reading(tar.shard_path(self._manifest, block)) as file:
            for sample in group_by_keys(tar_file_expander([{"url": block.name, "stream": file}])):
                data = next(sample[ending] for ending in endings if ending in sample)
                yield data, int(sample.get("cls", -1))


class RecordStreams(_Shards):
    """As MXNet's iterators read from S3."""

    def read(self, block: Shard) -> Iterator[Sample]:
        for record in recordio.read_shard(self._manifest, block):
            yield record["image"], record.get(LABEL, -1)


class ExampleStreams(_Shards):
    """The `tfrecord` package opens only files, so this reads the frames and lets it parse."""

    def read(self, block: Shard) -> Iterator[Sample]:
        parse = example_parser(self._schema)
        with gzipped.open_shard(tfrecord.shard_path(self._manifest, block)) as file:
            while frame := file.read(12):
                yield parse(file.read(int.from_bytes(frame[:8], "little")))
                file.read(4)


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
        self.sizes: Sequence[int] = [len(part_of(range(len(s)), *n)) for s, *n in self.blocks]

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
        count = len(dataset)
        names = ["image/start", "image/length", *[LABEL] * (dataset.labels is not None)]
        self._starts, self._lengths, *labels = zarr.read_columns(
            dataset.manifest, dataset.split, names, count
        )
        self._labels = labels[0] if labels else np.full(count, -1)
        chunks = self._starts // dataset.manifest.layout["flat"]["image"]["chunk"]
        cuts = np.flatnonzero(np.diff(chunks)) + 1
        self.blocks: Sequence[Any] = [*pairwise([0, *cuts.tolist(), count])]
        self.sizes: Sequence[int] = [stop - start for start, stop in self.blocks]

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
        self.sizes: Sequence[int] = [stop - start for start, stop in self.blocks]

    @cached_property
    def _query(self) -> Any:
        return tiledb.open_split(self._manifest, self._split).query(attrs=self._names, dims=[])

    def read(self, block: tuple[int, int]) -> Iterator[Sample]:
        columns = self._query.multi_index[block[0] : block[1] - 1]
        labels = columns[LABEL].tolist() if LABEL in columns else [-1] * len(columns["image"])
        yield from zip(map(bytes, columns["image"]), labels, strict=True)


_STREAMS: dict[str, Callable[[Dataset], Blocks]] = {
    "tar": TarShards,
    "tfrecord": TFRecordShards,
    "zarr": ZarrChunks,
    "tiledb": TileDBRanges,
}
_ON_S3: dict[str, Callable[[Dataset], Blocks]] = {
    "tfrecord": ExampleStreams,
    "recordio": RecordStreams,
}


def blocks_of(dataset: Dataset) -> Blocks:
    kinds = _STREAMS | _ON_S3 if dataset.manifest.remote else _STREAMS
    return kinds[dataset.manifest.format](dataset)


def is_stream(manifest: Manifest) -> bool:
    return manifest.format in _STREAMS or (manifest.remote and manifest.format in _ON_S3)
