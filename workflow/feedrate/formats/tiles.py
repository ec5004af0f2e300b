"""What the formats share that keep tiles as true arrays: Zarr, TileDB, and the user's own store.

A span with no file has the tile's position as its offset.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import decompression
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Fetcher, WrongLength
from feedrate.records.fields import Field, Record
from feedrate.records.shards import Shard
from feedrate.records.spans import Bytes, Integers, Spans
from feedrate.records.tiling import POSITION, TILE, Shape, TiledArray, TileFinder

ChunkFile = tuple[decompression.FileRange, str]  # with its codec, or ""


class TileFetcher(Fetcher):
    """A format says how its library opens an array, and may name chunks that we read ourselves."""

    def __init__(self, info: DatasetInfo, split: str) -> None:
        super().__init__(info, split)
        self._opened: dict[tuple[int, int], Any] = {}

    def open(self, array: TiledArray) -> Any:
        raise NotImplementedError

    def files_of(self, array: TiledArray, tiles: list[Shape]) -> list[str]:
        raise NotImplementedError

    def chunk_file(self, array: TiledArray, coordinates: Shape) -> ChunkFile | None:
        """If it inflates to the tile's payload, and perhaps to further rows."""
        return None

    @cached_property
    def find(self) -> TileFinder:
        return TileFinder(self.info.schema.tiling)

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        by_array: dict[TiledArray, list[Shape]] = {}
        for array, coordinates in map(self.find, spans["offset"].tolist()):
            by_array.setdefault(array, []).append(coordinates)
        return [name for own in by_array.items() for name in self.files_of(*own)]

    def through_library(self, array: TiledArray, coordinates: Shape) -> bytes:
        with self.lock:
            if (key := (os.getpid(), array.first)) not in self._opened:
                self._opened[key] = self.open(array)
        return array.payload(region := array.region(coordinates), self._opened[key][region])

    def fill(
        self, field: Field, numbers: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None:
        memory = np.frombuffer(target, np.uint8)
        run: list[ChunkFile] = []  # whole chunks that go back to back, and inflate in one call
        start = stop = 0
        for (_, position, length), place in zip(spans.tolist(), places.tolist(), strict=True):
            array, coordinates = self.find(position)
            if not (chunk := self.chunk_file(array, coordinates)):
                if len(data := self.through_library(array, coordinates)) != length:
                    raise WrongLength
                target[place : place + length] = data
            elif length < array.tile_bytes:
                _inflate(
                    [chunk], whole := decompression.scratch_buffer("inflated", array.tile_bytes)
                )
                memory[place : place + length] = whole[:length]
            else:
                if run and (place, length, chunk[1]) != (
                    stop,
                    (stop - start) // len(run),
                    run[0][1],
                ):
                    _inflate(run, memory[start:stop])
                    run = []
                start, stop = start if run else place, place + length
                run.append(chunk)
        if run:
            _inflate(run, memory[start:stop])

    def read_shard(self, shard: Shard) -> Iterator[Record]:
        for position in self.info.table.column(POSITION, shard.start, shard.stop):
            yield {TILE: self.through_library(*self.find(position)), POSITION: position}


def _inflate(chunks: list[ChunkFile], target: Bytes) -> None:
    """They have one codec and one size."""
    pieces, codec = [piece for piece, _ in chunks], chunks[0][1]
    bounds = pairwise(accumulate((size for *_, size in pieces), initial=0))
    frames = [(start, stop, len(target) // len(chunks)) for start, stop in bounds]
    try:
        decompression.inflate(codec, decompression.read(pieces), frames, target)
    except ValueError as error:  # the caller will try each tile alone
        raise FeedrateError(f"{quoted(pieces[0][0])} is damaged or cut short ({error})") from None
