"""Reads a transform into a `View`: ops up to the first unknown step, and Python from there on."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors

from feedrate.errors import describe
from feedrate.workloads.spec import Workload
from feedrate.workloads.transforms import ops
from feedrate.workloads.transforms.from_timm import FROM_TIMM
from feedrate.workloads.transforms.from_torchvision import FROM_TORCHVISION
from feedrate.workloads.transforms.given import each_view, transform_object
from feedrate.workloads.transforms.reading import (
    TIMM,
    V1,
    V2,
    Ops,
    State,
    Unknown,
    changed_by_user,
    library_of,
    require_only,
)
from feedrate.workloads.transforms.targets import picture_channels
from feedrate.workloads.transforms.view import AS_PILLOW, AS_TENSOR, AS_TV_IMAGE, View, name_of

_LEVELS = np.arange(256, dtype=np.uint8)
_CONTAINER_ARGUMENTS = frozenset({"transforms", "p"})
# These map each value by itself. They are run on the ramp, so no argument needs a model.
_OF_BOTH = "ToTensor PILToTensor ToPILImage ConvertImageDtype Normalize".split()
_CONVERSIONS = {
    V1: _OF_BOTH,
    V2: [*_OF_BOTH, "ToImage", "ToDtype", "ToPureTensor"],
    TIMM: ["MaybeToTensor", "MaybePILToTensor"],
}
_CONVERSION_ARGUMENTS = frozenset("mode dtype scale mean std inplace".split())
_AFTER_ERASING = ("RandomErasing", "SanitizeBoundingBoxes", "Identity")


def _ramp(channels: int) -> Image.Image:
    return Image.fromarray(_LEVELS[None]).convert("RGB" if channels == 3 else "L")


def _is(step: Any, name: str) -> bool:
    return library_of(step) in (V1, V2) and type(step).__name__ == name


def steps_of(transform: Any) -> list[Any]:
    """Those that it runs one after the other."""
    if _is(transform, "Compose") and not changed_by_user(transform):
        return [step for inner in transform.transforms for step in steps_of(inner)]
    if not _is(transform, "ImageClassification") or changed_by_user(transform):
        return [transform]
    preset = transform  # of `weights.transforms()`
    return [
        transforms.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias),
        transforms.CenterCrop(preset.crop_size),
        transforms.ToTensor(),
        transforms.Normalize(preset.mean, preset.std),
    ]


def _values(ramp: Any) -> torch.Tensor:
    """[channels, 256]"""
    if isinstance(ramp, Image.Image):
        return torch.from_numpy(np.array(ramp).reshape(256, -1)).T
    return ramp.as_subclass(torch.Tensor).reshape(-1, 256)


def _converted(step: Any, state: State, done: Ops) -> tuple[State, Ops]:
    require_only(step, _CONVERSION_ARGUMENTS)
    ramp = step(state.ramp if state.is_pillow else state.ramp.clone())
    if not isinstance(ramp, Image.Image) and ramp.shape[1:] != (1, 256):
        raise Unknown("it does not treat all pixels alike")
    values = _values(ramp)
    same = values.dtype == torch.uint8 and bool((values == torch.from_numpy(_LEVELS)).all())
    after = State(ramp, converted=not same, erased=state.erased)
    if after.is_pillow:
        after.require_levels()
        if ramp.mode not in ("RGB", "L"):
            raise Unknown(f"the mode {ramp.mode} is not modelled")
    elif after.channels != state.channels:
        raise Unknown("it changes the number of channels")
    if state.erased and values.dtype not in (torch.float32, torch.uint8):
        raise Unknown("it converts erased values to a type that is not modelled")
    return after, tuple(_erasing_then(op, step, state) for op in done)


def _erasing_then(op: ops.PictureOp, conversion: Any, state: State) -> ops.PictureOp:
    """The op that fills in the converted values."""
    if not isinstance(op, ops.Erasing):
        return op
    probe = state.ramp.clone()
    probe[:, 0, 0] = torch.tensor(op.mean[: state.channels])
    probe[:, 0, 1] = probe[:, 0, 0] + torch.tensor(op.spread[: state.channels])
    values = _values(conversion(probe))
    if any(op.spread) and not values.is_floating_point():
        raise Unknown("it converts noise to whole numbers")
    mean, above = values[:, :2].double().expand(3, 2).T
    return replace(op, mean=tuple(mean.tolist()), spread=tuple((above - mean).abs().tolist()))


def _nested(step: Any, state: State) -> Ops:
    """A part of RandomApply or RandomChoice, which must leave the picture's type as it is."""
    done: Ops = ()
    for inner in steps_of(step):
        try:
            after, done = _translated(inner, state, done)
            if after is not state:
                raise Unknown("it changes the picture's type, or erases")
        except Unknown as why:
            raise Unknown(f"it holds {name_of(inner)}: {why}") from None
    return done


