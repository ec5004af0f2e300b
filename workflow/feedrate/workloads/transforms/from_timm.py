"""Reads the transforms of timm into ops."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from feedrate.workloads.transforms import ops, steps
from feedrate.workloads.transforms.auto_augment import (
    ENHANCEMENTS,
    AugmentationPolicy,
    LevelledAugmentation,
    RandomAugmentations,
)
from feedrate.workloads.transforms.from_torchvision import resizing_of
from feedrate.workloads.transforms.reading import (
    TIMM,
    Ops,
    State,
    Translators,
    Unknown,
    erased_values,
    fill_of,
    library_of,
    range_of,
    require_only,
    width_and_height,
)

FROM_TIMM = Translators()
_FULL_MAGNITUDE = 10
_PILLOW_FILTERS = {0: steps.NEAREST, 2: steps.BILINEAR, 3: steps.BICUBIC}
_AUGMENT_OP = frozenset(
    "name aug_fn level_fn prob magnitude hparams kwargs magnitude_std magnitude_max".split()
)

# By timm's name: ours, and how the amount follows from the level.
_LEVELS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in ("AutoContrast", "Equalize", "Invert")},
    **{name: (name, {"base": 0.1, "slope": 1.8}) for name in ENHANCEMENTS},
    **{
        f"{name}Increasing": (name, {"base": 1, "slope": 0.9, "signed": True, "least": 0.1})
        for name in ENHANCEMENTS
    },
    "Desaturate": ("Color", {"base": 0.5, "slope": -0.5, "least": 0}),
    "Posterize": ("Posterize", {"slope": 4, "whole": True}),
    "PosterizeIncreasing": ("Posterize", {"base": 4, "slope": -4, "whole": True}),
    "PosterizeOriginal": ("Posterize", {"base": 4, "slope": 4, "whole": True}),
    "Solarize": ("Solarize", {"slope": 256, "whole": True, "most": 256}),
    "SolarizeIncreasing": ("Solarize", {"base": 256, "slope": -256, "whole": True, "least": 0}),
    "SolarizeAdd": ("SolarizeAdd", {"slope": 110, "whole": True, "most": 128}),
    "Rotate": ("Rotate", {"slope": 30, "signed": True}),
    **{f"Shear{axis}": (f"Shear{axis}", {"slope": 0.3, "signed": True}) for axis in "XY"},
    **{
        f"Translate{axis}{unit}": (f"Translate{axis}", {"signed": True})
        for axis in "XY"
        for unit in ("", "Rel")
    },
}


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _augmentation(op: Any, state: State) -> LevelledAugmentation:
    if library_of(op) != TIMM or type(op).__name__ != "AugmentOp" or not state.is_pillow:
        raise Unknown(f"its {type(op).__name__} is not modelled here")
    require_only(op, _AUGMENT_OP)
    timm = import_module(type(op).__module__)
    own_functions = timm.NAME_TO_OP.get(op.name), timm.LEVEL_TO_ARG.get(op.name)
    filters = [_PILLOW_FILTERS.get(own) for own in _several(op.kwargs["resample"])]
    if op.name not in _LEVELS or (op.aug_fn, op.level_fn) != own_functions or None in filters:
        raise Unknown(f"its augmentation {op.name} is not modelled")
    (name, amounts), relative = _LEVELS[op.name], op.name.endswith("Rel")
    if name.startswith("Translate"):
        most = op.hparams.get("translate_pct", 0.45) if relative else op.hparams["translate_const"]
        amounts = amounts | {"slope": float(most)}
    colour = op.kwargs["fillcolor"]
    if not isinstance(colour, tuple) or len(colour) != state.channels:  # Pillow takes one for red
        raise Unknown(f"the fill {colour!r} is not modelled")
    return LevelledAugmentation(
        name=name,
        chance=float(op.prob),
        warping=ops.Warping(tuple(own or 0 for own in filters), fill_of(colour, state)),
        relative=relative,
        level=op.magnitude / _FULL_MAGNITUDE,
        spread=op.magnitude_std / _FULL_MAGNITUDE,
        highest=(op.magnitude_max or _FULL_MAGNITUDE) / _FULL_MAGNITUDE,
        **amounts,
    )


@FROM_TIMM.reads("RandAugment", "ops num_layers choice_weights")
def _rand_augment(step: Any, state: State) -> Ops:
    weights = None if step.choice_weights is None else tuple(map(float, step.choice_weights))
    if weights and sum(map(bool, weights)) < step.num_layers:
        raise Unknown("it has fewer augmentations than layers")
    choices = tuple(_augmentation(op, state) for op in step.ops)
    return (RandomAugmentations(choices, step.num_layers, weights),)


@FROM_TIMM.reads("AutoAugment", "policy")
def _auto_augment(step: Any, state: State) -> Ops:
    sequences = (tuple(_augmentation(op, state) for op in own) for own in step.policy)
    return (AugmentationPolicy(tuple(sequences)),)


@FROM_TIMM.reads("RandomResizedCropAndInterpolation", "size scale ratio interpolation")
def _random_resized_crop(step: Any, state: State) -> Ops:
    each = [resizing_of(own, True, state) for own in _several(step.interpolation)]
    resizing = ops.Resizing(tuple(own.filters[0] for own in each), each[0].mask_filter)
    ranges = range_of(step.scale), range_of(step.ratio, above=0)
    return (ops.CropAndResize(*width_and_height(step.size), *ranges, resizing),)


@FROM_TIMM.reads(
    "RandomErasing",
    "probability min_area max_area log_aspect_ratio min_count max_count num_splits mode "
    "rand_color per_pixel device",
    needs_levels=False,
)
def _erasing(step: Any, state: State) -> Ops:
    if str(step.device) != "cpu":
        raise Unknown("it makes its values on a GPU")
    erasing = ops.Erasing(
        chance=float(step.probability),
        area=range_of((step.min_area, step.max_area)),
        aspect=range_of([*map(math.exp, step.log_aspect_ratio)]),
        per_pixel=step.per_pixel or not step.rand_color,
        counts=tuple(range(step.min_count, step.max_count + 1)),
        **erased_values([0], step.per_pixel or step.rand_color, state),
    )
    return (erasing,)
