"""Large arrays, stored with a record for each tile. A tile that has no record holds the fill value.

A record's `position` counts the tiles of all arrays, each array's in C order. Its `tile` has the
values in C order, little-endian. Past the array's edges it is padded with the fill value, except
that it ends with its last row: see `TiledArray.stored_shape`.
"""

import json
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE, POSITION = "tile", "position"  # the two fields
TILEDB_VALUES = "values"  # the attribute of a TileDB copy
Shape = tuple[int, ...]
Region = tuple[slice, ...]


@dataclass(frozen=True)
class ArrayPlace:
    """Where a library finds an array."""

    library: str  # numpy, bare (values with no header), zarr, tiledb, h5py or tifffile
    path: str  # from the root
    name: str = ""  # inside an HDF5 file; or of a TileDB attribute
    offset: int = 0  # of bare values
    # For Zarr, if each chunk is a file of our own kind: its name with {} for each of the tile's
    # coordinates, and its codec or "".
    chunk_key: str = ""
    codec: str = ""


@dataclass(frozen=True)
class TiledArray:
    name: str
    dtype: str
    axes: tuple[str, ...]
    shape: Shape
    tile: Shape
    fill: str  # the value's bytes, in hexadecimal
    attributes: str = "{}"  # as JSON
    unpacks: bool = False  # its values stand for others, by the CF conventions
    source: ArrayPlace | None = None
    first: int = 0  # the position of its first tile
    path: str = ""  # in a Zarr copy
    uncut: Shape = ()  # its shape in the source, if `limit` has cut it

    @property
    def counts(self) -> Shape:
        """Of its tiles, along each axis."""
        return tuple(-(-size // tile) for size, tile in zip(self.shape, self.tile, strict=True))

    @property
    def folder(self) -> str:
        """In a TileDB copy."""
        return self.path.replace("/", ".")

    @property
    def fill_value(self) -> Any:
        return np.frombuffer(bytes.fromhex(self.fill), self.dtype)[0]

    @property
    def tile_bytes(self) -> int:
        return math.prod(self.tile) * np.dtype(self.dtype).itemsize

    def coordinates(self, position: int) -> Shape:
        rest, found = position - self.first, []
        for count in reversed(self.counts):
            rest, own = divmod(rest, count)
            found.append(own)
        return tuple(reversed(found))

    def position(self, coordinates: Sequence[int]) -> int:
        number = 0
        for own, count in zip(coordinates, self.counts, strict=True):
            number = number * count + own
        return self.first + number

    def region(self, coordinates: Sequence[int]) -> Region:
        """The part of the array that a tile holds."""
        each = zip(coordinates, self.tile, self.shape, strict=True)
        return tuple(slice(n * tile, min((n + 1) * tile, size)) for n, tile, size in each)

    def stored_shape(self, region: Region) -> Shape:
        """Rows count along the first axis on which a tile has several. So the tiles of an array
        that lies in one piece in a file are pieces of that file.
        """
        lead = next((axis for axis, tile in enumerate(self.tile) if tile > 1), 0)
        return (*self.tile[:lead], shape_of(region)[lead], *self.tile[lead + 1 :])

    def payload(self, region: Region, values: Any) -> bytes:
        """Of the tile that has these values."""
        if (shape := self.stored_shape(region)) == shape_of(region):
            return np.asarray(values, self.dtype).tobytes()
        padded = np.full(shape, self.fill_value, self.dtype)
        padded[tuple(map(slice, shape_of(region)))] = values
        return padded.tobytes()

    def overlapped(self, region: Region) -> Iterator[Shape]:
        """The coordinates of the tiles that hold some of it."""
        each = zip(region, self.tile, strict=True)
        return product(*(range(own.start // tile, -(-own.stop // tile)) for own, tile in each))

    def assembled(self, region: Region, payload_at: Callable[[int], Any]) -> NDArray[Any]:
        """A region's values. `payload_at` takes a position, and gives None if no tile is stored."""
        values = np.full(shape_of(region), self.fill_value, self.dtype)
        for coordinates in self.overlapped(region):
            if (data := payload_at(self.position(coordinates))) is not None:
                held = self.region(coordinates)
                tile = np.frombuffer(data, self.dtype).reshape(self.stored_shape(held))
                values[within(region, held)] = tile[within(held, region)]
        return values


def shape_of(region: Region) -> Shape:
    return tuple(own.stop - own.start for own in region)


def within(outer: Region, other: Region) -> Region:
    """What the two share, counted from the corner of `outer`."""
    return tuple(
        slice(max(own.start, its.start) - own.start, min(own.stop, its.stop) - own.start)
        for own, its in zip(outer, other, strict=True)
    )


@dataclass(frozen=True)
class ArrayGroup:
    """Arrays that share their axes, as those of one file do. The largest comes first."""

    name: str
    split: str
    arrays: tuple[TiledArray, ...]


Tiling = tuple[ArrayGroup, ...]  # split by split


def numbered(groups: Iterable[ArrayGroup]) -> Tiling:
    """With each array's `first` position."""
    found, first = [], 0
    for group in groups:
        arrays = []
        for array in group.arrays:
            arrays.append(replace(array, first=first))
            first += math.prod(array.counts)
        found.append(replace(group, arrays=(*arrays,)))
    return (*found,)


class TileFinder:
    def __init__(self, tiling: Tiling) -> None:
        self.arrays = [array for group in tiling for array in group.arrays]
        self._firsts = [array.first for array in self.arrays]

    def __call__(self, position: int) -> tuple[TiledArray, Shape]:
        array = self.arrays[bisect_right(self._firsts, position) - 1]
        return array, array.coordinates(position)


def tile_name(group: ArrayGroup, array: TiledArray, coordinates: Shape) -> str:
    corner = ",".join(str(own.start) for own in array.region(coordinates))
    return f"{group.name}:{array.name}[{corner}]"


def tiling_to_json(tiling: Tiling) -> list[Any]:
    return json.loads(json.dumps([*map(asdict, tiling)]))


def tiling_from_json(groups: Iterable[dict[str, Any]]) -> Tiling:
    def array(value: dict[str, Any]) -> TiledArray:
        frozen = {key: tuple(own) if isinstance(own, list) else own for key, own in value.items()}
        source = value["source"] and ArrayPlace(**value["source"])
        return replace(TiledArray(**frozen), source=source)  # type: ignore[arg-type]

    return tuple(ArrayGroup(g["name"], g["split"], (*map(array, g["arrays"]),)) for g in groups)


def missing_values(attributes: dict[str, Any]) -> list[Any]:
    stated = (attributes[name] for name in ("_FillValue", "missing_value") if name in attributes)
    return [own for values in stated for own in np.ravel(values).tolist() if own == own]


def unpack_into(target: NDArray[Any], values: NDArray[Any], array: TiledArray) -> None:
    """The physical values, with NaN for missing ones, as xarray gives them."""
    attributes = json.loads(array.attributes) if array.unpacks else {}
    missing = [values == own for own in missing_values(attributes)]
    if attributes.get("_Unsigned") == "true" and values.dtype.kind == "i":
        values = values.view(values.dtype.str.replace("i", "u"))
    if {"scale_factor", "add_offset"} & {*attributes}:
        scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        values = values * np.float64(scale) + np.float64(offset)
    target[...] = values
    for where in missing:
        target[where] = np.nan
