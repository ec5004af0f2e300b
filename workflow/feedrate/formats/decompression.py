"""Reads and inflates chunks many at a time, in memory that is used again.

Fresh pages cost more than inflating into them, and threads run side by side only during long calls.
"""

import os
import struct
import threading
import zlib
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.records.spans import Bytes, read_at
from feedrate.storage import Location, S3Path

FileRange = tuple[Location | str, int, int]  # a file, an offset and a size
Frame = tuple[int, int, int]  # where compressed bytes start and stop, and what they inflate to

AT_A_TIME = 1 << 22  # inflated bytes, unless one chunk has more
_MOST_KEPT = 1 << 25
_SKIPPED = 0x184D2A50  # starts a frame that zstd passes over
_ANY_HEADER = 47  # zlib's `wbits` that take both gzip's header, as in Zarr, and its own
_per_thread = threading.local()


def scratch_buffer(purpose: str, size: int) -> Bytes:
    """Reused by the thread's next call for that purpose."""
    if size > _MOST_KEPT:
        return np.empty(size, np.uint8)
    if len(kept := vars(_per_thread).get(purpose, ())) <= size:
        kept = vars(_per_thread)[purpose] = np.empty(size + size // 4, np.uint8)
    return kept[:size]


def read_into(path: Location | str, offset: int, target: memoryview) -> None:
    if isinstance(path, S3Path):
        count = path.read_into(offset, target).length
    else:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            count = read_at(descriptor, offset, target)
        finally:
            os.close(descriptor)
    if count < len(target):
        raise FeedrateError(f"{quoted(path)} is cut short")


def read(pieces: Sequence[FileRange]) -> memoryview:
    """Back to back. The thread's next read overwrites them."""
    data, at = scratch_buffer("stored", sum(size for *_, size in pieces)).data, 0
    for path, offset, size in pieces:
        read_into(path, offset, data[at : at + size])
        at += size
    return data


def inflate(codec: str, data: memoryview, frames: Sequence[Frame], target: Bytes) -> None:
    """The frames back to back. Raises ValueError unless each inflates to its size."""
    try:
        if codec == "zstd":
            zstd(data, frames, target)
        else:
            _one_at_a_time(_CODECS[codec], data, frames, target)
    except (zlib.error, RuntimeError) as error:
        raise ValueError(error) from None


def _gzip(data: memoryview, size: int) -> bytes:
    return zlib.decompress(data, _ANY_HEADER, size)


def _lz4(data: memoryview, size: int) -> bytes:
    from numcodecs import lz4  # which wants the size before the block

    return lz4.decompress(size.to_bytes(4, "little") + data)


def _blosc(data: memoryview, size: int) -> bytes:
    from numcodecs import blosc

    # Blosc trusts the sizes in its header, and would read past the end of a cut chunk.
    stated = [int.from_bytes(data[at : at + 4], "little") for at in (4, 12)]
    if stated != [size, len(data)] or len(data) < 16:
        raise ValueError("its Blosc header does not fit it")
    blosc.use_threads = False  # the reader has threads of its own
    return blosc.decompress(data)


_CODECS = {"gzip": _gzip, "lz4": _lz4, "blosc": _blosc}


def _one_at_a_time(
    codec: Callable[[memoryview, int], bytes],
    data: memoryview,
    frames: Sequence[Frame],
    target: Bytes,
) -> None:
    at = 0
    for start, stop, size in frames:
        if len(chunk := codec(data[start:stop], size)) != size:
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
    """Overwrites the gaps between the frames, each of which is empty or has 8 bytes or more."""
    from numcodecs.zstd import decompress

    # numcodecs would not say if it had filled only a part of `target`.
    if frames and all(_stated_size(data[start:stop]) == size for start, stop, size in frames):
        for (_, gap, _), (start, _, _) in pairwise(frames):
            if gap < start:
                struct.pack_into("<II", data, gap, _SKIPPED, start - gap - 8)
        decompress(data[frames[0][0] : frames[-1][1]], target)
    else:
        _one_at_a_time(lambda frame, _: decompress(frame), data, frames, target)
