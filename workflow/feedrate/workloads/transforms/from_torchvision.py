"""Reads the transforms of torchvision, v1 and v2, into ops. Both name their arguments alike."""

from dataclasses import replace
from itertools import starmap
from numbers import Real
from typing import Any

import torch
from torchvision import tv_tensors

from feedrate.workloads.transforms import ops, steps
from feedrate.workloads.transforms.auto_augment import (
    ENHANCEMENTS,
    RECOLOURINGS,
    WARPS,
    AugmentationPolicy,
    BinnedAugmentation,
    RandomAugmentations,
)
from feedrate.workloads.transforms.reading import (
    V1,
    Ops,
    State,
    Translators,
    Unknown,
    erased_values,
    fill_of,
    library_of,
    range_of,
    whole_numbers,
    width_and_height,
)

FROM_TORCHVISION = Translators()
_PILLOW_NUMBERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_SMOOTH = {"bilinear": steps.BILINEAR, "bicubic": steps.BICUBIC}
_TORCH_NEAREST = {"nearest": steps.NEAREST_FLOOR, "nearest-exact": steps.NEAREST_EXACT}
_RESIZING = "interpolation antialias"


def _filter_name(interpolation: Any) -> str:
    name = getattr(interpolation, "value", interpolation)
    name = _PILLOW_NUMBERS.get(name, name)
    if name not in _SMOOTH | _TORCH_NEAREST:
        raise Unknown(f"the filter {name} is not modelled")
    return str(name)


def resizing_of(interpolation: Any, antialias: Any, state: State) -> ops.Resizing:
    name = _filter_name(interpolation)
    if name == "bicubic" or (state.converted and not state.ramp.is_floating_point()):
        state.require_levels()  # floats keep a cubic's overshoot, which levels cannot
    if name in _TORCH_NEAREST:
        nearest = _TORCH_NEAREST[name]
        return ops.Resizing((steps.NEAREST if state.is_pillow else nearest,), nearest)
    if not state.is_pillow and antialias is not True:
        raise Unknown("resizing a tensor without antialiasing is not modelled")
    return ops.Resizing((_SMOOTH[name],))


def _resizing(step: Any, state: State) -> ops.Resizing:
    return resizing_of(step.interpolation, step.antialias, state)


def _given_fill(step: Any, state: State) -> tuple[Any, Any]:
    """For the picture, and for a mask if it has one of its own."""
    if library_of(step) == V1:
        return step.fill, None
    by_type = step._fill
    others = by_type.get("others")
    for_masks = by_type.get(tv_tensors.Mask, others if isinstance(step.fill, dict) else None)
    return by_type.get(type(state.ramp), others), for_masks if isinstance(for_masks, Real) else None


def _fill(step: Any, state: State) -> steps.Fill:
    colour, mask = _given_fill(step, state)
    return fill_of(colour, state, mask)


def _warping(step: Any, state: State) -> ops.Warping:
    name = _filter_name(step.interpolation)
    warping = ops.Warping((_SMOOTH.get(name, steps.NEAREST),), _fill(step, state))
    if state.is_pillow:
        return warping
    if name not in ("nearest", "bilinear"):
        raise Unknown(f"torchvision has no {name} filter for tensors")
    unfilled = _given_fill(step, state)[0] is None
    return replace(warping, edges=steps.BLENDED if unfilled else steps.BLENDED_WITH_FILL)


