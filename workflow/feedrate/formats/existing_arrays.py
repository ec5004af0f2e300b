"""The user's arrays as they stand, whose chunks are the tiles. Its folder holds only indices."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.containers.array_libraries import open_array
from feedrate.errors import Unsupported, quoted
from feedrate.formats.footprint import Footprint
from feedrate.formats.spec import FormatSpec, WritePlan, WrittenShard
from feedrate.formats.tiles import ChunkFile, TileFetcher
from feedrate.formats.variants import Options
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE
from feedrate.records.table import STAGED
from feedrate.records.tiling import POSITION, TILE, Shape, TiledArray, TileFinder, shape_of
from feedrate.storage import S3Path, alike, names_under


def _all_files(root: Path, array: TiledArray) -> list[str]:
    assert array.source
    path = array.source.path
    return [f"{path}/{n}" for n in names_under(root / path)] if (root / path).is_dir() else [path]


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    root, arrays = plan.table.root, TileFinder(plan.table.schema.tiling).arrays
    if plan.table.borrowed or not isinstance(root, Path):
        raise Unsupported("arrays are timed as they stand only on a disk, and outside a zip file")
    if isinstance(plan.folder, S3Path) or not alike(plan.folder, root):
        raise Unsupported(
            "your arrays are on other storage than the copies, so they do not compare"
        )
    for array in (own for own in arrays if not own.source):
        raise Unsupported(f"no library reads a part of {quoted(array.name)} where it is")
    return {"source": str(root)}


def _chunk_name(root: str, array: TiledArray, coordinates: Shape) -> str | None:
    """Not of a chunk past the array's edge, which other tools may have padded with anything."""
    region, place = array.region(coordinates), array.source
    if not (place and place.chunk_key) or array.stored_shape(region) != shape_of(region):
        return None
    name = f"{place.path}/{place.chunk_key.format(*coordinates)}"
    # An array's first tile has a record even if it was never written.
    return name if any(coordinates) or os.path.exists(f"{root}/{name}") else None


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    schema, written, numbers = plan.table.schema, WrittenShard(), dict[str, int]()
    find = TileFinder(schema.tiling)
    for row in plan.table.rows(shard.start, shard.stop):
        (array, coordinates), origin = find(position := row.values[POSITION]), row.values[TILE]
        is_plain = array.source and not array.source.codec
        name = _chunk_name(plan.layout["source"], array, coordinates) if is_plain else None
        if origin.path != STAGED:
            span = numbers.setdefault(os.fsdecode(origin.path), len(numbers)), origin.offset
        else:
            span = (numbers.setdefault(name, len(numbers)), 0) if name else (NO_FILE, position)
        written.add(schema.payloads, {TILE: (*span, origin.size)})
    written.paths = [*numbers]
    return written


class UsersTiles(TileFetcher):
    def open(self, array: TiledArray) -> Any:
        assert array.source
        return open_array(array.source, self.info.layout["source"], array)

    def files_of(self, array: TiledArray, tiles: list[Shape]) -> list[str]:
        root, place = Path(self.info.layout["source"]), array.source
        if place and place.chunk_key:
            names = (f"{place.path}/{place.chunk_key.format(*own)}" for own in tiles)
            return [name for name in names if (root / name).exists()]
        return _all_files(root, array)

    def chunk_file(self, array: TiledArray, coordinates: Shape) -> ChunkFile | None:
        root = self.info.layout["source"]
        if not (array.source and (name := _chunk_name(root, array, coordinates))):
            return None
        path = f"{root}/{name}"
        return (path, 0, os.path.getsize(path)), array.source.codec


def for_tiles(spec: FormatSpec) -> FormatSpec:
    return replace(
        spec,
        choose_layout=choose_layout,
        footprint=lambda _: Footprint(),
        write_shard=write_shard,
        write_index=lambda *_: [],
        read_shard=lambda info, shard: UsersTiles(info, shard.split).read_shard(shard),
        fetcher=UsersTiles,
        shard_path=None,
    )
