"""Moves a picture's boxes with its crop and flip."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedrate.media.orientation import Crop
from feedrate.stages import MOVING_BOXES
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.spec import BOXES_ROLE, Input


def move_boxes(
    inputs: Sequence[Input], parts: Any, crop: Crop, size: int, position: int, out: Assembly
) -> None:
    """From x, y, width and height in the image to the corners' x and y in the output.

    A box is cut off at the crop's edge. An object with no area left is dropped from every field.
    """
    with MOVING_BOXES:
        objects = [value_of(field, data) for field, data in zip(inputs, parts, strict=True)]
        place = [field.role for field in inputs].index(BOXES_ROLE)
        corners = np.array(objects[place], np.float64).reshape(-1, 2, 2)
        corners[:, 1] += corners[:, 0]
        corners -= (crop.x, crop.y)
        corners *= (size / crop.width, size / crop.height)
        if crop.flip:
            corners[:, :, 0] = size - corners[:, ::-1, 0]
        objects[place] = boxes = corners.clip(0, size).astype(np.float32).reshape(-1, 4)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        for field, values in zip(inputs, objects, strict=True):
            out.put(field.name, position, values[kept])
