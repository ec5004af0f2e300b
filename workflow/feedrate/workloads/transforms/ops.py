"""The ops that transforms are translated into. Each draws as its library does, and adds steps."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, TypeVar

from feedrate.caching import cached_value
from feedrate.workloads.ops import Draw, random_box
from feedrate.workloads.transforms.steps import (
    BILINEAR,
    NEAREST_FLOOR,
    SHARP,
    AffineStep,
    Blur,
    Brightness,
    Canvas,
    Contrast,
    Erase,
    Fill,
    Hue,
    Matrix,
    Saturation,
    Step,
    new_step,
)

Range = tuple[float, float]
Item = TypeVar("Item")
_NORMAL = NormalDist()


def uniform(draw: Draw, within: Range) -> float:
    return within[0] + (within[1] - within[0]) * draw()


def pick(draw: Draw, items: Sequence[Item]) -> Item:
    return items[int(draw() * len(items))] if len(items) > 1 else items[0]


def normal(draw: Draw) -> float:
    return _NORMAL.inv_cdf(draw() or 0.5)


@dataclass(frozen=True)
class PictureOp:
    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        raise NotImplementedError


def choose_steps(ops: Sequence[PictureOp], width: int, height: int, draw: Draw) -> Canvas:
    canvas = Canvas(width, height)
    for op in ops:
        op.add_steps(canvas, draw)
    return canvas


@dataclass(frozen=True)
class Always(PictureOp):
    step: Step  # that keeps the size

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        canvas.steps.append(self.step)


@dataclass(frozen=True)
class Sometimes(PictureOp):
    chance: float
    ops: tuple[PictureOp, ...]

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        if draw() < self.chance:
            for op in self.ops:
                op.add_steps(canvas, draw)


@dataclass(frozen=True)
class OneOf(PictureOp):
    choices: tuple[tuple[PictureOp, ...], ...]
    totals: tuple[float, ...]  # the running sum of their weights

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        for op in self.choices[bisect(self.totals, draw() * self.totals[-1])]:
            op.add_steps(canvas, draw)


@dataclass(frozen=True)
class Resizing:
    filters: tuple[int, ...] = (BILINEAR,)  # one is drawn
    mask_filter: int = NEAREST_FLOOR

    def to(self, canvas: Canvas, draw: Draw, width: int, height: int) -> None:
        canvas.resize(width, height, pick(draw, self.filters), self.mask_filter)


@dataclass(frozen=True)
class CropAndResize(PictureOp):
    width: int
    height: int
    area: Range
    aspect: Range
    resizing: Resizing

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        canvas.crop(*random_box(draw, canvas.width, canvas.height, self.area, self.aspect))
        self.resizing.to(canvas, draw, self.width, self.height)


@dataclass(frozen=True)
class ResizeTo(PictureOp):
    width: int
    height: int
    resizing: Resizing

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        self.resizing.to(canvas, draw, self.width, self.height)


@dataclass(frozen=True)
class ResizeBySide(PictureOp):
    """It keeps the aspect. With no `short` side, the long one becomes `longest`."""

    short: tuple[int, int] | None  # drawn from the first to before the second
    longest: int | None
    resizing: Resizing

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        short, long = sorted((canvas.width, canvas.height))
        if self.short:
            wanted = pick(draw, range(*self.short))
            short, long = wanted, int(wanted * long / short)
        if self.longest and (long > self.longest or not self.short):
            short, long = int(self.longest * short / long), self.longest
        upright = canvas.width <= canvas.height
        self.resizing.to(canvas, draw, *((short, long) if upright else (long, short)))


@dataclass(frozen=True)
class ResizeToShortest(PictureOp):
    """As `ResizeBySide`, with the rounding of torchvision's detection recipes."""

    sides: tuple[int, ...]
    longest: int | None
    resizing: Resizing

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        short, long = sorted((canvas.width, canvas.height))
        factor = min(pick(draw, self.sides) / short, (self.longest or math.inf) / long)
        self.resizing.to(canvas, draw, int(canvas.width * factor), int(canvas.height * factor))


@dataclass(frozen=True)
class ResizeToFit(PictureOp):
    """To a random multiple of the size that fits in a box."""

    width: int
    height: int
    scale: Range
    resizing: Resizing

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        factor = min(self.width / canvas.width, self.height / canvas.height)
        factor *= uniform(draw, self.scale)
        self.resizing.to(canvas, draw, int(canvas.width * factor), int(canvas.height * factor))


@dataclass(frozen=True)
class Padding(PictureOp):
    sides: tuple[int, int, int, int]  # left, top, right and bottom
    mode: int
    fill: Fill

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        canvas.pad(*self.sides, self.mode, self.fill)


