"""Moves an image's boxes with its crop and flip."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedrate.workloads.assembly import Assembly
from feedrate.workloads.crops import SIZE, Crop
from feedrate.workloads.subjects import BOXES


def move(objects: Mapping[str, Any], crop: Crop, position: int, out: Assembly) -> None:
    """From x, y, width and height in the image to the corners' x and y in the picture.

    A box is cut off at the crop's edge. An object with no area left is dropped from every field.
    """
    corners = np.array(objects[BOXES], np.float64).reshape(-1, 2, 2)
    corners[:, 1] += corners[:, 0]
    corners -= (crop.x, crop.y)
    corners *= (SIZE / crop.width, SIZE / crop.height)
    if crop.flip:
        corners[:, :, 0] = SIZE - corners[:, ::-1, 0]
    boxes = corners.clip(0, SIZE).astype(np.float32).reshape(-1, 4)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for name, values in objects.items():
        out.put(name, position, (boxes if name == BOXES else values)[kept])
