"""Reads the payloads that have no span, without the library. Their offsets count in the grid."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.contract import Fetch
from feedrate.formats.manifest import Manifest
from feedrate.formats.zarr import archive, sharding
from feedrate.formats.zarr.compression import decompress
from feedrate.formats.zarr.layout import Grid, joined_file
from feedrate.records.fields import Field
from feedrate.records.spans import Spans
from feedrate.storage import Location, read_range


def _read(path: Location, offset: int, size: int | None) -> bytes:
    if size is None:
        return path.read_bytes()
    if len(data := read_range(path, offset, size)) < size:
        raise FeedrateError(f"{quoted(path)} is cut short")
    return data


class _Chunks:
    """Keeps no file open, so threads and forks can share it."""

    def __init__(self, manifest: Manifest) -> None:
        self._folder, self._layout = manifest.folder, manifest.layout
        self._indices: dict[str, bytes] = {}
        name = joined_file(manifest.layout)
        self._archive = self._folder / name if name else None
        self._members = archive.read_directory(str(self._archive)) if self._archive else {}

    def _find(self, grid: Grid, number: int) -> tuple[Location, int, int | None]:
        key = grid.key(number)
        if self._archive:
            if key not in self._members:
                raise FeedrateError(f"{quoted(self._archive)} lacks {key}")
            return self._archive, *self._members[key]
        path = self._folder / key
        if self._layout.get("store") != "sharded":
            return path, 0, None
        if key not in self._indices:
            self._indices[key] = sharding.read_index(path, grid.per_file)
        return path, *sharding.look_up(self._indices[key], number % grid.per_file)

    def read(self, grid: Grid, number: int, parts: Sequence[slice]) -> list[bytes]:
        path, offset, size = self._find(grid, number)
        if not (compression := self._layout.get("compression")):
            return [_read(path, offset + part.start, part.stop - part.start) for part in parts]
        try:
            chunk = decompress(compression, _read(path, offset, size), grid.chunk)
        except ValueError as error:
            raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None
        return [chunk[part] for part in parts]


def fetcher(manifest: Manifest, split: str) -> Fetch:
    chunks = _Chunks(manifest)

    def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> list[Buffer]:
        grid = Grid.of(manifest.layout, split, field)
        wanted: defaultdict[int, dict[int, slice]] = defaultdict(dict)
        for position, (_, start, length) in enumerate(spans.tolist()):
            for number in range(start // grid.chunk, (start + length - 1) // grid.chunk + 1):
                at = start - number * grid.chunk
                wanted[number][position] = slice(max(at, 0), min(at + length, grid.chunk))
        pieces: list[list[bytes]] = [[] for _ in numbers]
        for number, parts in sorted(wanted.items()):
            found = chunks.read(grid, number, [*parts.values()])
            for position, piece in zip(parts, found, strict=True):
                pieces[position].append(piece)
        return [b"".join(own) for own in pieces]

    return fetch


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    if name := joined_file(manifest.layout):
        return [name]
    grid = Grid.of(manifest.layout, split, field)
    a_file = grid.chunk * grid.per_file
    firsts, lasts = spans["offset"] // a_file, (spans["offset"] + spans["length"] - 1) // a_file
    files, crossing = set(np.unique(firsts).tolist()), lasts > firsts
    for first, last in zip(firsts[crossing].tolist(), lasts[crossing].tolist(), strict=True):
        files.update(range(first, last + 1))
    return [grid.key(file * grid.per_file) for file in sorted(files)]
