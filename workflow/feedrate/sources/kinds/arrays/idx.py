"""MNIST's IDX: two zeros, the type, the number of axes, their sizes, then big-endian values."""

import struct
from pathlib import Path

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.arrays.array import Array, not_a
from feedrate.sources.kinds.arrays.packed import packed, stream_of

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 32


def is_idx(start: bytes) -> bool:
    return (
        len(start) > 3
        and start[:2] == b"\0\0"
        and start[2] in _TYPES
        and 0 < start[3] <= _MOST_AXES
    )


def read_idx(path: Path) -> list[Array]:
    stream = stream_of(path)
    with stream.open() as file:
        if not is_idx(start := file.read(4)):
            raise not_a(path, "an IDX file")
        if len(sizes := file.read(4 * start[3])) < 4 * start[3]:
            raise FeedrateError(f"{quoted(path)} is cut short inside its IDX header.")
    shape = struct.unpack(f">{start[3]}I", sizes)
    return [packed("", stream, 4 + len(sizes), shape, np.dtype(_TYPES[start[2]]))]