@dataclass(frozen=True)
class CropMiddle(PictureOp):
    """A smaller picture is padded with black."""

    width: int
    height: int

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        x, y = max(self.width - canvas.width, 0), max(self.height - canvas.height, 0)
        canvas.pad(x // 2, y // 2, (x + 1) // 2, (y + 1) // 2, 0, Fill())
        x, y = round((canvas.width - self.width) / 2), round((canvas.height - self.height) / 2)
        canvas.crop(x, y, self.width, self.height)


@dataclass(frozen=True)
class CropAnywhere(PictureOp):
    width: int
    height: int
    padding: Padding
    pad_if_needed: bool

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        left, top, right, bottom = self.padding.sides
        x = max(self.width - left - canvas.width - right, 0)
        y = max(self.height - top - canvas.height - bottom, 0)
        if (x or y) and not self.pad_if_needed:
            raise ValueError(
                f"a crop of {self.width} × {self.height} does not fit in the picture of "
                f"{canvas.width} × {canvas.height}"
            )
        canvas.pad(left + x, top + y, right + x, bottom + y, self.padding.mode, self.padding.fill)
        x = int(draw() * (canvas.width - self.width + 1))
        canvas.crop(x, int(draw() * (canvas.height - self.height + 1)), self.width, self.height)


@dataclass(frozen=True)
class Warping:
    filters: tuple[int, ...]  # one is drawn
    fill: Fill
    edges: int = SHARP

    def by(
        self, canvas: Canvas, draw: Draw, matrix: Matrix, size: tuple[int, int] | None = None
    ) -> None:
        width, height = size or (canvas.width, canvas.height)
        if matrix != (1, 0, 0, 0, 1, 0):
            filter = pick(draw, self.filters)
            step = AffineStep(width, height, filter, self.edges, matrix, self.fill)
            canvas.add(step, width, height)


def matrix_about(centre: Range, linear: Sequence[float], shift: Range = (0, 0)) -> Matrix:
    """The one that takes `centre` plus `shift` to `centre`."""
    (a, b, c, d), x, y = linear, centre[0] + shift[0], centre[1] + shift[1]
    return a, b, centre[0] - a * x - b * y, c, d, centre[1] - c * x - d * y


def rotation_matrix(canvas: Canvas, degrees: float, centre: Range | None = None) -> Matrix:
    """Anticlockwise. Rounding makes right angles exact."""
    angle = math.radians(degrees)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    return matrix_about(centre or (canvas.width / 2, canvas.height / 2), (cos, -sin, sin, cos))


@dataclass(frozen=True)
class Rotation(PictureOp):
    degrees: Range
    centre: Range | None
    warping: Warping

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        degrees = uniform(draw, self.degrees)
        self.warping.by(canvas, draw, rotation_matrix(canvas, degrees, self.centre))


@dataclass(frozen=True)
class Affine(PictureOp):
    """Shears along x and then y, scales, turns clockwise, and then shifts by whole pixels."""

    degrees: Range
    shift: Range  # the most, as shares of the width and the height
    scale: Range
    shear_x: Range  # degrees
    shear_y: Range
    centre: Range | None
    warping: Warping

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        angle = math.radians(uniform(draw, self.degrees))
        most_x, most_y = self.shift[0] * canvas.width, self.shift[1] * canvas.height
        shift = round(uniform(draw, (-most_x, most_x))), round(uniform(draw, (-most_y, most_y)))
        scale = uniform(draw, self.scale)
        x, y = (math.tan(math.radians(uniform(draw, own))) for own in (self.shear_x, self.shear_y))
        cos, sin = math.cos(angle) / scale, math.sin(angle) / scale
        # The inverse: turn back, and then undo each shear.
        c, d = y * cos - sin, y * sin + cos
        linear = (cos + x * c, sin + x * d, c, d)
        centre = self.centre or (canvas.width / 2, canvas.height / 2)
        self.warping.by(canvas, draw, matrix_about(centre, linear, shift))


@dataclass(frozen=True)
class JitterColours(PictureOp):
    """Each that has a range, in a random order."""

    brightness: Range | None
    contrast: Range | None
    saturation: Range | None
    hue: Range | None
    hue_in_bytes: bool

    @cached_value
    def _ranges(self) -> list[tuple[Any, float, float, tuple[bool, ...]]]:
        """Each kind of step, with its least value, the range's width, and its other values."""
        ranges = (self.brightness, self.contrast, self.saturation, self.hue)
        kinds = zip((Brightness, Contrast, Saturation, Hue), ranges, strict=True)
        return [
            (kind, own[0], own[1] - own[0], (self.hue_in_bytes,) if kind is Hue else ())
            for kind, own in kinds
            if own
        ]

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        steps: list[Step] = []
        for places, (kind, least, width, others) in enumerate(self._ranges, 1):
            step = new_step(kind, (least + width * draw(), *others))
            steps.insert(int(draw() * places), step)
        canvas.steps += steps


@dataclass(frozen=True)
class Blurring(PictureOp):
    width: int
    height: int
    sigma: Range

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        canvas.steps.append(new_step(Blur, (self.width, self.height, uniform(draw, self.sigma))))


@dataclass(frozen=True)
class Erasing(PictureOp):
    chance: float
    area: Range  # of all boxes together
    aspect: Range  # height over width
    mean: tuple[float, ...]  # for each channel, in the values of the batch
    spread: tuple[float, ...]  # of normal noise
    per_pixel: bool = True  # or else a box has one random colour
    counts: tuple[int, ...] = (1,)  # of boxes. One is drawn.

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        if draw() < self.chance:
            for _ in range(count := pick(draw, self.counts)):
                self._add_box(canvas, draw, count)

    def _add_box(self, canvas: Canvas, draw: Draw, count: int) -> None:
        logs = math.log(self.aspect[0]), math.log(self.aspect[1])
        for _ in range(10):
            area = uniform(draw, self.area) * canvas.width * canvas.height / count
            aspect = math.exp(uniform(draw, logs))
            width, height = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if width < canvas.width and height < canvas.height:
                break
        else:
            return
        x = int(draw() * (canvas.width - width + 1))
        y = int(draw() * (canvas.height - height + 1))
        mean, spread = self.mean, self.spread
        if not self.per_pixel:
            mean = tuple(m + s * normal(draw) for m, s in zip(mean, spread, strict=True))
            spread = (0.0, 0.0, 0.0)
        canvas.steps.append(Erase(x, y, width, height, mean, spread, int(draw() * 2**53)))
