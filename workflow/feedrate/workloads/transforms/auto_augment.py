"""RandAugment, TrivialAugment and AutoAugment: random picks among augmentations with a strength."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from feedrate.workloads.ops import Draw
from feedrate.workloads.transforms.ops import (
    PictureOp,
    Warping,
    normal,
    pick,
    rotation_matrix,
)
from feedrate.workloads.transforms.steps import (
    Autocontrast,
    Brightness,
    Canvas,
    Contrast,
    Equalise,
    Matrix,
    Posterise,
    Saturation,
    Sharpness,
    Solarise,
    SolariseAdd,
    Step,
)

# By the names that torchvision gives them.
WARPS: dict[str, Callable[[Canvas, float], Matrix]] = {
    "ShearX": lambda canvas, slope: (1, slope, 0, 0, 1, 0),
    "ShearY": lambda canvas, slope: (1, 0, 0, slope, 1, 0),
    "TranslateX": lambda canvas, pixels: (1, 0, pixels, 0, 1, 0),
    "TranslateY": lambda canvas, pixels: (1, 0, 0, 0, 1, pixels),
    "Rotate": rotation_matrix,
}
ENHANCEMENTS: dict[str, Callable[[float], Step]] = {
    "Brightness": Brightness,
    "Color": Saturation,
    "Contrast": Contrast,
    "Sharpness": Sharpness,
}
RECOLOURINGS: dict[str, Callable[[float], Step]] = {
    **ENHANCEMENTS,
    "Posterize": lambda bits: Posterise(min(max(int(bits), 0), 8)),
    "Solarize": Solarise,
    "SolarizeAdd": lambda amount: SolariseAdd(int(amount)),
    "AutoContrast": lambda _: Autocontrast(),
    "Equalize": lambda _: Equalise(),
    "Invert": lambda _: Solarise(0),
}


@dataclass(frozen=True)
class Augmentation(PictureOp):
    name: str  # in `WARPS` or `RECOLOURINGS`, or "Identity"
    chance: float
    warping: Warping
    relative: bool  # a shift is a share of the picture's side

    def _add(self, canvas: Canvas, draw: Draw, amount: float, whole_pixels: bool) -> None:
        if self.name in WARPS:
            if self.name.startswith("Translate"):
                side = canvas.width if self.name == "TranslateX" else canvas.height
                amount *= side if self.relative else 1
                amount = int(amount) if whole_pixels else amount
            self.warping.by(canvas, draw, WARPS[self.name](canvas, amount))
        elif self.name in RECOLOURINGS:
            canvas.steps.append(RECOLOURINGS[self.name](amount))


@dataclass(frozen=True)
class BinnedAugmentation(Augmentation):
    """torchvision's."""

    amounts: tuple[float, ...]  # one is drawn

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        if self.chance >= 1 or draw() < self.chance:
            self._add(canvas, draw, pick(draw, self.amounts), whole_pixels=True)


@dataclass(frozen=True)
class LevelledAugmentation(Augmentation):
    """timm's. A level of 1 is its magnitude of 10. The amount is `base + level * slope`."""

    level: float
    spread: float  # of normal noise on the level. If it is infinite, the level is uniform from 0.
    highest: float
    base: float = 0
    slope: float = 0
    signed: bool = False
    whole: bool = False  # the product is cut to a whole number
    least: float = -math.inf
    most: float = math.inf

    def amount_at(self, level: float, sign: int = 1) -> float:
        change = sign * level * self.slope
        return min(max(self.base + (int(change) if self.whole else change), self.least), self.most)

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        if draw() >= self.chance:
            return
        if self.spread == math.inf:
            level = self.level * draw()
        else:
            level = self.level + self.spread * normal(draw) if self.spread > 0 else self.level
        sign = -1 if self.signed and draw() < 0.5 else 1
        amount = self.amount_at(max(0, min(level, self.highest)), sign)
        self._add(canvas, draw, amount, whole_pixels=False)


@dataclass(frozen=True)
class RandomAugmentations(PictureOp):
    """RandAugment, and with a `count` of 1 and all amounts, TrivialAugment."""

    choices: tuple[Augmentation, ...]
    count: int
    weights: tuple[float, ...] | None = None  # with these, none is picked twice

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        left = [*(self.weights or ())]
        for _ in range(self.count):
            if not left:
                pick(draw, self.choices).add_steps(canvas, draw)
                continue
            place, rest = 0, draw() * sum(left)
            while (rest := rest - left[place]) >= 0 and place < len(left) - 1:
                place += 1
            left[place] = 0
            self.choices[place].add_steps(canvas, draw)


@dataclass(frozen=True)
class AugmentationPolicy(PictureOp):
    """AutoAugment."""

    sequences: tuple[tuple[Augmentation, ...], ...]  # one is drawn

    def add_steps(self, canvas: Canvas, draw: Draw) -> None:
        for augmentation in pick(draw, self.sequences):
            augmentation.add_steps(canvas, draw)
