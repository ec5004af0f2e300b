"""Reads the payloads that have no span. Only compressed dense fields need the library.

For a dense field's row that crosses chunks, the span's offset says which of the shard's fragments
holds it, counted by name, and where it starts in that fragment's file.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.contract import Fill
from feedrate.formats.filling import one_by_one
from feedrate.formats.manifest import Manifest
from feedrate.formats.tiledb import framing, layout
from feedrate.formats.tiledb.inflating import Inflater, Numbers
from feedrate.formats.tiledb.reading import as_bytes, lost_commits, open_split
from feedrate.records.fields import Field
from feedrate.records.spans import Spans
from feedrate.storage import read_range

DENSE_FILE = "a0.tdb"
FRAGMENT_SHIFT = 40
BY_LIBRARY = -1  # as an offset


def _fragment_files(manifest: Manifest) -> dict[tuple[str, int], list[str]]:
    """By array and timestamp."""
    files = defaultdict(list)
    for name in sorted(file.name for file in manifest.files):
        if match := re.match(r"([^/]+)/__fragments/__(\d+)_", name):
            files[match[1], int(match[2])].append(name)
    return files


class _Fetcher:
    def __init__(
        self, manifest: Manifest, split: str, files: dict[tuple[str, int], list[str]]
    ) -> None:
        self._manifest, self._split = manifest, split
        self._first = next(shard.start for shard in manifest.shards if shard.split == split)
        self._tile = min(manifest.layout["tile"], manifest.splits[split])
        self._stops = np.array([shard.stop for shard in manifest.shards])
        self._values = {
            key: [name for name in names if name.endswith(DENSE_FILE)]
            for key, names in files.items()
        }
        self._opened: dict[Field | None, tuple[Any, list[str]]] = {}
        self._opening = threading.Lock()

    def __call__(self, field: Field, numbers: Sequence[int], spans: Spans) -> Sequence[Buffer]:
        if not layout.is_dense(self._manifest.layout, field):
            return self._by_library(field, None, numbers)
        if (spans["offset"] == BY_LIBRARY).any():
            return self._by_library(field, field, numbers)
        shards = np.searchsorted(self._stops, numbers, side="right").tolist()
        places = zip(numbers, shards, spans["offset"].tolist(), strict=True)
        return [self._unframed(field, *place) for place in places]

    def _unframed(self, field: Field, number: int, shard: int, place: int) -> bytes:
        fragment, offset = divmod(place, 1 << FRAGMENT_SHIFT)
        key = layout.array_name(self._split, field), layout.stamp(self._manifest.shards[shard])
        path = self._manifest.folder / self._values[key][fragment]
        pieces = framing.pieces(
            number - self._first, self._tile, field.fixed_size or 0, layout.chunk(field)
        )
        if len(data := memoryview(read_range(path, offset, pieces[-1].stop))) < pieces[-1].stop:
            raise FeedrateError(f"{quoted(path)} is cut short")
        return b"".join(data[piece] for piece in pieces)

    def _by_library(self, field: Field, dense: Field | None, numbers: Sequence[int]) -> list[Any]:
        manifest = self._manifest
        with self._opening:
            if dense not in self._opened:
                lost = lost_commits(manifest, self._split, dense) if dense else []
                self._opened[dense] = open_split(manifest, self._split, dense=dense), lost
        array, lost = self._opened[dense]
        for name in lost:
            if any(layout.name_start(shard) in name for shard in manifest.shards_of(numbers)):
                raise FeedrateError(f"{quoted(manifest.folder / name)} is missing")
        rows, back = np.unique(np.asarray(numbers) - self._first, return_inverse=True)
        query = array.query(attrs=None if dense else [field.key], dims=[])
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        (found,) = query.multi_index[[slice(int(r[0]), int(r[-1])) for r in runs]].values()
        values = as_bytes(found, field) if dense else found
        return [values[position] for position in back.tolist()]


def filler(manifest: Manifest, split: str) -> Fill:
    files = _fragment_files(manifest)
    otherwise = one_by_one(_Fetcher(manifest, split, files))
    inflaters: dict[Field, Inflater] = {}
    opening = threading.Lock()

    def fill(
        field: Field, numbers: Numbers, spans: Spans, places: Numbers, target: memoryview
    ) -> None:
        if manifest.compressed and not layout.is_dense(manifest.layout, field):
            with opening:
                if field not in inflaters:
                    inflaters[field] = Inflater(manifest, split, field, files)
            if inflaters[field].fill(numbers, spans, places, target):
                return
        otherwise(field, numbers, spans, places, target)

    return fill


def chunk_rows(manifest: Manifest) -> int:
    return manifest.layout["tile"]


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    """The library needs a fragment's offsets and metadata too, so these are whole shards."""
    dense = field if layout.is_dense(manifest.layout, field) else None
    files, array = _fragment_files(manifest), layout.array_name(split, dense)
    names = [n for shard in manifest.shards_of(numbers) for n in files[array, layout.stamp(shard)]]
    if dense and (spans["offset"] != BY_LIBRARY).all():
        return [name for name in names if name.endswith(DENSE_FILE)]
    return names
