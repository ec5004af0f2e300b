"""Large arrays, for their windows: a record for each tile, cut as the source is."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.records.fields import MASK, TILES, Field, Schema, safe_key
from feedrate.records.tiling import (
    POSITION,
    TILE,
    ArrayGroup,
    Region,
    Shape,
    TiledArray,
    missing_values,
    numbered,
    shape_of,
    tile_name,
)
from feedrate.records.window_grid import TOKENS, WindowShape
from feedrate.sources.kinds.arrays.array import Array, Read, reported_at
from feedrate.sources.kinds.arrays.chunks import ChunkGrid
from feedrate.sources.kinds.arrays.discovery import ArrayFile
from feedrate.sources.kinds.arrays.field_selection import refuse_gaps
from feedrate.sources.kinds.arrays.grouping import Group, find_groups
from feedrate.sources.reading import Blob, Incoming, Part, Reading, Skip
from feedrate.sources.scan.order import left_out

_RUN_BYTES = 1 << 17  # in a tile of an array that has no chunks
_FIELDS = (Field(TILE, "bytes", ("bin",)), Field(POSITION, "int"))


def run_of_rows(shape: Shape, item: int) -> Shape:
    """The shape of a tile that lies in one piece in the array."""
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) * item <= _RUN_BYTES)
    rows = _RUN_BYTES // (math.prod(shape[axis + 1 :]) * item)
    return (*(1 for _ in range(axis)), min(rows, shape[axis]), *shape[axis + 1 :])


def _plain(value: Any) -> Any:
    """An attribute's value, as JSON takes it. netCDF keeps a number as an array of one."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray | np.generic):
        return value.item() if value.size == 1 else value.tolist()
    return str(value)


def _tiled(reading: Reading, name: str, array: Array, folder: str) -> TiledArray:
    dtype = np.dtype("<i8") if array.dtype.kind in "Mm" else array.dtype.newbyteorder("<")
    with reported_at(array.where):
        attributes = json.dumps(array.attributes(), default=_plain)
    stated = json.loads(attributes) if name not in (MASK, TOKENS) else {}  # those stay numbers
    is_masked = bool(missing_values(stated)) or stated.get("_Unsigned") == "true"
    key = name if re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) else safe_key(name)
    place = array.place and replace(
        array.place, path=os.path.relpath(array.place.path, reading.folder)
    )
    fill = np.array(0 if array.fill is None else array.fill).astype(dtype)
    return TiledArray(
        name=name,
        dtype=dtype.str,
        axes=array.axes,
        shape=array.shape,
        tile=array.chunk or run_of_rows(array.shape, dtype.itemsize),
        fill=fill.tobytes().hex(),
        attributes=attributes,
        unpacks=(bool(array.packing) or is_masked) and not reading.options.get("stored_values"),
        source=place,
        path=f"{folder}/{key}",
    )


def _tiling(reading: Reading, groups: list[Group]) -> Iterator[ArrayGroup]:
    sizes, seen = Counter(group.split for group in groups), Counter[str]()
    for name, split, arrays in groups:
        folder = safe_key(split) + (f"/{seen[split]}" if sizes[split] > 1 else "")
        seen[split] += 1
        for own, first in zip(arrays.values(), groups[0].arrays.values(), strict=True):
            if (own.dtype.name, own.axes) != (first.dtype.name, first.axes):
                raise FeedrateError(
                    f"{quoted(first.where)} holds {first.dtype.name} along {some(first.axes)}, but "
                    f"{quoted(own.where)} holds {own.dtype.name} along {some(own.axes)}."
                )
        yield ArrayGroup(
            name, split, tuple(_tiled(reading, *own, folder) for own in arrays.items())
        )


