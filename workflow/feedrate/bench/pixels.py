"""The picture that a loader should have made: decoded in full and resized by Pillow."""

import math

import numpy as np
from PIL import Image

from feedrate.durable import Buffer
from feedrate.workloads.crops import SIZE, Crop
from feedrate.workloads.image import Pixels
from feedrate.workloads.opening import open_image, to_rgb

LEAST_DB = 30.0


def upright(data: Buffer) -> tuple[Pixels, bool]:
    """The whole picture, and whether its colours are plain RGB or grey, on which decoders agree."""
    image, turn = open_image(data)
    return turn.apply(np.asarray(to_rgb(image))), image.mode in ("RGB", "L")


def reference(whole: Pixels, crop: Crop) -> Pixels:
    window = whole[crop.y : crop.y + crop.height, crop.x : crop.x + crop.width]
    pixels = np.asarray(Image.fromarray(window).resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return pixels[:, ::-1] if crop.flip else pixels


def likeness(one: Pixels, other: Pixels) -> float:
    """Peak signal-to-noise ratio in dB; 100 for equal pictures."""
    error = float(np.mean(np.square(one.astype(np.float32) - other)))
    return min(100.0, 10 * math.log10(255**2 / error)) if error else 100.0
