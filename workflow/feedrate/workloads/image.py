"""`train` and `eval` for images: decode, crop, resize with antialiasing, and give 8-bit RGB."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate import jpeg
from feedrate.durable import Buffer
from feedrate.workloads.crops import SIZE, Chooser, Crop
from feedrate.workloads.opening import open_image, to_rgb

Pixels = NDArray[np.uint8]
SHAPE = (SIZE, SIZE, 3)


def _shrink(crop: Crop, scaled: bool) -> int:
    """How many times smaller a JPEG can be decoded while the crop still covers the output."""
    side = min(crop.width, crop.height)
    return next((factor for factor in (8, 4, 2) if scaled and side >= SIZE * factor), 1)


def _window(crop: Crop, shrink: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The whole pixels that hold the crop in a shrunk image, and its exact box inside them.

    Rounding the box instead would move the picture by up to half a pixel, and cost 8 dB.
    """
    left, top = crop.x / shrink, crop.y / shrink
    right, bottom = (crop.x + crop.width) / shrink, (crop.y + crop.height) / shrink
    x, y = int(left), int(top)
    return (x, y, math.ceil(right), math.ceil(bottom)), (left - x, top - y, right - x, bottom - y)


def _resized(image: Image.Image, box: Any) -> Pixels:
    return np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box))


def _put(pixels: Pixels, out: Pixels) -> None:
    if pixels.strides[1] == 3:
        out[...] = pixels
    else:  # NumPy copies a mirrored image four times as fast by channel
        for channel in range(3):
            out[:, :, channel] = pixels[:, :, channel]


def with_pillow(data: Buffer, choose: Chooser, out: Pixels, scaled: bool = True) -> Crop:
    """What a skilled user writes for a DataLoader. `scaled` lets libjpeg shrink as it decodes."""
    image, turn = open_image(data)
    width, height = image.size
    crop = choose(*turn.upright_size(width, height))
    stored, shrink = turn.stored_crop(crop, width, height), 1
    if (wanted := _shrink(stored, scaled)) > 1 and jpeg.read_header(data).scalable:
        image.draft("RGB", (width // wanted, height // wanted))
        shrink = round(width / image.width)
    window: Any
    window, box = _window(stored, shrink)
    _put(turn.apply(_resized(to_rgb(image.crop(window)), box), crop.flip), out)
    return crop
