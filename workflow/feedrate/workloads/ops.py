"""The ops of a workload, and the random choices of each. Backends only apply them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from feedrate.errors import Unsupported
from feedrate.workloads.jitter import Jitter

Draw = Callable[[], float]  # the sample's next random number, from 0 to 1
Box = tuple[int, int, int, int]  # x, y, width and height in the upright picture
Implementation = TypeVar("Implementation")


def random_box(
    draw: Draw, width: int, height: int, areas: tuple[float, float], aspects: tuple[float, float]
) -> Box:
    """As in the Inception paper. After ten draws that do not fit, it takes the middle."""
    (least, most), low, high = areas, math.log(aspects[0]), math.log(aspects[1])
    for _ in range(10):
        area = width * height * (least + (most - least) * draw())
        aspect = math.exp(low + (high - low) * draw())
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            return int(draw() * (width - w + 1)), int(draw() * (height - h + 1)), w, h
    w, h = min(width, round(height * aspects[1])), min(height, round(width / aspects[0]))
    return (width - w) // 2, (height - h) // 2, w, h


@dataclass(frozen=True)
class Op:
    def choose(self, draw: Draw, extent: Any) -> Any:
        """`extent` is a picture's width and height, a clip's frames, or a sound's length."""


@dataclass(frozen=True)
class ResizedCrop(Op):
    """Chooses a `Box`, and resizes it to a square, bilinearly and with antialiasing."""

    size: int


@dataclass(frozen=True)
class RandomResizedCrop(ResizedCrop):
    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)

    def choose(self, draw: Draw, extent: tuple[int, int]) -> Box:
        return random_box(draw, *extent, self.area, self.aspect)


@dataclass(frozen=True)
class CentreCrop(ResizedCrop):
    share: float = 0.875  # of the short side, as resizing it to 256 and then cutting out 224

    def choose(self, draw: Draw, extent: tuple[int, int]) -> Box:
        width, height = extent
        side = max(1, int(min(width, height) * self.share))
        return (width - side) // 2, (height - side) // 2, side, side


@dataclass(frozen=True)
class Flip(Op):
    """Each way half of the time. A clip's flow changes its sign with it."""

    vertical: bool = False  # as well as horizontal

    def choose(self, draw: Draw, extent: Any) -> tuple[bool, bool]:
        return draw() < 0.5, self.vertical and draw() < 0.5


@dataclass(frozen=True)
class ColourJitter(Op):
    per_frame: bool = False
    factors: tuple[float, float] = (0.6, 1.4)  # of brightness, contrast and saturation
    degrees: tuple[float, float] = (-18.0, 18.0)  # of hue

    def choose(self, draw: Draw, extent: int) -> tuple[Jitter, ...]:
        def one() -> Jitter:
            ranges = (self.factors, self.factors, self.factors, self.degrees)
            return Jitter._make(low + (high - low) * draw() for low, high in ranges)

        return tuple(one() for _ in range(extent)) if self.per_frame else (one(),) * extent


@dataclass(frozen=True)
class Resample(Op):
    rate: int


@dataclass(frozen=True)
class Cut(Op):
    """A piece of a sound: its middle, or one at random. A short sound is padded with silence."""

    length: int
    at_random: bool = False

    def choose(self, draw: Draw, extent: int) -> int:
        spare = max(extent - self.length, 0)
        return int(draw() * 2**53) % (spare + 1) if self.at_random else spare // 2


@dataclass(frozen=True)
class Clip(Op):
    """`length` frames of a video, each `stride` after the last: its middle, or ones at random."""

    length: int
    stride: int = 1
    at_random: bool = False

    @property
    def span(self) -> int:
        return (self.length - 1) * self.stride + 1

    def choose(self, draw: Draw, extent: int) -> int:
        return Cut(self.span, self.at_random).choose(draw, extent)

    def frames(self, start: int, extent: int) -> range:
        """A short video has fewer."""
        return range(start, min(start + self.span, extent), self.stride)


@dataclass(frozen=True)
class Pad(Op):
    """Whole sounds, padded with silence to the longest in their batch, which has their lengths."""


def choose_all(ops: Sequence[Op], draw: Draw, extent: Any) -> list[Any]:
    """Each op's choice. The last op draws first: saved loader states depend on that order."""
    return [op.choose(draw, extent) for op in reversed(ops)][::-1]


def implementations(
    table: Mapping[type[Op], Implementation], ops: Sequence[Op], backend: str
) -> list[Implementation]:
    for op in ops:
        if type(op) not in table:
            raise Unsupported(f"{backend} has no {type(op).__name__} for this content")
    return [table[type(op)] for op in ops]