def _translated(step: Any, state: State, done: Ops) -> tuple[State, Ops]:
    """The state after the step, and all ops up to it. Raises `Unknown`."""
    library, name = library_of(step), type(step).__name__
    if name in _CONVERSIONS.get(library or "", ()):
        return _converted(step, state, done)
    if _is(step, "RandomApply"):
        require_only(step, _CONTAINER_ARGUMENTS)
        inner = tuple(op for own in step.transforms for op in _nested(own, state))
        return state, (*done, ops.Sometimes(float(step.p), inner))
    if _is(step, "RandomChoice"):
        require_only(step, _CONTAINER_ARGUMENTS)
        choices = tuple(_nested(own, state) for own in step.transforms)
        totals = tuple(accumulate(map(float, step.p or [1] * len(choices))))
        return state, (*done, ops.OneOf(choices, totals))
    if not library:
        raise Unknown("it is no class of torchvision or timm")
    if not (translator := (FROM_TIMM if library == TIMM else FROM_TORCHVISION).get(name)):
        raise Unknown("it is not modelled")
    require_only(step, translator.arguments)
    if translator.needs_levels or (state.erased and name not in _AFTER_ERASING):
        state.require_levels()
    done = (*done, *translator.read(step, state))
    if name == "RandomErasing":
        return replace(state, erased=True), done
    if name == "Grayscale" and step.num_output_channels != state.channels:
        ramp = _ramp(step.num_output_channels)
        same_type = ramp if state.is_pillow else state.ramp[:1].expand(len(ramp.getbands()), 1, 256)
        is_image = isinstance(state.ramp, tv_tensors.Image)
        return State(tv_tensors.Image(same_type) if is_image else same_type), done
    return state, done


def _mask_dtype(steps: list[Any]) -> str | None:
    """ToDtype may name one."""
    for step in reversed(steps):
        by_type = step.dtype if _is(step, "ToDtype") and isinstance(step.dtype, dict) else {}
        if dtype := by_type.get(tv_tensors.Mask, by_type.get("others")):
            return str(dtype).removeprefix("torch.")
    return None


def translate(transform: Any, channels: int = 3) -> View:
    """For a picture that comes as a Pillow image, in RGB or else in grey."""
    state, steps, reason = State(_ramp(channels)), steps_of(transform), ""
    done: Ops = ()
    known = 0
    try:
        for step in steps:
            state, done = _translated(step, state, done)
            known += 1
    except Unknown as why:
        reason = str(why)
    except Exception as error:  # in Python, the step then works or raises its own error
        reason = f"its arguments are not modelled ({describe(error)})"
    values = _values(state.ramp).contiguous()
    is_image = isinstance(state.ramp, tv_tensors.Image)
    return View(
        ops=done,
        values=values.view(torch.uint8).numpy().tobytes(),
        dtype=str(values.dtype).removeprefix("torch."),
        channels=state.channels,
        form=AS_PILLOW if state.is_pillow else AS_TV_IMAGE if is_image else AS_TENSOR,
        translated=tuple(map(name_of, steps[:known])),
        rest=tuple(steps[known:]),
        reason=reason,
        mask_dtype=_mask_dtype(steps[:known]),
    )


def translated(workload: Workload) -> Workload:
    """With its `views`, and the transform's object in place of its name."""
    transform = transform_object(workload.transform, workload.size, workload.name == "train")
    channels, given = picture_channels(workload.decoded[0]), each_view(transform)
    distinct = {id(view): view for view in given}
    by_identity = {key: translate(view, channels) for key, view in distinct.items()}
    views = tuple(by_identity[id(view)] for view in given)
    listed = isinstance(transform, list | tuple)
    return replace(workload, transform=transform, views=views, lists_views=listed)
