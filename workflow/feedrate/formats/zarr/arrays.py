"""Tiles as the chunks of true arrays, with their axes and attributes, as xarray writes them."""

import base64
import json
import re
import struct
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from feedrate.durable import StoredFile, store
from feedrate.errors import Unsupported
from feedrate.formats.footprint import Footprint
from feedrate.formats.spec import FormatSpec, Receipts, WritePlan, WrittenShard
from feedrate.formats.tiles import ChunkFile, TileFetcher
from feedrate.formats.variants import Options
from feedrate.formats.zarr.layout import CODECS
from feedrate.formats.zarr.reading import open_root
from feedrate.formats.zarr.stores import compress
from feedrate.records.fields import safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE
from feedrate.records.tiling import POSITION, TILE, Shape, TiledArray, TileFinder


def _key(array: TiledArray, coordinates: Shape) -> str:
    return f"{array.path}/c/{'/'.join(map(str, coordinates))}"


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    if options.store not in (None, "directory") or options.chunk_size:
        raise Unsupported("large arrays take the option chunks, and neither store nor chunk_size")
    return {}


def footprint(plan: WritePlan) -> Footprint:
    names = "|".join(
        re.escape(a.path.rpartition("/")[2]) for a in plan.table.schema.tiling[0].arrays
    )
    inside = rf"(\d+/)?(zarr\.json|({names})/(zarr\.json|c(/\d+)+))"
    return Footprint(["zarr.json"], {safe_key(split.name): inside for split in plan.table.splits})


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    schema, written, codec = plan.table.schema, WrittenShard(), plan.layout.get("compression")
    find = TileFinder(schema.tiling)
    for _, record in plan.table.records(shard.start, shard.stop):
        (array, coordinates), data = find(record[POSITION]), record[TILE]
        chunk = data + bytes.fromhex(array.fill) * (
            2 * (array.tile_bytes - len(data)) // len(array.fill)
        )
        written.files.append(store(plan.folder, _key(array, coordinates), compress(codec, chunk)))
        file, offset = (NO_FILE, record[POSITION]) if codec else (len(written.paths), 0)
        written.add(schema.payloads, {TILE: (file, offset, len(data))})
        written.paths += [] if codec else [written.files[-1].name]
    return written


def _attributes(array: TiledArray) -> dict[str, Any]:
    attributes = json.loads(array.attributes)
    if "_FillValue" in attributes and np.dtype(array.dtype).kind == "f":  # as xarray has it
        packed = struct.pack("<d", attributes["_FillValue"])
        attributes["_FillValue"] = base64.standard_b64encode(packed).decode()
    return attributes


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    import zarr

    metadata: dict[str, Any] = {}
    codec = CODECS.get(plan.layout.get("compression", ""))
    root = zarr.create_group(zarr.storage.MemoryStore(metadata), zarr_format=3)
    for array in TileFinder(plan.table.schema.tiling).arrays:
        root.create_array(
            array.path,
            shape=array.shape,
            dtype=array.dtype,
            chunks=array.tile,
            compressors=[codec] if codec else None,
            fill_value=array.fill_value,
            attributes=_attributes(array),
            dimension_names=array.axes,
        )
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(root.store)
    return [store(plan.folder, name, metadata[name].to_bytes()) for name in sorted(metadata)]


class ArrayChunks(TileFetcher):
    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {file.name: file.size for file in self.info.files}

    @cached_property
    def _root(self) -> Any:
        return open_root(self.info)

    def open(self, array: TiledArray) -> Any:
        return self._root[array.path]

    def files_of(self, array: TiledArray, tiles: list[Shape]) -> list[str]:
        return [_key(array, coordinates) for coordinates in tiles]

    def chunk_file(self, array: TiledArray, coordinates: Shape) -> ChunkFile:
        info, key = self.info, _key(array, coordinates)
        # Joining a `Path` takes as long as reading a small chunk.
        path = info.path(key) if info.remote else f"{info.folder}/{info.place(key)}"
        return (path, 0, self._sizes[key]), CODECS[info.layout["compression"]]["name"]


def for_tiles(spec: FormatSpec) -> FormatSpec:
    return replace(
        spec,
        choose_layout=choose_layout,
        footprint=footprint,
        write_shard=write_shard,
        write_index=write_index,
        read_shard=lambda info, shard: ArrayChunks(info, shard.split).read_shard(shard),
        fetcher=ArrayChunks,
    )
