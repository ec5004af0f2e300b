"""The part of a picture that a workload keeps. Its first op crops, and later ones may flip."""

from collections.abc import Sequence
from typing import Any

from feedrate.errors import Unsupported
from feedrate.media.orientation import Crop
from feedrate.workloads.ops import Flip, Op, ResizedCrop


def output_size(ops: Sequence[Op]) -> int:
    if not ops or not isinstance(ops[0], ResizedCrop):
        raise Unsupported("the first op on a picture must be a resized crop")
    if any(isinstance(op, ResizedCrop) or op == Flip(vertical=True) for op in ops[1:]):
        raise Unsupported("a picture is cropped once, and flipped only from left to right")
    return ops[0].size


def crop_of(ops: Sequence[Op], choices: Sequence[Any]) -> Crop:
    flip = False
    for op, choice in zip(ops, choices, strict=True):
        if type(op) is Flip:
            flip ^= choice[0]
    x, y, width, height = choices[0]
    return Crop(x, y, width, height, flip)
