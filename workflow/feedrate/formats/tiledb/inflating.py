"""Reads compressed blobs by whole tiles, without the library."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import inflation
from feedrate.formats.manifest import Manifest, spans_name
from feedrate.formats.tiledb import layout, tiles
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import load_array
from feedrate.storage import Location

Numbers = NDArray[np.int64]
_Fragment = tuple[Location, tiles.Tiles]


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
        self._stops = np.array([shard.stop for shard in self._shards]) - self._first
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

    def fill(self, numbers: Numbers, places: Numbers, target: memoryview) -> bool:
        """False, if the library must do it."""
        order = np.argsort(numbers, kind="stable")
        rows, places = numbers[order] - self._first, places[order]
        for shard in np.unique(self._stops.searchsorted(rows, side="right")).tolist():
            if shard not in self._known:
                self._known[shard] = self._fragments(shard)
            if not self._known[shard]:
                return False
            for path, own in self._known[shard]:
                first, stop = rows.searchsorted((own.rows.start, own.rows.stop)).tolist()
                gaps = np.flatnonzero(np.diff(rows[first:stop] // self._tile) > 1) + first + 1
                for a, b in pairwise([first, *gaps.tolist(), stop]) if stop > first else ():
                    self._stretch(path, own, rows[a:b], places[a:b], target)
        return True

    def _stretch(
        self, path: Location, own: tiles.Tiles, rows: Numbers, places: Numbers, target: memoryview
    ) -> None:
        """These rows' tiles follow each other."""
        tile = self._tile
        first, stop = int(rows[0]) // tile, int(rows[-1]) // tile + 1
        start, end = own.bounds[np.array((first, stop)) - own.rows.start // tile].tolist()
        # A row of these tiles that is not the fragment's holds a fill value of one byte.
        held = range(max(first * tile, own.rows.start), min(stop * tile, own.rows.stop))
        lengths = np.maximum(self._lengths[held.start : held.stop], 0)
        starts = np.cumsum(lengths) - lengths + (held.start - first * tile)
        data = inflation.room("inflated", int(lengths.sum()) + (stop - first) * tile - len(held))
        try:
            stored = inflation.read([(path, start, end - start)])
            tiles.inflate(self._manifest.layout["compression"], stored, data)
        except ValueError as error:
            raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None
        rows = rows - held.start
        ranges.copy(data, starts[rows], lengths[rows], np.frombuffer(target, np.uint8), places)
