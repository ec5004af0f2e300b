"""Libraries that read well only in order, each as a list of blocks."""

import gzip
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from feedrate import formats, machine
from feedrate.formats import EXISTING, existing, recordio, tiledb, zarr
from feedrate.formats.manifest import Manifest
from feedrate.formats.zarr.layout import is_flat
from feedrate.loaders.parsing import Sample, container, feature_names, parser
from feedrate.loaders.samples import Samples
from feedrate.records.fields import LABEL, Field
from feedrate.records.shards import Shard, part_of
from feedrate.storage import Location, reading

_BLOCK_BYTES = 1 << 22


class Blocks(Protocol):
    """Made in the parent. It opens nothing until a worker reads. Blocks are in stored order."""

    blocks: Sequence[Any]
    sizes: Sequence[int]  # the samples in each
    whole: bool  # a block is read in one piece, so its samples can come in any order

    def read(self, block: Any) -> Iterator[Sample]: ...


class _Shards:
    whole = False

    def __init__(self, samples: Samples) -> None:
        self._manifest, self._fields = samples.dataset.manifest, samples.fields
        self.blocks: Sequence[Any] = samples.dataset.shards
        self.sizes: Sequence[int] = [*map(len, samples.dataset.shards)]

    @contextmanager
    def _open(self, shard: Shard) -> Iterator[Any]:
        packed = self._manifest.compressed
        if self._manifest.format == EXISTING:
            packed = bool(existing.compression(self._manifest, shard))
        with reading(shard_path(self._manifest, shard)) as file:
            yield gzip.GzipFile(fileobj=file) if packed else file


class TarShards(_Shards):
    def read(self, block: Shard) -> Iterator[Sample]:
        from webdataset.tariterators import group_by_keys, tar_file_expander

        # Opened here, since WebDataset takes a path for a URL and cuts it at a "#" or "?".
        with reading(shard_path(self._manifest, block)) as file:
            members = tar_file_expander([{"url": block.name, "stream": file}])
            yield from map(parser(self._manifest, self._fields), group_by_keys(members))


class RecordStreams(_Shards):
    """As MXNet's iterators read from S3."""

    def read(self, block: Shard) -> Iterator[Sample]:
        parse = parser(self._manifest, self._fields)
        with self._open(block) as file:
            while file.peek(1):
                yield parse(recordio.read_record(file))


class ExampleStreams(_Shards):
    """The `tfrecord` package opens only files, so this reads the frames and lets it parse."""

    def read(self, block: Shard) -> Iterator[Sample]:
        parse = parser(self._manifest, self._fields)
        with self._open(block) as file:
            while frame := file.read(12):
                yield parse(file.read(int.from_bytes(frame[:8], "little")))
                file.read(4)


