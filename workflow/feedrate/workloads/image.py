"""`train` and `eval` for images: decode, crop, resize with antialiasing, and give 8-bit RGB."""

import math
from typing import Any

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray
from PIL import Image

from feedrate import jpeg
from feedrate.durable import Buffer
from feedrate.workloads import orientation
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


def with_turbo(data: Buffer, choose: Chooser, out: Pixels, scaled: bool = True) -> Crop:
    """The same picture, with libjpeg-turbo and torch's SIMD resize, neither holding the GIL."""
    header = jpeg.read_header(data)
    if not header.scalable:
        return with_pillow(data, choose, out, scaled)
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # one that only Pillow takes
        return with_pillow(data, choose, out, scaled)
    if colours in ("CMYK", "YCCK"):
        return with_pillow(data, choose, out, scaled)
    turn = orientation.from_exif(header.exif)
    crop = choose(*turn.upright_size(width, height))
    stored = turn.stored_crop(crop, width, height)
    shrink = _shrink(stored, scaled)
    rows, columns = -(-height // shrink), -(-width // shrink)
    try:
        decoded = simplejpeg.decode_jpeg(data, "RGB", min_height=rows, min_width=columns)
    except ValueError:
        decoded = None
    if decoded is None or decoded.shape[:2] != (rows, columns):
        return with_pillow(data, lambda *_: crop, out, scaled)
    (left, top, right, bottom), box = _window(stored, shrink)
    window = np.ascontiguousarray(decoded[top:bottom, left:right])
    if box == (0, 0, right - left, bottom - top):
        # With NumPy's new axis, whose stride is 0, torch would not see that channels come last.
        planes = torch.from_numpy(window)[None].permute(0, 3, 1, 2)
        planes = torch.nn.functional.interpolate(planes, SIZE, mode="bilinear", antialias=True)
        pixels = planes.numpy()[0].transpose(1, 2, 0)
    else:
        pixels = _resized(Image.fromarray(window), box)
    _put(turn.apply(pixels, crop.flip), out)
    return crop
