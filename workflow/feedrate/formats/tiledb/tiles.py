"""Finds the compressed tiles of a blob attribute in a fragment, and inflates them.

Each query of the library costs milliseconds and several copies, so our reader does without it.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import decompression
from feedrate.formats.info import DatasetInfo
from feedrate.formats.tiledb import layout
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.filenames import spans_name
from feedrate.records.spans import Bytes, Integers, Spans, load_array
from feedrate.storage import Location

FragmentFiles = dict[tuple[str, int], list[str]]  # by array and timestamp
METADATA = "__fragment_metadata.tdb"
_VERSIONS = range(16, 23)  # of TileDB's format, whose footer is as `_find` takes it to be
_CHUNK = struct.Struct("<III")  # sizes: inflated, stored, and of the filter's notes before the data
_WRAPPER = struct.Struct("<IQQBQBI")  # before a tile of metadata and its filters


def _frames(data: memoryview) -> Iterator[decompression.Frame]:
    at = 0
    while at < len(data):
        (count,), at = struct.unpack_from("<Q", data, at), at + 8
        for _ in range(count):
            size, stored, notes = _CHUNK.unpack_from(data, at)
            at += _CHUNK.size + notes + stored
            if size:
                yield at - stored, at, size


def _inflate_tiles(compression: str, data: memoryview, target: Bytes) -> None:
    """Whole tiles that lie back to back. Raises ValueError unless they fill `target` exactly."""
    try:
        frames = [*_frames(data)]
    except struct.error as error:
        raise ValueError(error) from None
    if (size := sum(size for *_, size in frames)) != len(target):
        raise ValueError(f"tiles have {size:,} bytes instead of {len(target):,}")
    decompression.inflate(compression, data, frames, target)


class Tiles(NamedTuple):
    rows: range
    bounds: Integers  # where each starts in the attribute's file, and the last one ends


def _find(metadata: bytes, attribute: int, attributes: int, tile: int, most: int) -> Tiles | None:
    """For an array with one dimension, whose fragment has `most` rows at most.

    None, if the metadata is not laid out as we know it.
    """
    columns = attributes + 2  # the dimension and a disused one are counted too
    try:
        at = len(metadata) - 8 - int.from_bytes(metadata[-8:], "little")
        version, name = struct.unpack_from("<IQ", metadata, at)
        # The rows, then three lists of the files' sizes, an offset, and two lists of offsets.
        footer = f"<2x2q18x{5 * columns + 1}q"
        first, last, *lists = struct.unpack_from(footer, metadata, at + 12 + name)
        if version not in _VERSIONS or not 0 <= last - first < most:
            return None
        size, at = lists[columns + attribute], lists[4 * columns + 1 + attribute]
        _, stored, *_, filters = _WRAPPER.unpack_from(metadata, at)
        at += _WRAPPER.size + filters
        listed = np.empty(last // tile - first // tile + 2, "<i8")  # their count comes first
        _inflate_tiles("gzip", memoryview(metadata)[at : at + stored], listed.view(np.uint8))
    except (struct.error, ValueError, OverflowError):
        return None
    return Tiles(range(first, last + 1), np.append(listed[1:], size))


_Fragment = tuple[Location, Tiles]


class _TileRun(NamedTuple):
    """Tiles that follow each other in one fragment."""

    piece: decompression.FileRange
    rows: range  # those that the fragment has in them
    wanted: int


class Inflater:
    """Of one field. Keeps no file open, so threads and forks can share it."""

    def __init__(self, info: DatasetInfo, split: str, field: Field, files: FragmentFiles) -> None:
        self._info, self._files, self._array = info, files, layout.array_name(split)
        self._shards = [shard for shard in info.shards if shard.split == split]
        self._first, stop = self._shards[0].start, self._shards[-1].stop
        self._stops = [shard.stop - self._first for shard in self._shards]
        self._tile = min(info.layout["tile"], stop - self._first)
        self._lengths = load_array(info.path(spans_name(field)), self._first, stop)["length"]
        attributes = []
        for other in info.schema.fields:
            if not layout.is_dense(info.layout, other):
                attributes.append(other.key)
            if other.optional:
                attributes.append(layout.flag(other))
        self._attribute, self._attributes = attributes.index(field.key), len(attributes)
        self._known: dict[int, list[_Fragment]] = {}

    def _fragments(self, number: int) -> list[_Fragment]:
        """A shard's, by their rows; or none, if they are not as we expect."""
        shard, found = self._shards[number], []
        for name in self._files[self._array, layout.timestamp(self._info.layout, shard)]:
            if name.endswith(f"/a{self._attribute}_var.tdb"):
                metadata = self._info.path(f"{name.rpartition('/')[0]}/{METADATA}")
                index = _find(
                    metadata.read_bytes(), self._attribute, self._attributes, self._tile, len(shard)
                )
                if not index:
                    return []
                found.append((self._info.path(name), index))
        found.sort(key=lambda fragment: fragment[1].rows.start)
        row = shard.start - self._first
        for _, index in found:
            if index.rows.start != row:
                return []
            row = index.rows.stop
        return found if row == shard.stop - self._first else []

    def _tile_runs(self, rows: Integers) -> Iterator[_TileRun | None]:
        """Of sorted rows. None, where the fragments are not as we expect."""
        tile, listed, at = self._tile, rows.tolist(), 0
        (gaps,) = (np.diff(rows // tile) > 1).nonzero()
        for end in (*(gaps + 1).tolist(), len(listed)):
            while at < end:
                if (shard := bisect_right(self._stops, listed[at])) not in self._known:
                    self._known[shard] = self._fragments(shard)
                if not (found := [f for f in self._known[shard] if listed[at] in f[1].rows]):
                    yield None
                    return
                path, index = found[0]
                after = bisect_left(listed, index.rows.stop, at, end)
                first, stop = listed[at] // tile, listed[after - 1] // tile + 1
                start = index.bounds.item(first - index.rows.start // tile)
                finish = index.bounds.item(stop - index.rows.start // tile)
                held = range(max(first * tile, index.rows.start), min(stop * tile, index.rows.stop))
                yield _TileRun((path, start, finish - start), held, after - at)
                at = after

    def fill(self, numbers: Integers, spans: Spans, places: Integers, target: memoryview) -> bool:
        """False, if the library must do it."""
        order = numbers.argsort(kind="stable")
        rows, places = numbers[order] - self._first, places[order]
        most = decompression.AT_A_TIME * len(rows) // int(spans["length"].sum())
        pending: list[_TileRun] = []
        first = stop = held = 0
        for run in self._tile_runs(rows):
            if not run:
                return False
            pending.append(run)
            stop, held = stop + run.wanted, held + len(run.rows)
            if held >= most or stop == len(rows):
                self._inflate(pending, rows[first:stop], places[first:stop], target)
                pending, first, held = [], stop, 0
        return True

    def _inflate(
        self, runs: list[_TileRun], rows: Integers, places: Integers, target: memoryview
    ) -> None:
        parts: list[Any] = []
        shifts, count = [], 0
        for _, held, _ in runs:
            # A row of these tiles that is not the fragment's holds a fill value of one byte.
            before, after = held.start % self._tile, -held.stop % self._tile
            parts += ((before,), self._lengths[held.start : held.stop], (after,))
            shifts.append(count + 1 - held.start)
            count += len(held) + 2
        lengths = np.maximum(np.concatenate(parts), 0)
        ends, positions = lengths.cumsum(), rows + np.repeat(shifts, [s.wanted for s in runs])
        data = decompression.scratch_buffer("inflated", ends.item(-1))
        try:
            stored = decompression.read([run.piece for run in runs])
            _inflate_tiles(self._info.layout["compression"], stored, data)
        except ValueError as error:  # the caller will try each record alone
            path = runs[0].piece[0]
            raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None
        filled = np.frombuffer(target, np.uint8)
        ranges.copy(data, ends[positions - 1], lengths[positions], filled, places)
