"""Decodes, crops and resizes pictures with Pillow, as a skilled user of a DataLoader would."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.durable import Buffer
from feedrate.media.decoding import open_image, to_rgb
from feedrate.media.jpeg import read_header
from feedrate.media.orientation import Crop, Turn
from feedrate.stages import COLLATING, CROPPING, DECODING, FLIPPING, RESIZING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.ops import (
    Box,
    CentreCrop,
    Draw,
    Flip,
    Op,
    RandomResizedCrop,
    ResizedCrop,
    choose_all,
    implementations,
)
from feedrate.workloads.pictures.boxes import move_boxes
from feedrate.workloads.pictures.crops import crop_of, output_size
from feedrate.workloads.spec import Workload

Pixels = NDArray[np.uint8]


class _Opened(NamedTuple):
    """A JPEG is not decoded yet."""

    image: Image.Image
    turn: Turn
    data: Buffer
    may_shrink: bool


def _resized_crop(opened: _Opened, op: ResizedCrop, box: Box) -> Pixels:
    """Crops the image as it is stored, and turns only the small result upright."""
    image, (width, height) = opened.image, opened.image.size
    x, y, w, h, _ = opened.turn.stored_crop(Crop(*box), width, height)
    with DECODING:
        shrink = next((n for n in (8, 4, 2) if opened.may_shrink and min(w, h) >= op.size * n), 1)
        scalable = shrink > 1 and read_header(opened.data).scalable
        if not (scalable and image.draft("RGB", (width // shrink, height // shrink))):
            shrink = 1
        image.load()
    # Rounding this box would move the picture by up to half a pixel, and cost 8 dB.
    left, top, right, bottom = x / shrink, y / shrink, (x + w) / shrink, (y + h) / shrink
    x, y = int(left), int(top)
    with CROPPING:
        image = to_rgb(image.crop((x, y, math.ceil(right), math.ceil(bottom))))
    with RESIZING:
        exact = (left - x, top - y, right - x, bottom - y)
        resized = np.asarray(image.resize((op.size, op.size), Image.Resampling.BILINEAR, exact))
    return opened.turn.apply(resized)


def _flipped(pixels: Pixels, op: Flip, flips: tuple[bool, bool]) -> Pixels:
    return pixels[:, ::-1] if flips[0] else pixels


# Each takes what the op before it gave, the op, and the op's choice.
PILLOW_OPS: dict[type[Op], Callable[[Any, Any, Any], Pixels]] = {
    RandomResizedCrop: _resized_crop,
    CentreCrop: _resized_crop,
    Flip: _flipped,
}


class PillowPictures(Decoder):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.size, (self.image, *self.objects) = output_size(workload.ops), workload.decoded
        self.shape, self.channels_last = (self.size, self.size, 3), (self.image.name,)
        self._steps = implementations(PILLOW_OPS, workload.ops, "Pillow")

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> Crop | None:
        name, ops = self.image.name, self.workload.ops
        if parts[0] is None:
            return out.put(name, position, None)
        with DECODING:
            image, turn = open_image(parts[0])
        choices = choose_all(ops, draw, turn.upright_size(*image.size))
        value: Any = _Opened(image, turn, parts[0], self.workload.scaled_decoding)
        for step, op, choice in zip(self._steps, ops, choices, strict=True):
            value = step(value, op, choice)
        if self.image.optional:
            _copy_pixels(value, out.put(name, position, np.empty(self.shape, np.uint8)))
        else:
            _copy_pixels(value, out.rows(name, self.shape, np.uint8)[position])
        crop = crop_of(ops, choices)
        if self.objects:
            move_boxes(self.objects, parts[1:], crop, self.size, position, out)
        return crop


def _copy_pixels(pixels: Pixels, target: Pixels) -> None:
    if pixels.strides[1] == 3:
        with COLLATING:
            target[...] = pixels
    else:  # NumPy copies a mirrored image four times as fast by channel
        with FLIPPING:
            for channel in range(3):
                target[:, :, channel] = pixels[:, :, channel]
