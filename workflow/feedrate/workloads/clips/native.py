"""PNG and JPEG frames, decoded, jittered and flipped into their batch by native/frames.c.

One call takes a modality of a clip, without the GIL. Pillow decodes whatever the kernel declines,
and judges what is damaged.
"""

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from feedrate import native
from feedrate.durable import Buffer
from feedrate.records.roles import COLOUR, DEPTH, FLOW
from feedrate.stages import COLLATING, DECODING, FLIPPING, JITTERING, Stage
from feedrate.workloads.clips.choices import ClipChoice
from feedrate.workloads.clips.pillow import Allocate, PillowClips
from feedrate.workloads.jitter import UNCHANGED, Jitter
from feedrate.workloads.modalities import mask_name
from feedrate.workloads.pictures.kernel import libjpeg
from feedrate.workloads.spec import Input

_AS_STORED, _COLOURS, _DEPTH, _FLOW = range(4)
_PNG = 1
_FUNCTIONS = ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")
_FRAME, _MATRIX = struct.Struct("Pq12i"), struct.Struct("12i")


@cache
def libdeflate() -> bytes:
    """The addresses of its functions."""
    from deflate import _deflate

    library = ctypes.CDLL(_deflate.__file__)
    found = [ctypes.cast(library[f"libdeflate_{name}"], ctypes.c_void_p) for name in _FUNCTIONS]
    return b"".join(map(bytes, found))


def _output(role: str, channels: int, value_bytes: int) -> tuple[int, int, DTypeLike] | None:
    """The meaning of such a file, and the channels and type that it gives."""
    if role == COLOUR:
        return (_COLOURS, 3, np.uint8) if channels >= 3 and value_bytes == 1 else None
    if role == FLOW:
        return (_FLOW, 2, np.float32) if (channels, value_bytes) == (3, 2) else None
    if role == DEPTH and channels == 4:
        return _DEPTH, 1, np.float32
    return _AS_STORED, channels, np.uint16 if value_bytes == 2 else np.uint8


def _copying_stage(jittered: bool, flips: tuple[bool, bool]) -> Stage:
    return JITTERING if jittered else FLIPPING if any(flips) else COLLATING


def decode_with_kernel(
    field: Input, frames: Sequence[Buffer], choice: ClipChoice, allocate: Allocate
) -> bool:
    """False if it declines."""
    kernel, form = native.load("frames"), np.zeros(4, np.int64)
    files = [np.frombuffer(data, np.uint8) for data in frames]
    steps = {jitter: jitter.in_steps for jitter in {*choice.jitters}}
    table = b"".join(
        _FRAME.pack(file.ctypes.data, len(file), *steps[jitter])
        for file, jitter in zip(files, choice.jitters, strict=True)
    )
    if not (kind := kernel.first_form(table, form)):
        return False
    height, width, *values = form.tolist()
    if (kind != _PNG and field.role != COLOUR) or not (output := _output(field.role, *values)):
        return False
    meaning, channels, dtype = output
    libraries = (None, libdeflate()) if kind == _PNG else (libjpeg(), None)
    out, mask = allocate(field.name, (height, width, channels), dtype), None
    if meaning == _FLOW:
        mask = allocate(mask_name(field), (height, width, 1), np.uint8)
    timed = Stage.timer is not None
    with DECODING:
        copying_ns = kernel.put_clip(
            *libraries, table, len(files), form, meaning, *choice.flips, timed, out, mask
        )
        jittered = field.role == COLOUR and choice.jitters[0] != UNCHANGED
        _copying_stage(jittered, choice.flips).took(max(copying_ns, 0) / 1e9)
    return copying_ns >= 0


class NativeClips(PillowClips):
    def decode_modality(
        self, field: Input, frames: Sequence[Buffer], choice: ClipChoice, allocate: Allocate
    ) -> None:
        if field.kind != "bytes" or not decode_with_kernel(field, frames, choice, allocate):
            super().decode_modality(field, frames, choice, allocate)

    def copy_colours(
        self, image: Image.Image, jitter: Jitter, flips: tuple[bool, bool], target: NDArray[Any]
    ) -> None:
        pixels, matrix = np.asarray(image), _MATRIX.pack(*jitter.in_steps)
        with _copying_stage(jitter != UNCHANGED, flips):
            native.load("frames").put_pixels(pixels, *pixels.shape[:2], *flips, matrix, target)
