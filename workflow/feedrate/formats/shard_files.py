"""What tar, TFRecord and RecordIO share: a file for each shard and, unless gzipped, its index.

A gzipped shard is one stream that can be entered at any payload.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from feedrate.durable import Buffer, Sink, store, storing
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.rows import Rows
from feedrate.formats.spec import Fetcher, WritePlan, WrittenShard
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Bytes, Integers, Spans
from feedrate.records.table import Table
from feedrate.storage import Location, read_range, reading

_LEVEL = 6
_WITH_HEADER, _BARE = 31, -15  # zlib's `wbits`; the header that it writes has time 0


def file_name(layout: dict[str, Any], shard: Shard, extension: str) -> str:
    return f"{shard.name}.{extension}{'.gz' if 'compression' in layout else ''}"


def footprint(plan: WritePlan, extension: str, indices: Iterable[str] = ()) -> Footprint:
    """`indices` are those of whole splits, which gzipped shards do not have either."""
    if "compression" in plan.layout:
        return Footprint([file_name(plan.layout, shard, extension) for shard in plan.shards])
    names = (f"{shard.name}.{kind}" for shard in plan.shards for kind in (extension, "idx"))
    return Footprint([*names, *indices])


def refuse_larger(table: Table, limit: int, what: str) -> None:
    """Each of these formats limits the size of a record."""
    if sum(table.largest(payload) for payload in table.schema.payloads) <= limit:
        return
    for row in table.rows():
        size = sum(row.values[f.name].size for f in table.schema.payloads if f.name in row.values)
        if size > limit:
            raise Unsupported(f"{what}, but {quoted(row.name)} has {size:,} bytes")


class ShardSink:
    """Writes a shard's file, and notes what is in it. `offset` counts bytes before compression."""

    def __init__(self, sink: Sink, compressed: bool) -> None:
        self._sink, self.offset = sink, 0
        self._deflater = zlib.compressobj(_LEVEL, wbits=_WITH_HEADER) if compressed else None
        self.written = WrittenShard(paths=[sink.stored.name])
        self.index: list[bytes] = []  # the text of the shard's .idx file

    def write(self, data: Buffer) -> None:
        self.offset += len(data)
        self._sink.write(self._deflater.compress(data) if self._deflater else data)

    def write_rows(self, rows: Rows, filled: Iterable[tuple[slice, Bytes]]) -> Integers:
        """Notes the payloads' spans. Gives where each piece starts, by row and column."""
        starts = self.offset + rows.starts
        if not self._deflater:
            for _, data in filled:
                self.write(data.data)
            rows.add_spans(self.written, 0, starts)
            return starts
        payloads = np.stack(
            [(c.sizes >= 0) & isinstance(c.content, Field) for c in rows.columns], 1
        )
        offsets, entries = np.zeros_like(starts), []
        for part, data in filled:
            first = self.offset
            for start in starts[part][payloads[part]].tolist():
                self.write(data.data[self.offset - first : start - first])
                # Nothing after a full flush refers to what came before: inflating can start here.
                self._sink.write(self._deflater.flush(zlib.Z_FULL_FLUSH))
                entries.append(self._sink.offset)
            self.write(data.data[self.offset - first :])
        offsets[payloads] = entries
        rows.add_spans(self.written, NO_FILE, offsets)
        return starts

    def finish(self) -> None:
        if self._deflater:
            self._sink.write(self._deflater.flush())


@contextmanager
def writing(plan: WritePlan, shard: Shard, extension: str) -> Iterator[ShardSink]:
    compressed = "compression" in plan.layout
    with storing(plan.folder, file_name(plan.layout, shard, extension)) as file:
        yield (sink := ShardSink(file, compressed))
        sink.finish()
    sink.written.files.append(file.stored)
    if not compressed:
        sink.written.files.append(store(plan.folder, f"{shard.name}.idx", b"".join(sink.index)))


@contextmanager
def open_shard(path: Location) -> Iterator[gzip.GzipFile | BinaryIO]:
    with reading(path) as file:
        yield gzip.GzipFile(fileobj=file) if path.name.endswith(".gz") else file


def _bound(length: Any) -> Any:
    """Bytes that do not compress grow a little, and one read should do for them too."""
    return length + length // 1000 + 512


def _inflate(path: Location, offset: int, length: int, data: Buffer) -> bytes:
    """`data` is what has been read already from `offset` on."""
    inflater, pieces = zlib.decompressobj(_BARE), []
    try:
        while length:
            data = data or read_range(path, offset, _bound(length))
            if not data or inflater.eof:
                raise FeedrateError(f"{quoted(path)} is cut short")
            pieces.append(inflater.decompress(data, length))
            offset, length, data = offset + len(data), length - len(pieces[-1]), b""
    except zlib.error as error:
        raise FeedrateError(f"{quoted(path)} is damaged ({error})") from None
    return b"".join(pieces)


class GzipFetcher(Fetcher):
    """A span's offset is where its payload starts in the compressed file."""

    def __init__(self, info: DatasetInfo, split: str, extension: str) -> None:
        super().__init__(info, split)
        self._names = [file_name(info.layout, shard, extension) for shard in info.shards]

    @cached_property
    def _paths(self) -> list[Location]:
        return [self.info.path(name) for name in self._names]

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        return [self._names[shard.number] for shard in self.info.shards_of(numbers)]

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> list[Buffer]:
        wanted, paths = spans.copy(), self._paths
        wanted["file"] = self.info.shard_numbers(numbers)
        wanted["length"] = _bound(spans["length"])
        merged = ranges.merge(wanted)
        blocks = [read_range(paths[file], *where) for file, *where in merged.ranges.tolist()]
        firsts = np.cumsum(merged.ranges["length"]) - merged.ranges["length"]
        owners = (np.searchsorted(firsts, merged.starts, side="right") - 1).tolist()
        values: list[Buffer] = []
        for (file, offset, bound), length, owner in zip(
            wanted.tolist(), spans["length"].tolist(), owners, strict=True
        ):
            at = offset - int(merged.ranges["offset"][owner])
            data = memoryview(blocks[owner])[at : at + bound]
            values.append(_inflate(paths[file], offset, length, data))
        return values
