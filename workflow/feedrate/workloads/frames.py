"""PNG and JPEG frames, decoded, jittered and flipped into their batch by native/frames.c.

One call takes a modality of a clip, without the GIL. `clips.py` makes the same values of whatever
this declines, and judges what is damaged.
"""

import ctypes
import struct
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feedrate import native
from feedrate.durable import Buffer
from feedrate.records.fields import Field
from feedrate.workloads import subjects, turbo
from feedrate.workloads.jitter import Jitter
from feedrate.workloads.modalities import mask_name

# For all frames of an output, given its name and the shape and type of one.
Room = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]

_AS_STORED, _COLOURS, _DEPTH, _FLOW = range(4)
_PNG = 1
_FUNCTIONS = ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")
_FRAME, _MATRIX = struct.Struct("Pq12i"), struct.Struct("12i")


class Choice(NamedTuple):
    flip_x: bool
    flip_y: bool
    jitters: tuple[Jitter, ...]  # one for each frame


@cache
def _libdeflate() -> bytes | None:
    """The addresses of its functions."""
    try:
        from deflate import _deflate

        library = ctypes.CDLL(_deflate.__file__)
        found = [ctypes.cast(library[f"libdeflate_{n}"], ctypes.c_void_p) for n in _FUNCTIONS]
    except (ImportError, AttributeError, OSError):
        message = "feedrate decodes PNG frames more slowly without libdeflate: pip install deflate"
        warnings.warn(message, stacklevel=1)
        return None
    return b"".join(map(bytes, found))


def _libjpeg() -> NDArray[np.uint64] | None:
    return found[1] if (found := turbo.libraries()) else None


def _output(role: str, channels: int, value_bytes: int) -> tuple[int, int, DTypeLike] | None:
    """The meaning of such a file, and the channels and type that it gives."""
    if role == subjects.COLOUR:
        return (_COLOURS, 3, np.uint8) if channels >= 3 and value_bytes == 1 else None
    if role == subjects.FLOW:
        return (_FLOW, 2, np.float32) if (channels, value_bytes) == (3, 2) else None
    if role == subjects.DEPTH and channels == 4:
        return _DEPTH, 1, np.float32
    return _AS_STORED, channels, np.uint16 if value_bytes == 2 else np.uint8


def put(
    field: Field,
    role: str,
    stored: Sequence[Buffer],
    choice: Choice,
    room: Room,
    timed: bool = False,
) -> float | None:
    """None if it declines. With `timed`, the seconds of CPU time that were not decoding."""
    if field.kind != "bytes" or not (kernel := native.load("frames")):
        return None
    files, form = [np.frombuffer(data, np.uint8) for data in stored], np.zeros(4, np.int64)
    steps = {jitter: jitter.in_steps for jitter in {*choice.jitters}}
    table = b"".join(
        _FRAME.pack(file.ctypes.data, len(file), *steps[jitter])
        for file, jitter in zip(files, choice.jitters, strict=True)
    )
    if not (kind := kernel.first_form(table, form)):
        return None
    height, width, *values = form.tolist()
    if (kind != _PNG and role != subjects.COLOUR) or not (output := _output(role, *values)):
        return None
    meaning, channels, dtype = output
    libraries = (None, _libdeflate()) if kind == _PNG else (_libjpeg(), None)
    out, mask = room(field.name, (height, width, channels), dtype), None
    if meaning == _FLOW:
        mask = room(mask_name(field), (height, width, 1), np.uint8)
    how = (form, meaning, choice.flip_x, choice.flip_y, timed)
    spent_ns = kernel.put_clip(*libraries, table, len(files), *how, out, mask)
    return None if spent_ns < 0 else spent_ns / 1e9


def available() -> bool:
    return native.load("frames") is not None


def paint(pixels: NDArray[np.uint8], choice: Choice, out: NDArray[Any], jitter: Jitter) -> None:
    """Jitters and flips RGB that something else has decoded. It must be `available`."""
    kernel: Any = native.load("frames")
    matrix = _MATRIX.pack(*jitter.in_steps)
    kernel.put_pixels(pixels, *pixels.shape[:2], choice.flip_x, choice.flip_y, matrix, out)
