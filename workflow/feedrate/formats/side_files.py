"""Small fields that have no files of their own, kept beside loose files that stay in place.

A shard has one side file. It holds one field after the other, so that reading the boxes does not
touch the masks. A span's offset counts from the start of that file.
"""

import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

from feedrate.durable import Buffer, storing
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Fetcher, WritePlan, WrittenShard
from feedrate.records.fields import AUDIO_MEDIA, DETECTION, IMAGE_MEDIA, VIDEO_MEDIA, Field
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, NO_FILE, Integers, Spans
from feedrate.records.table import STAGED, Table
from feedrate.storage import read_range

BESIDE = "beside"  # the key of the layout that names these fields
_MAPPED = 128  # each map holds a descriptor


def side_name(shard: Shard) -> str:
    return f"{shard.name}.beside"


def are_annotations(table: Table, fields: Sequence[Field]) -> bool:
    """Whether these are what a user's loader would hold in memory: annotations, and not samples."""
    if any({*field.media} & {*IMAGE_MEDIA, *AUDIO_MEDIA, *VIDEO_MEDIA} for field in fields):
        return False
    small = sum(table.field_bytes[field.name] for field in fields)
    loose = table.bytes - small
    if not loose or (small > loose and table.schema.content != DETECTION):
        return False
    return all(path in (STAGED, None) for f in fields for path in table.column(f"{f.key}.path"))


def write(plan: WritePlan, shard: Shard, written: WrittenShard) -> None:
    fields = {field.name: field for field in plan.table.schema.payloads}
    with storing(plan.folder, side_name(shard)) as sink:
        for name in plan.layout[BESIDE]:
            spans = written.spans[name] = []
            for _, record in plan.table.records(shard.start, shard.stop, [fields[name]]):
                data = record.get(name)
                spans.append(ABSENT if data is None else (NO_FILE, sink.offset, len(data)))
                sink.write(data or b"")
    written.files.append(sink.stored)


def read(info: DatasetInfo, shard: Shard) -> Iterator[dict[str, bytes]]:
    """Each record's values, by the table's sizes and without the spans."""
    if not (names := info.layout.get(BESIDE)):
        return repeat({}, len(shard))
    records: list[dict[str, bytes]] = [{} for _ in range(len(shard))]
    data, at = info.path(side_name(shard)).read_bytes(), 0
    keys = {field.name: field.key for field in info.schema.payloads}
    for name in names:
        sizes = info.table.column(f"{keys[name]}.size", shard.start, shard.stop)
        for record, size in zip(records, sizes, strict=True):
            if size is not None:
                record[name], at = data[at : at + size], at + size
    return iter(records)


class SideFileFetcher(Fetcher):
    def __init__(self, info: DatasetInfo, split: str) -> None:
        super().__init__(info, split)
        self._paths = [info.path(side_name(shard)) for shard in info.shards]
        self._locks = [threading.Lock() for _ in info.shards]
        self._loaded: dict[int, memoryview] = {}  # by the shard's number

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        """They start from `info.root`, which is the source. `..` goes by the real folders."""
        resolve = str if self.info.remote else os.path.realpath
        way = os.path.relpath(resolve(str(self.info.folder)), resolve(str(self.info.root)))
        return [f"{way}/{side_name(shard)}" for shard in self.info.shards_of(numbers)]

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> list[Buffer]:
        shards, loaded = self.info.shard_numbers(numbers).tolist(), self._loaded
        return [
            loaded[n][offset : offset + length] if n in loaded else self._load(n, offset, length)
            for n, (_, offset, length) in zip(shards, spans.tolist(), strict=True)
        ]

    def _load(self, number: int, offset: int, length: int) -> Buffer:
        """Gives one payload, and keeps its file for the next if there is room."""
        path, loaded = self._paths[number], self._loaded
        with self._locks[number]:
            if number in loaded:
                pass
            elif not isinstance(path, Path):  # one request, and not one for each record
                loaded[number] = memoryview(path.read_bytes())
            elif len(loaded) < _MAPPED:
                with open(path, "rb") as file:
                    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                loaded[number] = memoryview(mapped)
        if number in loaded:
            return loaded[number][offset : offset + length]
        return read_range(path, offset, length)