def _padding(step: Any, state: State, sides: Any) -> ops.Padding:
    given = whole_numbers(sides, (1, 2, 4), least=0)
    left, top, right, bottom = given * (4 // len(given))
    mode = steps.PAD_MODES.index(step.padding_mode)
    return ops.Padding((left, top, right, bottom), mode, _fill(step, state))


def _centre(step: Any) -> ops.Range | None:
    return None if step.center is None else (float(step.center[0]), float(step.center[1]))


@FROM_TORCHVISION.reads("Identity", needs_levels=False)
def _identity(step: Any, state: State) -> Ops:
    return ()


@FROM_TORCHVISION.reads("RandomResizedCrop", f"size scale ratio {_RESIZING}", needs_levels=False)
def _random_resized_crop(step: Any, state: State) -> Ops:
    ranges = range_of(step.scale), range_of(step.ratio, above=0)
    return (ops.CropAndResize(*width_and_height(step.size), *ranges, _resizing(step, state)),)


@FROM_TORCHVISION.reads("Resize", f"size max_size {_RESIZING}", needs_levels=False)
def _resize(step: Any, state: State) -> Ops:
    sides = () if step.size is None else whole_numbers(step.size, (1, 2))
    if step.max_size is not None and sides and (len(sides) == 2 or step.max_size <= sides[0]):
        raise Unknown("max_size does not suit size")
    if len(sides) == 2:
        return (ops.ResizeTo(sides[1], sides[0], _resizing(step, state)),)
    short = (sides[0], sides[0] + 1) if sides else None
    return (ops.ResizeBySide(short, step.max_size, _resizing(step, state)),)


@FROM_TORCHVISION.reads("RandomResize", f"min_size max_size {_RESIZING}", needs_levels=False)
def _random_resize(step: Any, state: State) -> Ops:
    low, high = whole_numbers((step.min_size, step.max_size), (2,))
    return (ops.ResizeBySide((low, high), None, _resizing(step, state)),)


@FROM_TORCHVISION.reads("RandomShortestSize", f"min_size max_size {_RESIZING}", needs_levels=False)
def _random_shortest_size(step: Any, state: State) -> Ops:
    sides = whole_numbers(step.min_size, (len(step.min_size),))
    return (ops.ResizeToShortest(sides, step.max_size, _resizing(step, state)),)


@FROM_TORCHVISION.reads("ScaleJitter", f"target_size scale_range {_RESIZING}", needs_levels=False)
def _scale_jitter(step: Any, state: State) -> Ops:
    width, height = whole_numbers(step.target_size, (2,))  # unlike its other sizes
    return (ops.ResizeToFit(width, height, range_of(step.scale_range), _resizing(step, state)),)


@FROM_TORCHVISION.reads("CenterCrop", "size")
def _centre_crop(step: Any, state: State) -> Ops:
    return (ops.CropMiddle(*width_and_height(step.size)),)


@FROM_TORCHVISION.reads("RandomCrop", "size padding pad_if_needed fill padding_mode")
def _random_crop(step: Any, state: State) -> Ops:
    sides: Any = step.padding or 0
    if sides and library_of(step) != V1:
        left, right, top, bottom = sides
        sides = left, top, right, bottom
    padding = _padding(step, state, sides)
    # v1 pads twice, and so mirrors its own padding.
    if library_of(step) == V1 and step.pad_if_needed and sides and padding.mode > 1:
        raise Unknown("mirrored padding with pad_if_needed is not modelled")
    return (ops.CropAnywhere(*width_and_height(step.size), padding, bool(step.pad_if_needed)),)


@FROM_TORCHVISION.reads("Pad", "padding fill padding_mode")
def _pad(step: Any, state: State) -> Ops:
    return (_padding(step, state, step.padding),)


@FROM_TORCHVISION.reads("RandomHorizontalFlip RandomVerticalFlip", "p", needs_levels=False)
def _flip(step: Any, state: State) -> Ops:
    return _at_random(step, steps.FlipStep("Vertical" in type(step).__name__))


@FROM_TORCHVISION.reads("RandomRotation", "degrees interpolation expand center fill")
def _rotation(step: Any, state: State) -> Ops:
    if step.expand:
        raise Unknown("expand is not modelled")
    return (ops.Rotation(range_of(step.degrees), _centre(step), _warping(step, state)),)


@FROM_TORCHVISION.reads("RandomAffine", "degrees translate scale shear interpolation fill center")
def _affine(step: Any, state: State) -> Ops:
    shear, (across, down) = [*(step.shear or ()), 0, 0, 0, 0], step.translate or (0, 0)
    affine = ops.Affine(
        degrees=range_of(step.degrees),
        shift=(float(across), float(down)),
        scale=range_of(step.scale or (1, 1), above=0),
        shear_x=range_of(shear[:2]),
        shear_y=range_of(shear[2:4]),
        centre=_centre(step),
        warping=_warping(step, state),
    )
    return (affine,)


@FROM_TORCHVISION.reads("ColorJitter", "brightness contrast saturation hue")
def _colour_jitter(step: Any, state: State) -> Ops:
    given = step.brightness, step.contrast, step.saturation, step.hue
    brightness, contrast, saturation, hue = (own and range_of(own) for own in given)
    return (ops.JitterColours(brightness, contrast, saturation, hue, state.is_pillow),)


@FROM_TORCHVISION.reads("GaussianBlur", "kernel_size sigma")
def _blur(step: Any, state: State) -> Ops:
    width, height = whole_numbers(step.kernel_size, (2,))
    if max(width, height) > steps.LARGEST_BLUR:
        raise Unknown(f"a kernel over {steps.LARGEST_BLUR} is not modelled")
    return (ops.Blurring(width, height, range_of(step.sigma, above=0)),)


def _at_random(step: Any, made: steps.Step) -> Ops:
    return (ops.Sometimes(float(step.p), (ops.Always(made),)),)


@FROM_TORCHVISION.reads("Grayscale", "num_output_channels")
def _grey(step: Any, state: State) -> Ops:
    if step.num_output_channels not in (1, 3):
        raise Unknown("it needs 1 or 3 channels")
    if state.channels == 1 and not state.is_pillow:
        raise Unknown("the versions of torchvision differ on a grey tensor")
    return (ops.Always(steps.Saturation(0)),)


@FROM_TORCHVISION.reads("RandomGrayscale", "p")
def _random_grey(step: Any, state: State) -> Ops:
    return _at_random(step, steps.Saturation(0))


@FROM_TORCHVISION.reads("RandomInvert", "p")
def _invert(step: Any, state: State) -> Ops:
    return _at_random(step, steps.Solarise(0))


@FROM_TORCHVISION.reads("RandomSolarize", "p threshold")
def _solarise(step: Any, state: State) -> Ops:
    return _at_random(step, steps.Solarise(float(step.threshold)))


@FROM_TORCHVISION.reads("RandomPosterize", "p bits")
def _posterise(step: Any, state: State) -> Ops:
    if step.bits not in range(1, 9):
        raise Unknown(f"{step.bits!r} bits are not modelled")
    return _at_random(step, steps.Posterise(int(step.bits)))


@FROM_TORCHVISION.reads("RandomAdjustSharpness", "p sharpness_factor")
def _sharpness(step: Any, state: State) -> Ops:
    return _at_random(step, steps.Sharpness(float(step.sharpness_factor)))


@FROM_TORCHVISION.reads("RandomAutocontrast", "p")
def _autocontrast(step: Any, state: State) -> Ops:
    return _at_random(step, steps.Autocontrast())


@FROM_TORCHVISION.reads("RandomEqualize", "p")
def _equalise(step: Any, state: State) -> Ops:
    return _at_random(step, steps.Equalise())


@FROM_TORCHVISION.reads("RandomErasing", "p scale ratio value inplace", needs_levels=False)
def _erasing(step: Any, state: State) -> Ops:
    noise = step.value is None or isinstance(step.value, str)
    mean: Any = [0.0] if noise else [step.value] if isinstance(step.value, Real) else step.value
    ranges = range_of(step.scale), range_of(step.ratio, above=0)
    return (ops.Erasing(float(step.p), *ranges, **erased_values(mean, noise, state)),)


@FROM_TORCHVISION.reads(
    "SanitizeBoundingBoxes", "min_size min_area labels_getter", needs_levels=False
)
def _sanitise(step: Any, state: State) -> Ops:
    return (ops.Always(steps.DropBoxes(float(step.min_size), float(step.min_area))),)


_POLICY_BINS = 10
_UNIT_SIDE = 2**20  # for the tables of magnitudes, whose shifts are a share of the picture's side


def _augmentations(step: Any, state: State, bins: int) -> dict[str, BinnedAugmentation]:
    """Each with the library's own magnitudes: first one for each bin, and then their negatives."""
    if library_of(step) == V1:
        size = () if type(step).__name__ == "TrivialAugmentWide" else ((_UNIT_SIDE, _UNIT_SIDE),)
        space = step._augmentation_space(bins, *size)
    else:
        tables = step._AUGMENTATION_SPACE.items()
        space = {
            name: (own(bins, _UNIT_SIDE, _UNIT_SIDE), signed) for name, (own, signed) in tables
        }
        space["Solarize"] = (space["Solarize"][0].double() * 255, False)
    made, warping = {}, _warping(step, state)
    for name, (magnitudes, signed) in space.items():
        if name not in (*WARPS, *RECOLOURINGS, "Identity"):
            raise Unknown(f"its augmentation {name} is not modelled")
        amounts = torch.zeros(bins) if magnitudes is None else magnitudes.double().expand(bins)
        relative = bool(amounts.max() > _UNIT_SIDE / 64)
        amounts = amounts / _UNIT_SIDE if relative else amounts
        amounts = torch.cat([amounts, -amounts]) if signed else amounts
        amounts = 1 + amounts if name in ENHANCEMENTS else amounts
        made[name] = BinnedAugmentation(name, 1, warping, relative, tuple(amounts.tolist()))
    return made


def _in_bin(augmentation: BinnedAugmentation, bin: int, bins: int) -> BinnedAugmentation:
    return replace(augmentation, amounts=augmentation.amounts[range(bins)[bin] :: bins])


@FROM_TORCHVISION.reads("RandAugment", "num_ops magnitude num_magnitude_bins interpolation fill")
def _rand_augment(step: Any, state: State) -> Ops:
    bins = step.num_magnitude_bins
    all_bins = _augmentations(step, state, bins).values()
    choices = tuple(_in_bin(own, step.magnitude, bins) for own in all_bins)
    return (RandomAugmentations(choices, step.num_ops),)


@FROM_TORCHVISION.reads("TrivialAugmentWide", "num_magnitude_bins interpolation fill")
def _trivial_augment(step: Any, state: State) -> Ops:
    choices = _augmentations(step, state, step.num_magnitude_bins).values()
    return (RandomAugmentations(tuple(choices), 1),)


@FROM_TORCHVISION.reads("AutoAugment", "policy policies interpolation fill")
def _auto_augment(step: Any, state: State) -> Ops:
    by_name = _augmentations(step, state, _POLICY_BINS)

    def one(name: str, chance: float, bin: int | None) -> BinnedAugmentation:
        return replace(_in_bin(by_name[name], bin or 0, _POLICY_BINS), chance=chance)

    policies = step.policies if library_of(step) == V1 else step._policies
    return (AugmentationPolicy(tuple(tuple(starmap(one, own)) for own in policies)),)
