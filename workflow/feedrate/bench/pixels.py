"""The picture that a loader should have made: decoded in full and resized by Pillow."""

import math

import numpy as np
from PIL import Image

from feedrate.workloads.crops import AREA_FILTER, BILINEAR, SIZE, Crop
from feedrate.workloads.image import Pixels

LEAST_DB = 30.0


def reference(whole: Pixels, crop: Crop, resizing: str = BILINEAR) -> Pixels:
    window = whole[crop.y : crop.y + crop.height, crop.x : crop.x + crop.width]
    if resizing == AREA_FILTER:
        import cv2

        pixels = cv2.resize(np.ascontiguousarray(window), (SIZE, SIZE), None, 0, 0, cv2.INTER_AREA)
    else:
        pixels = np.asarray(Image.fromarray(window).resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return pixels[:, ::-1] if crop.flip else pixels


def likeness(one: Pixels, other: Pixels) -> float:
    """Peak signal-to-noise ratio in dB; 100 for equal pictures."""
    error = float(np.mean(np.square(one.astype(np.float32) - other)))
    return min(100.0, 10 * math.log10(255**2 / error)) if error else 100.0
