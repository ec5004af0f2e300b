"""Tiles as those of dense arrays of N dimensions, named like `train.image`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from feedrate.containers.array_libraries import TileDBSlices
from feedrate.durable import StoredFile
from feedrate.errors import Unsupported, quoted
from feedrate.formats.footprint import Footprint
from feedrate.formats.spec import FormatSpec, Receipts, WritePlan, WrittenShard
from feedrate.formats.tiledb import layout, writing
from feedrate.formats.tiledb.reading import Arrays
from feedrate.formats.tiles import TileFetcher
from feedrate.formats.variants import Options
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE
from feedrate.records.tiling import (
    POSITION,
    TILE,
    TILEDB_VALUES,
    Region,
    Shape,
    TiledArray,
    TileFinder,
)


def _all(plan: WritePlan) -> list[TiledArray]:
    return TileFinder(plan.table.schema.tiling).arrays


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    if options.chunk_size:
        raise Unsupported("large arrays take the option chunks, and not chunk_size")
    for array in (own for own in _all(plan) if np.dtype(own.dtype) == np.float16):
        raise Unsupported(f"TileDB has no float16, which {quoted(array.name)} holds")
    return {}


def _schema(plan: WritePlan, array: TiledArray) -> Any:
    import tiledb

    each = zip(array.axes, array.shape, array.tile, strict=True)
    # A tile may be no longer than its axis.
    axes = [tiledb.Dim(n, (0, max(size, tile) - 1), tile, dtype=np.int64) for n, size, tile in each]
    filters = writing.filters_of(plan)
    values = tiledb.Attr(
        TILEDB_VALUES, np.dtype(array.dtype), fill=array.fill_value, filters=filters
    )
    return tiledb.ArraySchema(tiledb.Domain(*axes), [values])


def create(plan: WritePlan) -> None:
    for array in _all(plan):
        writing.create_array(plan, array.folder, _schema(plan, array))


def boxes(array: TiledArray, start: int, stop: int, most: int) -> Iterator[Region]:
    """Cuts a run of positions into boxes of at `most` so many tiles, as a fragment is a box."""
    counts = array.counts
    while start < stop:
        corner, axis, block, room = (
            array.coordinates(start),
            len(counts) - 1,
            1,
            min(stop - start, most),
        )
        while axis and not corner[axis] and block * counts[axis] <= room:
            block, axis = block * counts[axis], axis - 1
        end = start + block * min(counts[axis] - corner[axis], room // block)
        ends = zip(array.region(corner), array.region(array.coordinates(end - 1)), strict=True)
        yield tuple(slice(low.start, high.stop) for low, high in ends)
        start = end


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    table, written = plan.table, WrittenShard()
    positions = [*table.column(POSITION, shard.start, shard.stop)]
    find, records = TileFinder(table.schema.tiling), table.records(shard.start, shard.stop)

    def payload_at(position: int) -> bytes:
        """They are asked for in their order."""
        data = next(records)[1][TILE]
        written.add(table.schema.payloads, {TILE: (NO_FILE, position, len(data))})
        return data

    for array, own in groupby(positions, lambda position: find(position)[0]):
        with ExitStack() as stack:
            fragments = writing.Fragments(plan, shard, array.folder, stack)
            for _, run in groupby(enumerate(own), lambda pair: pair[1] - pair[0]):
                numbers = [position for _, position in run]
                most = math.ceil(layout.FRAGMENT_BYTES / array.tile_bytes)
                for region in boxes(array, numbers[0], numbers[-1] + 1, most):
                    values = array.assembled(region, payload_at)
                    fragments.write(region, {TILEDB_VALUES: values})
            fragments.finish(written)
    return written


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    return writing.schema_files(plan, [array.folder for array in _all(plan)])


class ArrayTiles(TileFetcher):
    @cached_property
    def _arrays(self) -> Arrays:
        return Arrays(self.info, self.split)

    def open(self, array: TiledArray) -> Any:
        return TileDBSlices(self._arrays.named(array.folder), TILEDB_VALUES)

    def files_of(self, array: TiledArray, tiles: list[Shape]) -> list[str]:
        start = f"{array.folder}/__fragments/"
        return [file.name for file in self.info.files if file.name.startswith(start)]


def for_tiles(spec: FormatSpec) -> FormatSpec:
    return replace(
        spec,
        choose_layout=choose_layout,
        footprint=lambda plan: Footprint(
            trees={array.folder: layout.FILES for array in _all(plan)}
        ),
        create=create,
        write_shard=write_shard,
        write_index=write_index,
        read_shard=lambda info, shard: ArrayTiles(info, shard.split).read_shard(shard),
        fetcher=ArrayTiles,
    )
