"""Shards that are plain, or one gzip stream that can be entered at any payload."""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer, Sink, Stored, storing
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.contract import Fetch, Written
from feedrate.formats.manifest import Manifest
from feedrate.formats.rows import Rows
from feedrate.records import ranges
from feedrate.records.blocks import Bytes, Integers
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Spans
from feedrate.storage import Location, read_range, reading

_LEVEL = 6
_WITH_HEADER, _BARE = 31, -15  # zlib's `wbits`; the header that it writes has time 0


def is_compressed(layout: dict[str, Any]) -> bool:
    return "compression" in layout


class ShardSink:
    """`offset` counts bytes before compression."""

    def __init__(self, sink: Sink, compressed: bool) -> None:
        self._sink, self.offset = sink, 0
        self._deflater = zlib.compressobj(_LEVEL, wbits=_WITH_HEADER) if compressed else None

    def write(self, data: Buffer) -> None:
        self.offset += len(data)
        self._sink.write(self._deflater.compress(data) if self._deflater else data)

    def write_rows(
        self, rows: Rows, filled: Iterable[tuple[slice, Bytes]], written: Written
    ) -> Integers:
        """Notes the payloads' spans. Gives where each piece starts, by row and column."""
        starts = self.offset + rows.starts
        if not self._deflater:
            for _, data in filled:
                self.write(data.data)
            rows.note(written, 0, starts)
            return starts
        payloads = np.stack(
            [(c.sizes >= 0) & isinstance(c.content, Field) for c in rows.columns], 1
        )
        offsets, entries = np.zeros_like(starts), []
        for own, data in filled:
            first = self.offset
            for start in starts[own][payloads[own]].tolist():
                self.write(data.data[self.offset - first : start - first])
                # Nothing after a full flush refers to what came before: inflating can start here.
                self._sink.write(self._deflater.flush(zlib.Z_FULL_FLUSH))
                entries.append(self._sink.offset)
            self.write(data.data[self.offset - first :])
        offsets[payloads] = entries
        rows.note(written, NO_FILE, offsets)
        return starts

    def finish(self) -> None:
        if self._deflater:
            self._sink.write(self._deflater.flush())

    @property
    def stored(self) -> Stored:
        return self._sink.stored


@contextmanager
def storing_shard(folder: Location, name: str, compressed: bool) -> Iterator[ShardSink]:
    with storing(folder, name) as sink:
        shard = ShardSink(sink, compressed)
        yield shard
        shard.finish()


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


@dataclass(frozen=True)
class ShardFiles:
    """What the formats with one file a shard have in common."""

    ending: str

    def name(self, layout: dict[str, Any], shard: Shard) -> str:
        return f"{shard.name}.{self.ending}" + ".gz" * is_compressed(layout)

    def path(self, manifest: Manifest, shard: Shard) -> Location:
        return manifest.folder / self.name(manifest.layout, shard)

    def fetcher(self, manifest: Manifest, split: str) -> Fetch:
        """A span's offset is where its payload starts in the compressed file."""
        stops = [shard.stop for shard in manifest.shards]
        paths = [self.path(manifest, shard) for shard in manifest.shards]

        def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> list[Buffer]:
            wanted = spans.copy()
            wanted["file"] = np.searchsorted(stops, numbers, side="right")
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

        return fetch

    def fetched_files(
        self, manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
    ) -> list[str]:
        return [self.name(manifest.layout, shard) for shard in manifest.shards_of(numbers)]
