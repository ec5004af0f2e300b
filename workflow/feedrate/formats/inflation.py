"""Reads and inflates chunks many at a time, in memory that is used again.

Fresh pages cost more than inflating into them, and threads run side by side only during long calls.
"""

import os
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import FeedrateError, quoted
from feedrate.records.spans import read_at
from feedrate.storage import Location, S3Path

Bytes = NDArray[np.uint8]
Piece = tuple[Location | str, int, int]  # a file, an offset and a size
Frame = tuple[int, int, int]  # where compressed bytes start and stop, and what they inflate to

AT_A_TIME = 1 << 22  # inflated bytes, unless one chunk has more
_MOST_KEPT = 1 << 25
_SKIPPED = 0x184D2A50  # starts a frame that zstd passes over
_own = threading.local()


def room(purpose: str, size: int) -> Bytes:
    """The thread's own, until it asks again for that purpose."""
    if size > _MOST_KEPT:
        return np.empty(size, np.uint8)
    if len(kept := vars(_own).get(purpose, ())) <= size:
        kept = vars(_own)[purpose] = np.empty(size + size // 4, np.uint8)
    return kept[:size]


def _read_into(path: Location | str, offset: int, target: memoryview) -> int:
    if isinstance(path, S3Path):
        return path.read_into(offset, target).length
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return read_at(descriptor, offset, target)
    finally:
        os.close(descriptor)


def read(pieces: Sequence[Piece]) -> memoryview:
    """Back to back. The thread's next read overwrites them."""
    data, at = room("stored", sum(size for *_, size in pieces)).data, 0
    for path, offset, size in pieces:
        if _read_into(path, offset, data[at : at + size]) < size:
            raise FeedrateError(f"{quoted(path)} is cut short")
        at += size
    return data


def one_at_a_time(
    inflate: Callable[[memoryview, int], bytes],
    data: memoryview,
    frames: Sequence[Frame],
    target: Bytes,
) -> None:
    at = 0
    for start, stop, size in frames:
        if len(chunk := inflate(data[start:stop], size)) != size:
            raise ValueError(f"a chunk has {len(chunk):,} bytes instead of {size:,}")
        target.data[at : at + size], at = chunk, at + size


def _stated_size(frame: memoryview) -> int | None:
    """What the header of a zstd frame says that it inflates to."""
    if len(frame) < 5:
        return None
    flags = frame[4]
    single = flags >> 5 & 1
    at, width = 6 - single + (0, 1, 2, 4)[flags & 3], (single, 2, 4, 8)[flags >> 6]
    return int.from_bytes(frame[at : at + width], "little") + 256 * (width == 2) if width else None


def zstd(data: memoryview, frames: Sequence[Frame], target: Bytes) -> None:
    """Overwrites the gaps between the frames, each of which is empty or has 8 bytes or more.

    Raises ValueError or RuntimeError, unless each inflates to its size.
    """
    from numcodecs.zstd import decompress

    # numcodecs would not say if it had filled only a part of `target`.
    if frames and all(_stated_size(data[start:stop]) == size for start, stop, size in frames):
        for (_, gap, _), (start, _, _) in pairwise(frames):
            if gap < start:
                struct.pack_into("<II", data, gap, _SKIPPED, start - gap - 8)
        with suppress(ValueError, RuntimeError):  # an older numcodecs takes only one frame
            decompress(data[frames[0][0] : frames[-1][1]], target)
            return
    one_at_a_time(lambda frame, _: decompress(frame), data, frames, target)