class TFRecordShards:
    whole = False

    def __init__(self, samples: Samples) -> None:
        dataset, self._manifest = samples.dataset, samples.dataset.manifest
        self._compression = dataset.manifest.layout.get("compression")
        self._names, self._label = feature_names(dataset.manifest, samples.fields)
        # With few shards, workers take pieces of them, which the library finds by the index.
        uncut = self._compression or samples.frames
        wanted = 1 if uncut else -(-2 * machine.cores() // len(dataset.shards))
        counts = [(shard, max(1, min(wanted, len(shard) // 16))) for shard in dataset.shards]
        self.blocks: Sequence[Any] = [(s, n, count) for s, count in counts for n in range(count)]
        self.sizes: Sequence[int] = [len(part_of(range(len(s)), *n)) for s, *n in self.blocks]

    def read(self, block: tuple[Shard, int, int]) -> Iterator[Sample]:
        from tfrecord.reader import tfrecord_loader

        shard, piece, pieces = block
        path = str(shard_path(self._manifest, shard))
        # Given an index and no piece, it would start at a random record.
        index = str(self._manifest.folder / f"{shard.name}.idx") if pieces > 1 else None
        part = (piece, pieces) if index else None
        for example in tfrecord_loader(path, index, shard=part, compression_type=self._compression):
            label = example[self._label][0] if self._label else -1
            yield [*map(example.get, self._names)], label


class ZarrChunks:
    """zarr reads whole chunks, so a block is the records in one chunk of the largest field."""

    whole = True

    def __init__(self, samples: Samples) -> None:
        dataset, count, self._fields = samples.dataset, len(samples.dataset), samples.fields
        self._manifest, self._split, layout = (
            dataset.manifest,
            dataset.split,
            dataset.manifest.layout,
        )
        flat = [field for field in samples.fields if is_flat(field)]
        names = [f"{field.key}/{column}" for field in flat for column in ("start", "length")]
        names += [LABEL] * (dataset.labels is not None)
        found = zarr.read_columns(dataset.manifest, dataset.split, names, count) if names else []
        self._columns = {LABEL: np.full(count, -1)} | dict(zip(names, found, strict=True))
        self._spans = dataset.spans
        largest = max(samples.fields, key=lambda f: dataset.spans[f.name]["length"].sum())
        if is_flat(largest):
            chunks = self._columns[f"{largest.key}/start"] // layout["flat"][largest.key]["chunk"]
        else:
            chunks = np.arange(count) // layout["dense"][largest.key]["rows"]
        cuts = np.flatnonzero(np.diff(chunks)) + 1
        self.blocks: Sequence[Any] = [*pairwise([0, *cuts.tolist(), count])]
        self.sizes: Sequence[int] = [stop - start for start, stop in self.blocks]

    @cached_property
    def _arrays(self) -> dict[Field, Any]:
        group = zarr.open_split(self._manifest, self._split)
        return {field: group[field.key + "/data" * is_flat(field)] for field in self._fields}

    def _values(self, field: Field, rows: slice) -> list[bytes | None]:
        """Copies, or each sample in the shuffle buffer would hold on to its whole chunk."""
        if is_flat(field):
            starts, lengths = (self._columns[f"{field.key}/{n}"][rows] for n in ("start", "length"))
            data = self._arrays[field][int(starts[0]) : int(starts[-1] + max(lengths[-1], 0))].data
            starts = starts - starts[0]
        else:
            data = np.ascontiguousarray(self._arrays[field][rows]).reshape(-1).view(np.uint8).data
            lengths = self._spans[field.name]["length"][rows]
            starts = np.arange(len(lengths)) * (field.fixed_size or 0)
        places = zip(starts.tolist(), lengths.tolist(), strict=True)
        return [None if size < 0 else bytes(data[start : start + size]) for start, size in places]

    def read(self, block: tuple[int, int]) -> Iterator[Sample]:
        rows = slice(*block)
        parts = zip(*(self._values(field, rows) for field in self._fields), strict=True)
        return zip(parts, self._columns[LABEL][rows].tolist(), strict=True)


class TileDBRanges:
    whole = True

    def __init__(self, samples: Samples) -> None:
        dataset, self._fields = samples.dataset, samples.fields
        self._manifest, self._split = dataset.manifest, dataset.split
        tile, mean = dataset.manifest.layout["tile"], samples.mean_bytes / (samples.frames or 1)
        step = tile * max(1, min(int(_BLOCK_BYTES / max(mean, 1)), len(dataset) // 8) // tile)
        self.blocks: Sequence[Any] = [*pairwise([*range(0, len(dataset), step), len(dataset)])]
        self.sizes: Sequence[int] = [stop - start for start, stop in self.blocks]

    @cached_property
    def _read(self) -> Callable[[int, int], list[Sequence[Any]]]:
        fields = [*self._fields, *filter(None, [self._manifest.schema.label])]
        return tiledb.range_reader(self._manifest, self._split, fields)

    def read(self, block: tuple[int, int]) -> Iterator[Sample]:
        columns = self._read(*block)
        labels = columns.pop() if self._manifest.schema.label else [-1] * len(columns[0])
        return zip(zip(*columns, strict=True), labels, strict=True)


Make = Callable[[Samples], Blocks]
_STREAMS: dict[str, Make] = {
    "tar": TarShards,
    "tfrecord": TFRecordShards,
    "zarr": ZarrChunks,
    "tiledb": TileDBRanges,
}
# For shards on S3, and for the user's own.
_FROM_THE_START: dict[str, Make] = {"tfrecord": ExampleStreams, "recordio": RecordStreams}


def _maker(manifest: Manifest) -> Make | None:
    elsewhere = manifest.remote or manifest.format == EXISTING
    return (_STREAMS | _FROM_THE_START if elsewhere else _STREAMS).get(container(manifest))


def blocks_of(samples: Samples) -> Blocks:
    make = _maker(samples.dataset.manifest)
    assert make
    return make(samples)


def is_stream(manifest: Manifest) -> bool:
    return _maker(manifest) is not None


def limit_of(manifest: Manifest) -> str:
    """Why the format's library would misread the user's own shards, or ""."""
    name = container(manifest)
    return manifest.layout.get("limits", {}).get({"tar": "webdataset"}.get(name, name), "")


def shard_path(manifest: Manifest, shard: Shard) -> Location:
    if manifest.format == "recordio":
        return manifest.folder / f"{shard.name}.rec"
    module: Any = formats.load(manifest.format)
    return module.shard_path(manifest, shard)
