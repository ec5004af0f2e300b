"""Map-style datasets: any sample on demand, so the shuffle is a full permutation."""

import io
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

from feedrate.formats import MEMMAP, memmap, recordio, tar
from feedrate.loaders.parsing import Sample, parser
from feedrate.loaders.samples import Samples
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import SpanObjects
from feedrate.sequences import in_order
from feedrate.storage import S3Path, concurrency, download, read_range
from feedrate.workloads.raw import Blobs


class LooseFiles:
    """As torchvision's ImageFolder: a list of paths and labels. Annotations are held in memory."""

    def __init__(self, samples: Samples, requests: int = 1) -> None:
        self._dataset, self._requests = samples.dataset, requests
        self._spans = [samples.dataset.spans[field.name] for field in samples.fields]
        beside = samples.dataset.manifest.layout.get("beside", ())
        self._held = [self._load(f) if f.name in beside else None for f in samples.fields]

    def _load(self, field: Field) -> Blobs:
        return Blobs(*self._dataset.read(field, np.arange(len(self))))

    def __len__(self) -> int:
        return len(self._dataset)

    def _read(self, number: int) -> bytes | None:
        files = self._dataset.files
        if number < 0:
            return None
        if isinstance(files, SpanObjects):
            return files.object(number).read_bytes()
        with open(files.path(number), "rb", buffering=0) as file:
            return file.readall()

    def __getitem__(self, index: int) -> Sample:
        parts = [
            self._read(spans[index][0]) if held is None else held[index]
            for spans, held in zip(self._spans, self._held, strict=True)
        ]
        return parts, -1 if (labels := self._dataset.labels) is None else labels[index]

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        return [*in_order(self.__getitem__, indices, self._requests)]


class MemoryMap:
    """NumPy's own. A whole batch is one gather, with no Python for each sample."""

    def __init__(self, samples: Samples) -> None:
        arrays = memmap.open_split(samples.dataset.manifest, samples.dataset.split)
        self.arrays = {field: np.asarray(arrays[field.name]) for field in samples.fields}
        self._dataset = samples.dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Sample:
        parts = [array[index, ...].tobytes() for array in self.arrays.values()]
        return parts, -1 if (labels := self._dataset.labels) is None else labels[index]


class _ShardFiles:
    """Seeks to the offset that a shard's .idx gives in its `column`."""

    def __init__(self, samples: Samples, ending: str, column: int) -> None:
        dataset, folder = samples.dataset, samples.dataset.manifest.folder
        self.parse = parser(dataset.manifest, samples.fields)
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

    def __init__(self, samples: Samples) -> None:
        super().__init__(samples, "rec", column=1)

    def __getitem__(self, index: int) -> Sample:
        return self.parse(recordio.read_record(self.at(index)))


class Examples(_ShardFiles):
    """The `tfrecord` package only streams, so this seeks and lets it parse."""

    def __init__(self, samples: Samples) -> None:
        super().__init__(samples, "tfrecord", column=0)

    def __getitem__(self, index: int) -> Sample:
        file = self.at(index)
        length = int.from_bytes(file.read(12)[:8], "little")  # its CRC follows it
        return self.parse(file.read(length))


def records_of(samples: Samples, requests: int) -> Any:
    """For a format that is no stream."""
    name = samples.dataset.manifest.format
    if name == "recordio":
        return RecordFiles(samples)
    return MemoryMap(samples) if name == MEMMAP else LooseFiles(samples, requests)


class Wids:
    def __init__(self, samples: Samples, links: Path) -> None:
        dataset, folder = samples.dataset, samples.dataset.manifest.folder
        self._parse = parser(dataset.manifest, samples.fields)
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
        members = self._samples[index].items()
        return self._parse({name[1:]: data.getvalue() for name, data in members if name[0] == "."})


@contextmanager
def wids_samples(samples: Samples) -> Iterator[Wids]:
    """wids copies shards to a cache keyed by their names. Ours is private; on disk, of links."""
    links = tempfile.mkdtemp(prefix="feedrate-wids-")
    try:
        yield Wids(samples, Path(links))
    finally:
        shutil.rmtree(links)
