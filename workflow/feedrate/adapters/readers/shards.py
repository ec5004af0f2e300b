"""Shards of tar, TFRecord or RecordIO: in order, or by the offsets in their indices."""

import gzip
import io
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedrate.adapters.readers.base import RandomAccessReader, Record, SequentialReader
from feedrate.adapters.split import Split


class ShardFormat(NamedTuple):
    extension: str  # "" for the user's own shards, which have no index beside them
    items: Callable[[BinaryIO], Iterator[Any]]  # from the file's position on
    parse: Callable[[Any], Record]
    offset: Callable[[list[bytes], int], int]  # of a record, from the lines of its shard's index


class ShardStream(SequentialReader):
    def __init__(self, split: Split, container: ShardFormat) -> None:
        super().__init__(split)
        self._container, self.edges = container, split.edges
        self._shards = split.shard_files(container.extension)

    def records(self, start: int, stop: int) -> Iterator[Record]:
        """A worker that starts in the middle of a shard with no index reads its way there."""
        number = int(self.edges.searchsorted(start, "right")) - 1
        shard, skip, container = self._shards[number], start - self.edges[number], self._container
        with self.split.files.stream(shard["path"]) as stream:
            file: Any = gzip.GzipFile(fileobj=stream) if shard["compression"] else stream
            if skip and container.extension and not shard["compression"]:
                index = self.split.files.read(self.split.path(f"{self.split.shards[number]}.idx"))
                file.seek(container.offset(index.splitlines(), skip))
                skip = 0
            items = islice(container.items(file), skip, skip + stop - start)
            yield from map(container.parse, items)


class IndexedShards(RandomAccessReader):
    """As MXNet's MXIndexedRecordIO. The offsets are in this `column` of each shard's index."""

    def __init__(self, split: Split, container: ShardFormat, column: int) -> None:
        super().__init__(split)
        self._container, self._shards = container, split.shard_files(container.extension)
        texts = split.read_all([split.path(f"{shard}.idx") for shard in split.shards])
        starts = (np.loadtxt(io.BytesIO(text), np.int64, usecols=column, ndmin=1) for text in texts)
        self._places = np.concatenate(
            [
                np.c_[np.full(len(own), number), own, np.append(own[1:], shard["size"])]
                for number, (shard, own) in enumerate(zip(self._shards, starts, strict=True))
            ]
        )

    def record(self, number: int) -> Record:
        shard, start, stop = self._places[number].tolist()
        file = self.split.files.at(self._shards[shard]["path"], start, stop)
        if (item := next(self._container.items(file), None)) is None:
            raise EOFError(f"{self._shards[shard]['path']!r} is cut short")
        return self._container.parse(item)


def bare_record(data: bytes) -> Record:
    return [data]


def to_npy(array: Any) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
