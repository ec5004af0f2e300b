"""Cuts a table's arrays into tiles of another shape, for a variant."""

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.console import Progress
from feedrate.durable import checksum, storing
from feedrate.errors import BadSample, FeedrateError, Unsupported
from feedrate.records.table import STAGED, Origin, Row, Table, write_table
from feedrate.records.tiling import (
    POSITION,
    TILE,
    ArrayGroup,
    TiledArray,
    Tiling,
    numbered,
    tile_name,
)
from feedrate.records.window_grid import lengths_by_axis

_STAGING = "tiles.bin"
_MAPPED_BYTES = 1 << 27  # after touching so many, it maps its files anew, to free their pages


def with_chunks(tiling: Tiling, chunks: Any) -> Tiling:
    """`chunks` are given as a window is. Along other axes, a tile has the whole array."""
    lengths = lengths_by_axis("chunks", chunks, tiling[0].arrays[0])

    def cut(array: TiledArray) -> TiledArray:
        each = zip(array.axes, array.shape, strict=True)
        tile = tuple(min(lengths.get(axis, size), size) for axis, size in each)
        is_cut = {*lengths} & {*array.axes} and array.axes != (array.name,)  # no coordinate
        array = replace(array, tile=tile if is_cut else array.tile, source=None)
        try:
            limits.check_sample(array.tile_bytes)
        except BadSample as error:
            raise FeedrateError(f"chunks of {[*array.tile]} would have {error}") from None
        return array

    return numbered(replace(group, arrays=(*map(cut, group.arrays),)) for group in tiling)


class _MappedTiles:
    """A new tile may need a little of very many old ones. Each is checked when it is first used."""

    def __init__(self, table: Table) -> None:
        self._table, self._checked, self._touched = table, set[int](), 0
        self.origins = {row.values[POSITION]: row.values[TILE] for row in table.rows()}
        self._maps: dict[bytes, Any] = {}

    def __call__(self, position: int) -> Any:
        if not (origin := self.origins.get(position)):
            return None
        if position not in self._checked:
            self._checked.add(position)
            return self._table.fetch(origin)
        self._touched += origin.size
        if self._touched > _MAPPED_BYTES:
            self._maps, self._touched = {}, 0
        if origin.path not in self._maps:
            path = Path(str(self._table.root), os.fsdecode(origin.path))
            own = self._table.staging if origin.path == STAGED else path
            self._maps[origin.path] = np.asarray(np.memmap(str(own), np.uint8, "r"))
        return self._maps[origin.path][origin.offset : origin.offset + origin.size]


def retile(
    table: Table, chunks: Any, staging: Path, table_path: Path, part: Tiling | None = None
) -> Table:
    """With its payloads in a file under `staging`. `part` has the starts of some of the arrays."""
    if not table.schema.tiling:
        raise Unsupported("chunks is for large arrays, and needs the source option window")
    tiling = with_chunks(part or table.schema.tiling, chunks)
    with closing(_staged(table, tiling, staging)) as rows:
        write_table(table_path, replace(table.schema, tiling=tiling), rows)
    return Table(table_path, staging)


def _staged(table: Table, tiling: Tiling, staging: Path) -> Generator[Row, None, None]:
    tiles, number = _MappedTiles(table), 0
    positions = np.fromiter(tiles.origins, np.int64)
    olds: dict[Any, ArrayGroup] = {(own.name, own.split): own for own in table.schema.tiling}
    progress = Progress("cutting other chunks", None)
    with storing(staging, _STAGING) as sink:
        for group in tiling:
            for old, new in zip(olds[group.name, group.split].arrays, group.arrays, strict=True):
                for coordinates in _stored(old, new, positions):
                    region = new.region(coordinates)
                    data = new.payload(region, old.assembled(region, tiles))
                    origin = Origin(
                        os.fsencode(_STAGING), sink.offset, len(data), checksum(data), "bin"
                    )
                    sink.write(data)
                    values = {TILE: origin, POSITION: new.position(coordinates)}
                    yield Row(tile_name(group, new, coordinates), group.split, number, values)
                    number += 1
                    progress.advance()


def _stored(old: TiledArray, new: TiledArray, positions: Any) -> Any:
    """The coordinates of the new tiles that have a part of a stored one."""
    start, stop = positions.searchsorted([old.first, old.first + np.prod(old.counts)])
    if stop - start == np.prod(old.counts):
        return np.ndindex(new.counts)
    regions = (old.region(old.coordinates(own)) for own in positions[start:stop].tolist())
    found = {own for region in regions for own in new.overlapped(region)}
    return sorted(own for own in found if all(map(int.__lt__, own, new.counts)))
