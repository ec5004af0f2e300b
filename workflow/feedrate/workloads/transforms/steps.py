"""Steps: what is done to one picture once all is chosen. They have no randomness left."""

from collections.abc import Sequence
from typing import NamedTuple

# The libraries pick different nearest pixels: Pillow's, and torch's "nearest" and "nearest-exact".
FILTERS = NEAREST, BILINEAR, BICUBIC, NEAREST_FLOOR, NEAREST_EXACT = range(5)
PAD_MODES = ("constant", "edge", "reflect", "symmetric")
# Pillow cuts a turned picture off sharply. torchvision blends a tensor's edge with black, and then
# once more with the fill if there is one.
EDGES = SHARP, BLENDED, BLENDED_WITH_FILL = range(3)
IGNORED_CLASS = 255  # where a mask is padded
LARGEST_BLUR = 255
MOST_PIXELS = 1 << 28

Matrix = tuple[float, float, float, float, float, float]


class Fill(NamedTuple):
    red: int = 0
    green: int = 0
    blue: int = 0
    mask: int = IGNORED_CLASS


class CropStep(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class ResizeStep(NamedTuple):
    width: int
    height: int
    filter: int
    mask_filter: int


class FlipStep(NamedTuple):
    vertical: bool


class PadStep(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int
    mode: int
    fill: Fill


class AffineStep(NamedTuple):
    width: int
    height: int
    filter: int
    edges: int
    matrix: Matrix  # from a place in the result to its place in the picture, as Pillow's
    fill: Fill


class Brightness(NamedTuple):
    factor: float


class Contrast(NamedTuple):
    factor: float


class Saturation(NamedTuple):
    factor: float  # 0 gives grey


class Hue(NamedTuple):
    turn: float  # a share of the circle
    in_bytes: bool  # as Pillow holds hue and saturation


class Sharpness(NamedTuple):
    factor: float


class Blur(NamedTuple):
    width: int
    height: int
    sigma: float


class Solarise(NamedTuple):
    threshold: float  # 0 inverts


class SolariseAdd(NamedTuple):
    amount: int  # for the values under 128


class Posterise(NamedTuple):
    bits: int


class Autocontrast(NamedTuple):
    pass


class Equalise(NamedTuple):
    pass


class Erase(NamedTuple):
    """It comes last, and fills its box with normal noise in the values of the batch."""

    x: int
    y: int
    width: int
    height: int
    mean: tuple[float, ...]  # for each of three channels
    spread: tuple[float, ...]
    seed: int


class DropBoxes(NamedTuple):
    least_side: float
    least_area: float


Step = tuple[object, ...]
# For the commonest steps. A NamedTuple's own constructor takes twice as long, with the GIL.
new_step = tuple.__new__


class Canvas:
    """The steps that are chosen for one view of a sample, and its size after them."""

    __slots__ = ("height", "steps", "width")

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.steps: list[Step] = []

    @classmethod
    def after(cls, steps: Sequence[Step], width: int, height: int) -> "Canvas":
        """For steps that were chosen before."""
        canvas = cls(width, height)
        for step in steps:
            if isinstance(step, PadStep):
                canvas.pad(*step)
            elif isinstance(step, CropStep | ResizeStep | AffineStep):
                canvas.add(step, step.width, step.height)
            else:
                canvas.steps.append(step)
        return canvas

    def add(self, step: Step, width: int, height: int) -> None:
        """A step that changes the size."""
        if width < 1 or height < 1 or width * height > MOST_PIXELS:
            raise ValueError(
                f"it would make {self.width} × {self.height} pixels {width} × {height}"
            )
        self.steps.append(step)
        self.width, self.height = width, height

    def crop(self, x: int, y: int, width: int, height: int) -> None:
        if width != self.width or height != self.height:
            self.add(new_step(CropStep, (x, y, width, height)), width, height)

    def resize(self, width: int, height: int, filter: int, mask_filter: int) -> None:
        if width != self.width or height != self.height:
            self.add(new_step(ResizeStep, (width, height, filter, mask_filter)), width, height)

    def pad(self, left: int, top: int, right: int, bottom: int, mode: int, fill: Fill) -> None:
        if left or top or right or bottom:
            step = PadStep(left, top, right, bottom, mode, fill)
            self.add(step, left + self.width + right, top + self.height + bottom)
