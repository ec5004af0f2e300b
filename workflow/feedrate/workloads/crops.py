"""Which part of an image `train` and `eval` keep. Crops are in the upright image's pixels."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

SIZE = 224
AREA = (0.08, 1.0)
ASPECT = (3 / 4, 4 / 3)
CENTRE_SHARE = SIZE / 256  # as resizing the short side to 256 and then cutting out 224
BILINEAR, AREA_FILTER = "bilinear", "area"  # the filters that a crop may be resized with
_LOG_ASPECT = (math.log(ASPECT[0]), math.log(ASPECT[1]))


class Crop(NamedTuple):
    x: int
    y: int
    width: int
    height: int
    flip: bool = False


Chooser = Callable[[int, int], Crop]  # from the upright width and height


def random_crop(random: Random, width: int, height: int) -> Crop:
    """The random resized crop of the Inception paper, with a flip half of the time."""
    flip = random.random() < 0.5
    for _ in range(10):
        area = width * height * random.uniform(*AREA)
        aspect = math.exp(random.uniform(*_LOG_ASPECT))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            x, y = int(random.random() * (width - w + 1)), int(random.random() * (height - h + 1))
            return Crop(x, y, w, h, flip)
    w, h = min(width, round(height * ASPECT[1])), min(height, round(width / ASPECT[0]))
    return Crop((width - w) // 2, (height - h) // 2, w, h, flip)


def centre_crop(width: int, height: int) -> Crop:
    side = max(1, int(min(width, height) * CENTRE_SHARE))
    return Crop((width - side) // 2, (height - side) // 2, side, side)