def _payload(array: Array, tiled: TiledArray, read: Read, region: Region) -> Blob:
    """A piece of the source's own file, if the tile lies there as we store it."""
    stored, item = tiled.stored_shape(region), np.dtype(tiled.dtype).itemsize
    if array.stored_at and stored == shape_of(region):
        path, start = array.stored_at
        start += item * int(np.ravel_multi_index([own.start for own in region], array.shape))
        return Blob(Part(path, start, item * math.prod(stored)), media="bin")
    with reported_at(array.where):
        values = read(region)
        if np.ma.is_masked(values):
            raise ValueError("some of its values are null")
    return Blob(
        tiled.payload(region, np.asarray(values).astype(tiled.dtype, copy=False)), media="bin"
    )


def _by_rows(read: Read) -> Callable[[Any], Any]:
    """For an array with no chunks, which gives only whole rows. One may hold many tiles."""
    rows = lru_cache(1)(lambda start, stop: read(slice(start, stop)))
    return lambda region: rows(region[0].start, region[0].stop)[:, *region[1:]]


def _stored_tiles(array: Array, tiled: TiledArray) -> Iterator[Shape]:
    """The first is always among them, so that no array and no split is without a record."""
    if not array.present:
        return ChunkGrid(array.shape, tiled.tile).positions()
    with reported_at(array.where):
        return iter(sorted({(0,) * len(array.shape), *array.present()}))


def _records(group: ArrayGroup, array: Array, tiled: TiledArray, limit: Any) -> Iterator[Any]:
    counts = tiled.counts
    with reported_at(array.where), array.open() as opened:
        read = opened if array.chunk else _by_rows(opened)
        for coordinates in _stored_tiles(array, tiled):
            name = tile_name(group, tiled, coordinates)
            if all(map(int.__lt__, coordinates, counts)):
                payload = partial(_payload, array, tiled, read, tiled.region(coordinates))
                yield Incoming(
                    name, {TILE: payload, POSITION: tiled.position(coordinates)}, group.split
                )
            else:
                yield Skip(name, left_out(limit))


def _limited(tiling: list[ArrayGroup], window: WindowShape, limit: int) -> Iterator[ArrayGroup]:
    """Each split keeps its share of the windows."""
    counts = Counter[str]()
    for group in tiling:
        counts[group.split] += math.prod(window.fitting(group)[0])
    for split, count in counts.items():
        own = [group for group in tiling if group.split == split]
        yield from window.first_windows(own, math.ceil(limit * count / counts.total()) or 1)


def read_tiles(reading: Reading, files: list[ArrayFile], skips: list[Skip]) -> Iterator[Any]:
    for option in {"label", "records"} & {*reading.options}:
        raise FeedrateError(f"the source option {option} is for rows, and not for windows.")
    groups = find_groups(reading, files, skips)
    refuse_gaps(reading, (own for group in groups for own in group.arrays.items()))
    whole = [*_tiling(reading, groups)]
    try:
        window = WindowShape((*whole,), reading.options["window"], reading.options.get("stride"))
        _ = [*window.delivered()]
    except FeedrateError as error:
        raise FeedrateError(f"source {quoted(reading.path)}: {str(error).rstrip('.')}.") from None
    main = whole[0].arrays[0]
    if not any(math.prod(window.fitting(group)[0]) for group in whole):
        raise FeedrateError(
            f"source {quoted(reading.path)}: no window of {[*window.lengths.values()]} fits into "
            f"{quoted(main.name)}, which has the shape {[*main.shape]}."
        )
    tiling = numbered(_limited(whole, window, reading.limit) if reading.limit else whole)
    reading.content, reading.schema = TILES, Schema(_FIELDS, content=TILES, tiling=tiling)
    kinds = " and ".join(dict.fromkeys(file.kind for file in files))
    reading.found = f"{kinds} arrays in {counted(len(files), 'file or store', 'files or stores')}"
    yield from skips
    kept = {(group.name, group.split): group for group in tiling}
    for group, uncut in zip(groups, whole, strict=True):
        own = kept.get((group.name, group.split))
        for array, tiled in zip(group.arrays.values(), (own or uncut).arrays, strict=True):
            if own:
                yield from _records(own, array, tiled, reading.limit)
            else:
                names = (tile_name(uncut, tiled, at) for at in _stored_tiles(array, tiled))
                yield from (Skip(name, left_out(reading.limit)) for name in names)
