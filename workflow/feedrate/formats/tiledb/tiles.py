"""Where a fragment keeps the compressed tiles of a blob attribute, and how to inflate them.

Each query of the library costs milliseconds and several copies, so our reader does without it.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedrate.formats import inflation

METADATA = "__fragment_metadata.tdb"
_VERSIONS = range(16, 23)  # of TileDB's format, whose footer is as `find` takes it to be
_CHUNK = struct.Struct("<III")  # sizes: inflated, stored, and of the filter's notes before the data
_WRAPPER = struct.Struct("<IQQBQBI")  # before a tile of metadata and its filters


def _lz4(data: memoryview, size: int) -> bytes:
    from numcodecs import lz4  # which wants the size before the block

    return lz4.decompress(size.to_bytes(4, "little") + data)


def _gzip(data: memoryview, size: int) -> bytes:
    return zlib.decompress(data, bufsize=size)


def _frames(data: memoryview) -> Iterator[inflation.Frame]:
    at = 0
    while at < len(data):
        (count,), at = struct.unpack_from("<Q", data, at), at + 8
        for _ in range(count):
            size, stored, notes = _CHUNK.unpack_from(data, at)
            at += _CHUNK.size + notes + stored
            if size:
                yield at - stored, at, size


def inflate(compression: str, data: memoryview, target: inflation.Bytes) -> None:
    """Whole tiles that lie back to back. Raises ValueError unless they fill `target` exactly."""
    try:
        frames = [*_frames(data)]
        if (size := sum(size for *_, size in frames)) != len(target):
            raise ValueError(f"tiles have {size:,} bytes instead of {len(target):,}")
        if compression == "zstd":
            inflation.zstd(data, frames, target)
        else:
            inflation.one_at_a_time(_gzip if compression == "gzip" else _lz4, data, frames, target)
    except (struct.error, zlib.error, RuntimeError) as error:
        raise ValueError(error) from None


@dataclass(frozen=True)
class Tiles:
    rows: range
    bounds: NDArray[np.int64]  # where each starts in the attribute's file, and the last one ends


def find(metadata: bytes, attribute: int, attributes: int, tile: int, most: int) -> Tiles | None:
    """For an array with one dimension, whose fragment has `most` rows at most.

    None, if the metadata is not laid out as we know it.
    """
    columns = attributes + 2  # the dimension and a disused one are counted too
    try:
        at = len(metadata) - 8 - int.from_bytes(metadata[-8:], "little")
        version, name = struct.unpack_from("<IQ", metadata, at)
        # The rows, then three lists of the files' sizes, an offset, and two lists of offsets.
        footer = f"<2x2q18x{5 * columns + 1}q"
        first, last, *lists = struct.unpack_from(footer, metadata, at + 12 + name)
        if version not in _VERSIONS or not 0 <= last - first < most:
            return None
        size, at = lists[columns + attribute], lists[4 * columns + 1 + attribute]
        _, stored, *_, filters = _WRAPPER.unpack_from(metadata, at)
        at += _WRAPPER.size + filters
        listed = np.empty(last // tile - first // tile + 2, "<i8")  # their count comes first
        inflate("gzip", memoryview(metadata)[at : at + stored], listed.view(np.uint8))
    except (struct.error, ValueError, OverflowError):
        return None
    return Tiles(range(first, last + 1), np.append(listed[1:], size))
