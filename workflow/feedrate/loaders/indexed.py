"""Map-style datasets: any sample on demand, so the shuffle is a full permutation."""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from feedrate.durable import Buffer
from feedrate.formats import recordio, tar, tfrecord
from feedrate.formats.dataset import Dataset
from feedrate.records.fields import LABEL, Schema
from feedrate.records.shards import Shard
from feedrate.records.spans import SpanObjects
from feedrate.sequences import in_order
from feedrate.storage import S3Path, concurrency, download, read_range

Sample = tuple[Buffer, int]  # the image's bytes, and its label or -1


def example_parser(schema: Schema) -> Callable[[bytes], Sample]:
    from tfrecord import example_pb2

    image = tfrecord.feature_name(schema, schema.payloads[0])
    label = tfrecord.feature_name(schema, schema.label) if schema.label else None

    def parse(data: bytes) -> Sample:
        features = example_pb2.Example.FromString(data).features.feature
        number = features[label].int64_list.value[0] if label else -1
        return features[image].bytes_list.value[0], number

    return parse


class LooseFiles:
    """As torchvision's ImageFolder: a list of paths and labels."""

    def __init__(self, dataset: Dataset, requests: int = 1) -> None:
        self._dataset, self._requests = dataset, requests

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Sample:
        dataset = self._dataset
        number = dataset.spans["image"][index][0]
        label = -1 if dataset.labels is None else dataset.labels[index]
        if isinstance(dataset.files, SpanObjects):
            return dataset.files.object(number).read_bytes(), label
        with open(dataset.files.path(number), "rb", buffering=0) as file:
            return file.readall(), label

    def stream(self, indices: Iterable[int]) -> Iterator[Sample]:
        return in_order(self.__getitem__, indices, self._requests)

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        return [*self.stream(indices)]


class _ShardFiles:
    """Seeks to the offset that a shard's .idx gives in its `column`."""

    def __init__(self, dataset: Dataset, ending: str, column: int) -> None:
        self.manifest, folder = dataset.manifest, dataset.manifest.folder
        self._paths = [folder / f"{shard.name}.{ending}" for shard in dataset.shards]

        def load(shard: Shard) -> Any:
            text = io.BytesIO((folder / f"{shard.name}.idx").read_bytes())
            return np.loadtxt(text, np.int64, ndmin=2)[:, column]

        offsets = [*in_order(load, dataset.shards, concurrency(folder))]
        self._offsets = np.concatenate(offsets)
        self._shards = np.repeat(np.arange(len(offsets)), [*map(len, offsets)])
        self._sizes = {file.name: file.size for file in dataset.manifest.files}
        self._open: dict[int, BinaryIO] = {}  # filled in each worker, since a position is shared

    def __len__(self) -> int:
        return len(self._offsets)

    def at(self, index: int) -> BinaryIO:
        shard, offset = self._shards[index], int(self._offsets[index])
        if isinstance(path := self._paths[shard], S3Path):
            last = index + 1 == len(self) or self._shards[index + 1] != shard
            end = self._sizes[path.name] if last else int(self._offsets[index + 1])
            record = io.BytesIO(read_range(path, offset, end - offset))
            record.name = str(path)
            return record
        if shard not in self._open:
            if len(self._open) == 128:
                self._open.popitem()[1].close()
            self._open[shard] = open(path, "rb")  # noqa: SIM115
        self._open[shard].seek(offset)
        return self._open[shard]


class RecordFiles(_ShardFiles):
    """As MXNet's MXIndexedRecordIO."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, "rec", column=1)

    def __getitem__(self, index: int) -> Sample:
        data = recordio.read_record(self.at(index))
        record = recordio.unpack(self.manifest.schema, self.manifest.layout["packed"], data)
        return record["image"], record.get(LABEL, -1)


class Examples(_ShardFiles):
    """The `tfrecord` package only streams, so this seeks and lets it parse."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, "tfrecord", column=0)
        self._parse = example_parser(dataset.manifest.schema)

    def __getitem__(self, index: int) -> Sample:
        file = self.at(index)
        length = int.from_bytes(file.read(12)[:8], "little")  # its CRC follows it
        return self._parse(file.read(length))


class Wids:
    def __init__(self, dataset: Dataset, links: Path) -> None:
        schema, folder = dataset.manifest.schema, dataset.manifest.folder
        self._endings = [f".{ending}" for ending in tar.suffixes(schema, schema.payloads[0])]
        index = json.loads((folder / tar.wids_name(dataset.split)).read_bytes())
        self._shards, self._length = index["shardlist"][: len(dataset.shards)], len(dataset)
        for shard in self._shards:
            if isinstance(folder, S3Path):
                shard["url"] = f"s3://shards/{shard['url']}"
            else:
                os.symlink(folder / shard["url"], links / shard["url"])
        self._folder, self._links = folder, links

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _samples(self) -> Any:
        import wids

        def fetch(url: str, target: str) -> None:  # in place of `aws s3 cp`, which starts slowly
            download(self._folder / url.rpartition("/")[2], Path(target))

        wids.wids_dl.default_cmds["s3"] = fetch
        return wids.ShardListDataset(
            self._shards, cache_dir=self._links, lru_size=len(self._shards), transformations=[]
        )

    def __getitem__(self, index: int) -> Sample:
        sample = self._samples[index]
        data = next(sample[ending] for ending in self._endings if ending in sample).getvalue()
        return data, int(sample[".cls"].getvalue()) if ".cls" in sample else -1


@contextmanager
def wids_samples(dataset: Dataset) -> Iterator[Wids]:
    """wids copies shards to a cache keyed by their names. Ours is private; on disk, of links."""
    links = tempfile.mkdtemp(prefix="feedrate-wids-")
    try:
        yield Wids(dataset, Path(links))
    finally:
        shutil.rmtree(links)
