"""Moves boxes through the steps of a view, as torchvision does."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.workloads.assembly import Assembly
from feedrate.workloads.spec import BOXES_ROLE, Input
from feedrate.workloads.transforms.outputs import output_name
from feedrate.workloads.transforms.steps import (
    AffineStep,
    CropStep,
    DropBoxes,
    FlipStep,
    PadStep,
    ResizeStep,
    Step,
)
from feedrate.workloads.transforms.targets import (
    ORIGINAL_SIZE,
    PICTURE_BOX,
    Corners,
    corners_of,
    have_area,
)


def _warped(corners: Corners, step: AffineStep) -> Corners:
    """The upright box around each."""
    inverse = np.linalg.inv(np.reshape([*step.matrix, 0, 0, 1], (3, 3)))
    points = corners[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ inverse[:2, :2].T + inverse[:2, 2]
    return np.hstack([points.min(axis=1), points.max(axis=1)])


class _Axis:
    """Steps along one axis, joined: a place goes to `scale * place + shift`, within two limits.

    NumPy would take longer for each step, with the GIL, than this takes for all.
    """

    __slots__ = ("high", "low", "scale", "shift", "side")

    def __init__(self, side: int) -> None:
        self.side, self.scale, self.shift, self.low, self.high = side, 1.0, 0.0, -math.inf, math.inf

    def _times(self, factor: float, plus: float) -> None:
        self.scale, self.shift = self.scale * factor, self.shift * factor + plus
        self.low, self.high = sorted((self.low * factor + plus, self.high * factor + plus))

    def resize(self, side: int) -> None:
        self._times(side / self.side, 0)
        self.side = side

    def flip(self) -> None:
        self._times(-1, self.side)

    def move(self, by: int, side: int) -> None:
        self.side, self.shift = side, self.shift + by
        self.low, self.high = min(max(self.low + by, 0), side), min(max(self.high + by, 0), side)


def _applied(corners: Corners, x: _Axis, y: _Axis) -> Corners:
    if x.scale < 0 or y.scale < 0:
        left, top = 2 * (x.scale < 0), 1 + 2 * (y.scale < 0)
        corners = corners.take((left, top, 2 - left, 4 - top), 1)
    rows = (x.scale, y.scale, x.shift, y.shift, x.low, y.low, x.high, y.high)
    scale, shift, low, high = np.array(rows).reshape(4, 2)
    return np.minimum(np.maximum(corners.reshape(-1, 2) * scale + shift, low), high).reshape(-1, 4)


def moved_corners(
    corners: Corners, steps: Sequence[Step], width: int, height: int
) -> tuple[Corners, NDArray[np.bool_]]:
    """And which boxes no step has dropped. Each is cut off at the edge."""
    kept, x, y, pending = [True] * len(corners), _Axis(width), _Axis(height), False
    for step in steps:
        if isinstance(step, ResizeStep):
            x.resize(step.width)
            y.resize(step.height)
        elif isinstance(step, FlipStep):
            (y if step.vertical else x).flip()
        elif isinstance(step, CropStep):
            x.move(-step.x, step.width)
            y.move(-step.y, step.height)
        elif isinstance(step, PadStep):
            x.move(step.left, step.left + x.side + step.right)
            y.move(step.top, step.top + y.side + step.bottom)
        elif isinstance(step, AffineStep):
            corners, x, y = _warped(_applied(corners, x, y), step), _Axis(0), _Axis(0)
            x.move(0, step.width)
            y.move(0, step.height)
        elif isinstance(step, DropBoxes):
            corners, x, y, pending = _applied(corners, x, y), _Axis(x.side), _Axis(y.side), False
            side, area = step
            for place, (left, top, right, bottom) in enumerate(corners.tolist()):
                across, down = right - left, bottom - top
                kept[place] &= across >= side and down >= side and across * down >= area
            continue
        pending = True
    return _applied(corners, x, y) if pending else corners, np.array(kept, np.bool_)


def store_boxes(
    objects: dict[Input, Any],
    steps: Sequence[Step],
    size: Sequence[int],
    workload: str,
    view: int | None,
    position: int,
    out: Assembly,
) -> None:
    """One view of a sample's boxes, and of all that it has for each. Those with no area go."""
    boxes = next(field for field in objects if field.role == BOXES_ROLE)
    stored = corners_of(objects[boxes])
    if workload == "eval":
        whole = moved_corners(np.array([[0.0, 0, *size]]), steps, *size)[0][0]
        out.rows(output_name(PICTURE_BOX, view), (4,), np.float32)[position] = whole
        out.rows(output_name(ORIGINAL_SIZE, view), (2,), np.int64)[position] = size[::-1]
    moved, kept = moved_corners(stored, steps, *size)
    kept &= have_area(corners := moved.astype(np.float32))
    for field, values in objects.items():
        own = corners if field is boxes else values
        out.put(output_name(field.name, view), position, own[kept])
