"""A transform's crops, resizes, flips and padding in DALI, on a picture and its mask."""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali import math as dali_math

from feedrate.adapters.dali.augmentations import drawn_from
from feedrate.workloads.transforms.ops import (
    CropAndResize,
    CropAnywhere,
    CropMiddle,
    Padding,
    PictureOp,
    ResizeBySide,
    ResizeTo,
    ResizeToFit,
    Resizing,
    Sometimes,
)
from feedrate.workloads.transforms.steps import (
    BICUBIC,
    BILINEAR,
    CropStep,
    Fill,
    FlipStep,
    ResizeStep,
    Step,
)


def _whole(values: Any) -> Any:
    """Cut off, where DALI's cast would round. They are not negative."""
    return fn.cast(dali_math.floor(values + 1e-4), dtype=types.INT32)


def _pair(height: int, width: int) -> Any:
    return types.Constant(np.array([height, width], np.int32))


class Placed:
    """One view's nodes. Sizes and corners are pairs of y and x."""

    def __init__(self, pixels: Any, mask: Any, size: Any) -> None:
        self.pixels, self.mask, self.size = pixels, mask, size
        # For the boxes, which Python moves: a node, and the step that its values stand for.
        self.moves: list[tuple[Any, Callable[[Any], Step | None]]] = []

    def note_crop(self, corner: Any, size: Any) -> None:
        self.size = size
        self.moves.append((fn.cat(corner, size), lambda n: CropStep(n[1], n[0], n[3], n[2])))

    def note_step(self, step: Step) -> None:
        self.moves.append((self.size, lambda _: step))

    def crop(self, corner: Any, size: Any, fill: Fill) -> None:
        """What lies outside the picture is filled."""
        how = {"start": corner, "shape": size, "axes": [0, 1], "out_of_bounds_policy": "pad"}
        self.pixels = fn.slice(self.pixels, fill_values=[*fill[:3]], **how)
        if self.mask is not None:
            self.mask = fn.slice(self.mask, fill_values=[fill.mask], **how)
        self.note_crop(corner, size)

    def resize(self, size: Any, resizing: Resizing) -> None:
        filters = {BILINEAR: types.INTERP_LINEAR, BICUBIC: types.INTERP_CUBIC}
        filter, floats = (
            filters.get(resizing.filters[0], types.INTERP_NN),
            fn.cast(size, dtype=types.FLOAT),
        )
        self.pixels = fn.resize(self.pixels, size=floats, interp_type=filter)
        if self.mask is not None:
            self.mask = fn.resize(
                self.mask, size=floats, interp_type=types.INTERP_NN, antialias=False
            )
        self.size = size
        self.moves.append((size, lambda n: ResizeStep(n[1], n[0], 0, 0)))


def random_crop_of(size: Any, op: CropAndResize) -> list[Any]:
    """Its corner and its size."""
    box = fn.random_crop_generator(size, random_area=[*op.area], random_aspect_ratio=[*op.aspect])
    return [fn.cast(own, dtype=types.INT32) for own in box]


def resize_to(view: Placed, op: ResizeTo | CropAndResize) -> None:
    view.resize(_pair(op.height, op.width), op.resizing)


def _crop_and_resize(view: Placed, op: CropAndResize) -> None:
    corner, size = random_crop_of(view.size, op)
    view.crop(corner, size, Fill())
    resize_to(view, op)


def _resize_by_side(view: Placed, op: ResizeBySide) -> None:
    size = fn.cast(view.size, dtype=types.FLOAT)
    if op.short:
        short = fn.random.uniform(values=[*map(float, range(*op.short))])
        size = dali_math.floor(size * short / fn.reductions.min(size) + 1e-4)
    if op.longest:
        factor = op.longest / fn.reductions.max(size)
        size = size * (dali_math.min(factor, 1.0) if op.short else factor)
    view.resize(_whole(size), op.resizing)


def _resize_to_fit(view: Placed, op: ResizeToFit) -> None:
    factor = fn.reductions.min(_pair(op.height, op.width) / view.size) * drawn_from(op.scale)
    view.resize(_whole(view.size * factor), op.resizing)


def _crop_middle(view: Placed, op: CropMiddle) -> None:
    size = _pair(op.height, op.width)
    spare = view.size - size
    half = dali_math.abs(spare) // 2
    # torchvision rounds a half to the even number where it crops, and towards 0 where it pads.
    corner = (spare > 0) * (half + (spare & half & 1)) - (spare < 0) * half
    view.crop(fn.cast(corner, dtype=types.INT32), size, Fill())


def _crop_anywhere(view: Placed, op: CropAnywhere) -> None:
    (left, top, right, bottom), size = op.padding.sides, _pair(op.height, op.width)
    spare = view.size + _pair(top + bottom, left + right) - size
    offset = _whole(fn.random.uniform(range=[0, 0.9999], shape=[2]) * (dali_math.abs(spare) + 1))
    view.crop(offset + dali_math.min(spare, 0) - _pair(top, left), size, op.padding.fill)


def _padded(view: Placed, op: Padding) -> None:
    left, top, right, bottom = op.sides
    view.crop(_pair(-top, -left), view.size + _pair(top + bottom, left + right), op.fill)


def is_flip(op: Any) -> bool:
    only = op.ops[0] if isinstance(op, Sometimes) and len(op.ops) == 1 else None
    return isinstance(getattr(only, "step", None), FlipStep)


def _flipped_at_random(view: Placed, op: Any) -> None:
    step, heads = op.ops[0].step, fn.random.coin_flip(probability=op.chance)
    how = {"horizontal": 0, "vertical": heads} if step.vertical else {"horizontal": heads}
    view.pixels = fn.flip(view.pixels, **how)
    if view.mask is not None:
        view.mask = fn.flip(view.mask, **how)
    view.moves.append((heads, lambda flipped: step if flipped else None))


DALI_PLACING_OPS: dict[type[PictureOp], Callable[[Placed, Any], None]] = {
    CropAndResize: _crop_and_resize,
    ResizeTo: resize_to,
    ResizeBySide: _resize_by_side,
    ResizeToFit: _resize_to_fit,
    CropMiddle: _crop_middle,
    CropAnywhere: _crop_anywhere,
    Padding: _padded,
    Sometimes: _flipped_at_random,
}


def is_placing(op: PictureOp) -> bool:
    return is_flip(op) if isinstance(op, Sometimes) else type(op) in DALI_PLACING_OPS
