"""Map-style datasets: any sample on demand, so the shuffle is a full permutation."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from feedrate.durable import Buffer
from feedrate.formats import recordio, tar, tfrecord
from feedrate.formats.dataset import Dataset
from feedrate.records.fields import LABEL

Sample = tuple[Buffer, int]  # the image's bytes, and its label or -1


class LooseFiles:
    """As torchvision's ImageFolder: a list of paths and labels."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Sample:
        dataset = self._dataset
        with open(dataset.files.path(dataset.spans["image"][index][0]), "rb", buffering=0) as file:
            return file.readall(), -1 if dataset.labels is None else dataset.labels[index]


class _ShardFiles:
    """Seeks to the offset that a shard's .idx gives in its `column`."""

    def __init__(self, dataset: Dataset, ending: str, column: int) -> None:
        self.manifest = dataset.manifest
        self._paths = [dataset.manifest.folder / f"{s.name}.{ending}" for s in dataset.shards]
        indices = (np.loadtxt(path.with_suffix(".idx"), np.int64, ndmin=2) for path in self._paths)
        offsets = [index[:, column] for index in indices]
        self._offsets = np.concatenate(offsets)
        self._shards = np.repeat(np.arange(len(offsets)), [*map(len, offsets)])
        self._open: dict[int, BinaryIO] = {}  # filled in each worker, since a position is shared

    def __len__(self) -> int:
        return len(self._offsets)

    def at(self, index: int) -> BinaryIO:
        shard = self._shards[index]
        if shard not in self._open:
            if len(self._open) == 128:
                self._open.popitem()[1].close()
            self._open[shard] = open(self._paths[shard], "rb")  # noqa: SIM115
        self._open[shard].seek(self._offsets[index])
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
        from tfrecord import example_pb2

        super().__init__(dataset, "tfrecord", column=0)
        schema, self._parse = dataset.manifest.schema, example_pb2.Example.FromString
        self._image = tfrecord.feature_name(schema, schema.payloads[0])
        self._label = tfrecord.feature_name(schema, schema.label) if schema.label else None

    def __getitem__(self, index: int) -> Sample:
        file = self.at(index)
        length = int.from_bytes(file.read(12)[:8], "little")  # its CRC follows it
        features = self._parse(file.read(length)).features.feature
        label = features[self._label].int64_list.value[0] if self._label else -1
        return features[self._image].bytes_list.value[0], label


class Wids:
    def __init__(self, dataset: Dataset, links: Path) -> None:
        schema, folder = dataset.manifest.schema, dataset.manifest.folder
        self._endings = [f".{ending}" for ending in tar.suffixes(schema, schema.payloads[0])]
        index = json.loads((folder / tar.wids_name(dataset.split)).read_bytes())
        self._shards, self._length = index["shardlist"][: len(dataset.shards)], len(dataset)
        for shard in self._shards:
            os.symlink(folder / shard["url"], links / shard["url"])
        self._links = links

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _samples(self) -> Any:
        import wids

        return wids.ShardListDataset(
            self._shards, cache_dir=self._links, lru_size=len(self._shards), transformations=[]
        )

    def __getitem__(self, index: int) -> Sample:
        sample = self._samples[index]
        data = next(sample[ending] for ending in self._endings if ending in sample).getvalue()
        return data, int(sample[".cls"].getvalue()) if ".cls" in sample else -1


@contextmanager
def wids_samples(dataset: Dataset) -> Iterator[Wids]:
    """wids copies shards to a cache keyed by their names. Ours is private, and made of links."""
    links = tempfile.mkdtemp(prefix="feedrate-wids-")
    try:
        yield Wids(dataset, Path(links))
    finally:
        shutil.rmtree(links)
