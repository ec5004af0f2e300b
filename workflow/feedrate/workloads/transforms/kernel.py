"""Calls native/transform.c, which takes many samples from their files to the batch at once."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate import native
from feedrate.stages import DECODING, TRANSFORMING
from feedrate.workloads.clips.native import libdeflate
from feedrate.workloads.pictures.kernel import libjpeg
from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.steps import AffineStep, Canvas, Erase, PadStep, Step

KINDS: dict[Any, int] = {
    kind: number
    for number, kind in enumerate(
        (
            *(steps.CropStep, steps.ResizeStep, steps.FlipStep, PadStep, AffineStep),
            *(steps.Brightness, steps.Contrast, steps.Saturation, steps.Hue, steps.Sharpness),
            *(steps.Blur, steps.Solarise, steps.SolariseAdd, steps.Posterise),
            *(steps.Autocontrast, steps.Equalise, Erase),
        ),
        start=1,
    )
}
_NESTED = (PadStep, AffineStep, Erase)
# This runs with the GIL for every step, so what can be is ready: its kind and its length.
_STARTS = {
    kind: (float(number), float(len(kind._fields)))
    for kind, number in KINDS.items()
    if kind not in _NESTED
}
_END = (0.0, 0.0)
INPUT, OUTPUT = struct.Struct("Pqq"), struct.Struct("P4qP")
_SLACK = 64


class Source(NamedTuple):
    """It keeps the memory alive."""

    packed: bytes
    memory: Any

    @classmethod
    def of_pixels(cls, pixels: NDArray[Any]) -> "Source":
        memory = np.empty(pixels.nbytes + _SLACK, np.uint8)
        memory[: pixels.nbytes].view(pixels.dtype).reshape(pixels.shape)[...] = pixels
        return cls(INPUT.pack(_address(memory), pixels.nbytes, True), memory)


def _address(values: NDArray[Any]) -> int:
    return values.__array_interface__["data"][0]


def file_sources(memory: NDArray[np.uint8], lengths: Sequence[int]) -> list[Source]:
    """Of files that lie back to back."""
    sources, address = [], _address(memory)
    for length in lengths:
        sources.append(Source(INPUT.pack(address, length, False), memory))
        address += max(length, 0)
    return sources


@cache
def _normals() -> NDArray[np.float32]:
    import torch

    return torch.special.ndtri((torch.arange(2**16).double() + 0.5) / 2**16).float().numpy()


def _flattened(step: Step) -> list[Any]:
    return [n for own in step for n in (own if isinstance(own, tuple) else [own])]


def _program(samples: Sequence[Sequence[Canvas]]) -> NDArray[np.float64]:
    numbers: list[Any] = []
    for views in samples:
        for canvas in views:
            for step in canvas.steps:
                if start := _STARTS.get(type(step)):
                    numbers += start
                    numbers += step
                elif type(step) in _NESTED:
                    numbers += (KINDS[type(step)], len(flat := _flattened(step)), *flat)
            numbers += _END
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))


def make_views(
    sources: Sequence[Source],
    sizes: Sequence[Sequence[int]],
    samples: Sequence[Sequence[Canvas]],
    rows: Sequence[NDArray[Any]],
    tables: Sequence[NDArray[np.uint8]] | None,
    scaled: bool = False,
) -> list[bool]:
    """Fills each view's `rows`, and says which samples it made. It may decline a file.

    Rows are [N, C, H, W] with each view's table of values, and [N, 1, H, W] for masks, with none.
    """
    outputs, made = b"", np.zeros(len(sources), np.bool_)
    for number, own in enumerate(rows):
        count, channels, height, width = own.shape
        if count != len(sources) or count != len(samples) or not own.flags.c_contiguous:
            raise ValueError("each sample needs its steps and a row")
        values = _address(tables[number]) if tables else 0
        outputs += OUTPUT.pack(_address(own), width, height, channels, own.itemsize, values)
    inputs, program = b"".join(source.packed for source in sources), _program(samples)
    arguments = (inputs, np.array(sizes, np.int32), len(sources), program, outputs, len(rows))
    with TRANSFORMING:
        kernel = native.load("transform")
        decoding_ns = kernel.make_views(
            libjpeg(), libdeflate(), *arguments, scaled, _normals(), made
        )
        DECODING.took(decoding_ns / 1e9)
    return made.tolist()
