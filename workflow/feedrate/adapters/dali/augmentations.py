"""A transform's ops that keep a picture's size, in DALI's own operators and its `auto_aug`.

DALI turns each `if` on a node into a condition for each sample. Its definitions are near those of
torchvision and timm, and not the same: it jitters colours in one fixed order and in YIQ, warps with
no cubic filter, and fills with one grey.
"""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.auto_aug import augmentations
from nvidia.dali.auto_aug import core as auto_aug_core

from feedrate.workloads.transforms.auto_augment import (
    ENHANCEMENTS,
    WARPS,
    Augmentation,
    AugmentationPolicy,
    BinnedAugmentation,
    LevelledAugmentation,
    RandomAugmentations,
)
from feedrate.workloads.transforms.ops import (
    Always,
    Blurring,
    JitterColours,
    OneOf,
    PictureOp,
    Rotation,
    Sometimes,
    Warping,
)
from feedrate.workloads.transforms.steps import (
    NEAREST,
    Autocontrast,
    Equalise,
    Posterise,
    Saturation,
    Sharpness,
    Solarise,
)

_QUANTILES = 16  # that stand for a level with noise
DALI_AUGMENTATIONS = {
    "ShearX": "shear_x",
    "ShearY": "shear_y",
    "TranslateX": "translate_x",
    "TranslateY": "translate_y",
    "Rotate": "rotate",
    "Brightness": "brightness",
    "Color": "color",
    "Contrast": "contrast",
    "Sharpness": "sharpness",
    "Posterize": "posterize",
    "Solarize": "solarize",
    "SolarizeAdd": "solarize_add",
    "AutoContrast": "auto_contrast",
    "Equalize": "equalize",
    "Invert": "invert",
    "Identity": "identity",
}
STEP_AUGMENTATIONS = {
    Saturation: "Color",
    Sharpness: "Sharpness",
    Solarise: "Solarize",
    Posterise: "Posterize",
    Autocontrast: "AutoContrast",
    Equalise: "Equalize",
}


def _any_of(count: int) -> Any:
    return fn.random.uniform(values=[*range(count)], dtype=types.INT32) if count > 1 else 0


def _warp_options(warping: Warping) -> dict[str, Any]:
    filter = types.INTERP_NN if warping.filters == (NEAREST,) else types.INTERP_LINEAR
    return {"fill_value": sum(warping.fill[:3]) / 3, "interp_type": filter}


def _augmented(pixels: Any, name: str, amounts: Any, suffix: str = "", **options: Any) -> Any:
    magnitudes = np.array(amounts, np.float32) - (name in ENHANCEMENTS)
    augmentation = getattr(augmentations, DALI_AUGMENTATIONS[name] + suffix)
    if augmentation.mag_range is None:
        return augmentation(pixels)
    if name == "SolarizeAdd":
        magnitudes = magnitudes.clip(max=127)
    own = augmentation.augmentation(mag_range=magnitudes, randomly_negate=False)
    return own(pixels, magnitude_bin=_any_of(len(magnitudes)), **options)


def _amounts(op: Augmentation) -> list[float]:
    if isinstance(op, BinnedAugmentation):
        return [*op.amounts]
    assert isinstance(op, LevelledAugmentation)
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    if op.spread == np.inf:
        levels = op.level * shares
    else:
        levels = op.level + op.spread * np.array([*map(NormalDist().inv_cdf, shares)])
    signs = (1, -1) if op.signed else (1,)
    return [op.amount_at(level, sign) for level in levels.clip(0, op.highest) for sign in signs]


def _with_chance(pixels: Any, chance: float, change: Callable[[Any], Any]) -> Any:
    if chance >= 1 or fn.random.coin_flip(probability=chance, dtype=types.BOOL):
        changed = change(pixels)
    else:
        changed = pixels
    return changed


def _certain_augmentation(pixels: Any, op: Augmentation) -> Any:
    options = _warp_options(op.warping) if op.name in WARPS else {}
    if op.relative:
        options["shape"] = pixels.shape(device="cpu")
    suffix = "_no_shape" if op.name.startswith("Translate") and not op.relative else ""
    return _augmented(pixels, op.name, _amounts(op), suffix, **options)


def _augmentation(pixels: Any, op: Augmentation) -> Any:
    return _with_chance(pixels, op.chance, partial(_certain_augmentation, op=op))


def changed_by(pixels: Any, ops: tuple[PictureOp, ...]) -> Any:
    for op in ops:
        pixels = DALI_AUGMENTING_OPS[type(op)](pixels, op)
    return pixels


def _one_branch(pixels: Any, branches: Any, weights: Any = None) -> Any:
    shares = np.ones(len(branches)) if weights is None else np.array(weights, np.float64)
    chosen = fn.random.choice(len(branches), p=(shares / shares.sum()).tolist())
    return auto_aug_core.select([partial(changed_by, ops=ops) for ops in branches], chosen, pixels)


def _random_augmentations(pixels: Any, op: RandomAugmentations) -> Any:
    for _ in range(op.count):
        pixels = _one_branch(pixels, [(own,) for own in op.choices], op.weights)
    return pixels


def _policy(pixels: Any, op: AugmentationPolicy) -> Any:
    return _one_branch(pixels, op.sequences)


def _one_of(pixels: Any, op: OneOf) -> Any:
    return _one_branch(pixels, op.choices, np.diff(op.totals, prepend=0))


def _sometimes(pixels: Any, op: Sometimes) -> Any:
    return _with_chance(pixels, op.chance, partial(changed_by, ops=op.ops))


def _always(pixels: Any, op: Always) -> Any:
    return _augmented(pixels, STEP_AUGMENTATIONS[type(op.step)], op.step)


def _jittered(pixels: Any, op: JitterColours) -> Any:
    ranges = {"brightness": op.brightness, "contrast": op.contrast, "saturation": op.saturation}
    ranges["hue"] = op.hue and (360 * op.hue[0], 360 * op.hue[1])
    return fn.color_twist(pixels, **{name: drawn_from(own) for name, own in ranges.items() if own})


def _blurred(pixels: Any, op: Blurring) -> Any:
    return fn.gaussian_blur(pixels, sigma=drawn_from(op.sigma), window_size=[op.height, op.width])


def _rotated(pixels: Any, op: Rotation) -> Any:
    return fn.rotate(
        pixels, angle=drawn_from(op.degrees), keep_size=True, **_warp_options(op.warping)
    )


def drawn_from(within: tuple[float, float]) -> Any:
    return (
        fn.random.uniform(range=[*map(float, within)])
        if within[0] < within[1]
        else float(within[0])
    )


DALI_AUGMENTING_OPS: dict[type[PictureOp], Callable[[Any, Any], Any]] = {
    Always: _always,
    Sometimes: _sometimes,
    OneOf: _one_of,
    JitterColours: _jittered,
    Blurring: _blurred,
    Rotation: _rotated,
    BinnedAugmentation: _augmentation,
    LevelledAugmentation: _augmentation,
    RandomAugmentations: _random_augmentations,
    AugmentationPolicy: _policy,
}
