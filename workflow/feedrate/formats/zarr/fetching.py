"""Reads the payloads that have no span, without the library. Their offsets count in the grid."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import inflation
from feedrate.formats.contract import Fill
from feedrate.formats.manifest import Manifest
from feedrate.formats.zarr import archive, sharding
from feedrate.formats.zarr.compression import decompress
from feedrate.formats.zarr.layout import Grid, joined_file
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import Spans

Numbers = NDArray[np.int64]


class _Chunks:
    """Keeps no file open, so threads and forks can share it."""

    def __init__(self, manifest: Manifest, split: str) -> None:
        self._manifest, self._split = manifest, split
        self._folder, self._layout = manifest.folder, manifest.layout
        self._indices: dict[str, bytes] = {}
        name = joined_file(manifest.layout)
        self._archive = self._folder / name if name else None
        self._members = archive.read_directory(str(self._archive)) if self._archive else {}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {file.name: file.size for file in self._manifest.files}

    def _find(self, grid: Grid, number: int) -> inflation.Piece:
        key = grid.key(number)
        if self._archive:
            if key not in self._members:
                raise FeedrateError(f"{quoted(self._archive)} lacks {key}")
            return self._archive, *self._members[key]
        # Joining a `Path` takes as long as reading a small chunk.
        path = self._folder / key if self._manifest.remote else f"{self._folder}/{key}"
        if self._layout.get("store") != "sharded":
            return path, 0, self._sizes[key]
        if key not in self._indices:
            self._indices[key] = sharding.read_index(self._folder / key, grid.per_file)
        return path, *sharding.look_up(self._indices[key], number % grid.per_file)

    def _inflate(self, grid: Grid, numbers: Sequence[int], target: inflation.Bytes) -> None:
        pieces = [self._find(grid, number) for number in numbers]
        data, stored = inflation.read(pieces), [size for *_, size in pieces]
        try:
            decompress(self._layout["compression"], data, stored, target)
        except ValueError as error:
            for number in numbers if len(numbers) > 1 else ():  # find the file to blame
                self._inflate(grid, [number], target[: grid.chunk])
            path = pieces[0][0]
            raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None

    def __call__(
        self, field: Field, numbers: object, spans: Spans, places: Numbers, target: memoryview
    ) -> None:
        grid = Grid.of(self._layout, self._split, field)
        chunks, starts, lengths, places = parts = _parts(spans, places, grid.chunk)
        if not self._manifest.compressed:
            for chunk, start, length, place in np.column_stack(parts).tolist():
                path, offset, _ = self._find(grid, chunk)
                target[place : place + length] = inflation.read([(path, offset + start, length)])
            return
        wanted, filled = (
            chunks[np.append(True, chunks[1:] != chunks[:-1])],
            np.frombuffer(target, np.uint8),
        )
        for first in range(0, len(wanted), step := max(1, inflation.AT_A_TIME // grid.chunk)):
            some = wanted[first : first + step]
            own = slice(*chunks.searchsorted((some[0], some[-1] + 1)))
            size, place = len(some) * grid.chunk, places[own.start]
            at = some.searchsorted(chunks[own]) * grid.chunk + starts[own]
            if (lengths[own] == grid.chunk).all() and (places[own] - at == place).all():
                self._inflate(grid, some.tolist(), filled[place : place + size])
            else:
                self._inflate(grid, some.tolist(), room := inflation.room("inflated", size))
                ranges.copy(room, at, lengths[own], filled, places[own])


def _parts(spans: Spans, places: Numbers, chunk: int) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Payloads cut where chunks end, in the chunks' order: chunk, start in it, length and place."""
    order = spans["offset"].argsort(kind="stable")
    starts, lengths, places = spans["offset"][order], spans["length"][order], places[order]
    chunks = starts // chunk
    starts -= chunks * chunk
    if (starts + lengths).max() <= chunk:
        return chunks, starts, lengths, places
    owners, nth = ranges.repeats(-(-(starts + lengths) // chunk))
    order = (chunks[owners] + nth).argsort(kind="stable")  # a payload may be wanted twice
    owners, nth = owners[order], nth[order]
    starts = starts[owners] - nth * chunk
    skipped, stops = np.maximum(-starts, 0), np.minimum(starts + lengths[owners], chunk)
    starts += skipped
    return chunks[owners] + nth, starts, stops - starts, places[owners] + skipped


def filler(manifest: Manifest, split: str) -> Fill:
    return _Chunks(manifest, split)


def chunk_bytes(manifest: Manifest, split: str, field: Field) -> int:
    return Grid.of(manifest.layout, split, field).chunk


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
