"""Reads compressed blobs by whole tiles, without the library."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import inflation
from feedrate.formats.manifest import Manifest, spans_name
from feedrate.formats.tiledb import layout, tiles
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import Spans, load_array
from feedrate.storage import Location

Numbers = NDArray[np.int64]
_Fragment = tuple[Location, tiles.Tiles]


class _Stretch(NamedTuple):
    """Tiles that follow each other in one fragment."""

    piece: inflation.Piece
    rows: range  # those that the fragment has in them
    wanted: int


class Inflater:
    """Of one field. Keeps no file open, so threads and forks can share it."""

    def __init__(
        self,
        manifest: Manifest,
        split: str,
        field: Field,
        files: Mapping[tuple[str, int], Sequence[str]],
    ) -> None:
        self._manifest, self._files, self._array = manifest, files, layout.array_name(split)
        self._shards = [shard for shard in manifest.shards if shard.split == split]
        self._first, stop = self._shards[0].start, self._shards[-1].stop
        self._stops = [shard.stop - self._first for shard in self._shards]
        self._tile = min(manifest.layout["tile"], stop - self._first)
        self._lengths = load_array(manifest.folder / spans_name(field), self._first, stop)["length"]
        attributes = []
        for other in manifest.schema.fields:
            attributes += [other.key] * (not layout.is_dense(manifest.layout, other))
            attributes += [layout.flag(other)] * other.optional
        self._attribute = attributes.index(field.key), len(attributes)
        self._known: dict[int, list[_Fragment]] = {}

    def _fragments(self, number: int) -> list[_Fragment]:
        """A shard's, by their rows; or none, if they are not as we expect."""
        shard, found = self._shards[number], []
        for name in self._files[self._array, layout.stamp(shard)]:
            if name.endswith(f"/a{self._attribute[0]}_var.tdb"):
                metadata = self._manifest.folder / f"{name.rpartition('/')[0]}/{tiles.METADATA}"
                own = tiles.find(metadata.read_bytes(), *self._attribute, self._tile, len(shard))
                if not own:
                    return []
                found.append((self._manifest.folder / name, own))
        found.sort(key=lambda fragment: fragment[1].rows.start)
        row = shard.start - self._first
        for _, own in found:
            if own.rows.start != row:
                return []
            row = own.rows.stop
        return found if row == shard.stop - self._first else []

    def _stretches(self, rows: Numbers) -> Iterator[_Stretch | None]:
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
                path, own = found[0]
                after, zero = bisect_left(listed, own.rows.stop, at, end), own.rows.start // tile
                first, stop = listed[at] // tile, listed[after - 1] // tile + 1
                start, finish = own.bounds.item(first - zero), own.bounds.item(stop - zero)
                held = range(max(first * tile, own.rows.start), min(stop * tile, own.rows.stop))
                yield _Stretch((path, start, finish - start), held, after - at)
                at = after

    def fill(self, numbers: Numbers, spans: Spans, places: Numbers, target: memoryview) -> bool:
        """False, if the library must do it."""
        order = numbers.argsort(kind="stable")
        rows, places = numbers[order] - self._first, places[order]
        most = inflation.AT_A_TIME * len(rows) // int(spans["length"].sum())
        some: list[_Stretch] = []
        first = stop = held = 0
        for stretch in self._stretches(rows):
            if not stretch:
                return False
            some.append(stretch)
            stop, held = stop + stretch.wanted, held + len(stretch.rows)
            if held >= most or stop == len(rows):
                self._inflate(some, rows[first:stop], places[first:stop], target)
                some, first, held = [], stop, 0
        return True

    def _inflate(
        self, stretches: list[_Stretch], rows: Numbers, places: Numbers, target: memoryview
    ) -> None:
        parts: list[Any] = []
        shifts, count = [], 0
        for _, held, _ in stretches:
            # A row of these tiles that is not the fragment's holds a fill value of one byte.
            before, after = held.start % self._tile, -held.stop % self._tile
            parts += ((before,), self._lengths[held.start : held.stop], (after,))
            shifts.append(count + 1 - held.start)
            count += len(held) + 2
        lengths = np.maximum(np.concatenate(parts), 0)
        ends, own = lengths.cumsum(), rows + np.repeat(shifts, [s.wanted for s in stretches])
        data = inflation.room("inflated", ends.item(-1))
        try:
            stored = inflation.read([stretch.piece for stretch in stretches])
            tiles.inflate(self._manifest.layout["compression"], stored, data)
        except ValueError as error:  # the caller will try each record alone
            path = stretches[0].piece[0]
            raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None
        ranges.copy(data, ends[own - 1], lengths[own], np.frombuffer(target, np.uint8), places)
