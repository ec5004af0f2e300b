"""Checks what a loader made of a sample with a transform, against the transform's own library."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from operator import length_hint
from random import Random
from typing import Any

import numpy as np
import torch
from torchvision.transforms.v2.functional import pil_to_tensor

from feedrate.errors import Wrong
from feedrate.media.decoding import upright
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.checking import LEAST_DB, Delivered, Likeness, psnr, same, stored_value
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import BOXES_ROLE, MASK_ROLE, Workload
from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.library import PythonTransform
from feedrate.workloads.transforms.native import Pictures
from feedrate.workloads.transforms.ops import choose_steps
from feedrate.workloads.transforms.reference import (
    reference_boxes,
    reference_mask,
    reference_picture,
)
from feedrate.workloads.transforms.steps import Canvas, Step
from feedrate.workloads.transforms.targets import corners_of, mask_classes, pillow_picture
from feedrate.workloads.transforms.view import View

_PLACING = (steps.CropStep, steps.ResizeStep, steps.FlipStep, steps.PadStep)
_LEVELS = bytes(range(256)) * 3
_MOST_DRAWS = 1 << 30
_TIED_SHARE = 0.001  # of a warped mask: the centres that rounding may move across a pixel's edge


def value_table(view: View) -> torch.Tensor:
    """[channels, 256]"""
    values = torch.frombuffer(bytearray(view.values), dtype=getattr(torch, view.dtype))
    return values.view(view.channels, 256)


def level_size(view: View) -> torch.Tensor:
    """How much one of the 256 levels is in each channel's values, as [channels, 1, 1]."""
    table = value_table(view).double()
    return ((table.amax(1) - table.amin(1)) / 255).clamp(min=1e-12).view(-1, 1, 1)


def likeness_db(view: View, made: torch.Tensor, expected: torch.Tensor) -> float:
    difference = ((made.double() - expected.double()) / level_size(view)).numpy()
    return psnr(difference, np.zeros(1))


def converted(view: View, pixels: torch.Tensor, chosen: Sequence[Step], made: torch.Tensor) -> Any:
    """The values of the batch. Noise cannot be made again, so it is taken from `made`."""
    values = value_table(view).gather(1, pixels[: view.channels].flatten(1).long())
    values = values.view(view.channels, *pixels.shape[1:])
    for step in (step for step in chosen if isinstance(step, steps.Erase)):
        box = (..., slice(step.y, step.y + step.height), slice(step.x, step.x + step.width))
        mean = torch.tensor(step.mean[: view.channels]).view(-1, 1, 1)
        values[box] = made[box] if any(step.spread) else mean.to(values.dtype)
    return values


def _levels_after(
    workload: Workload, data: Any, canvases: Sequence[Canvas], view: int, count: int
) -> torch.Tensor:
    """Our picture after the first steps of one view. The others decide how it is decoded."""
    plain = [replace(own, values=_LEVELS) for own in workload.views]
    pictures = Pictures(workload.decoded[0], [data], plain, [Random(0).random])
    cut = [own.steps[:count] if n == view else own.steps for n, own in enumerate(canvases)]
    cut = [[step for step in own if not isinstance(step, steps.Erase)] for own in cut]
    pictures.samples = [[Canvas.after(own, *pictures.sizes[0]) for own in cut]]
    rows = [np.empty((1, 3, own.height, own.width), np.uint8) for own in pictures.samples[0]]
    pictures.make(rows, workload.scaled_decoding)
    return torch.from_numpy(rows[view][0])


def step_by_step_db(
    workload: Workload, data: Any, canvases: Sequence[Canvas], view: int, made: torch.Tensor
) -> Iterator[float]:
    """The likeness of each step, given our result of the one before.

    Solarising or equalising can turn a difference of one level into one of hundreds.
    """
    chosen, own_view = canvases[view].steps, workload.views[view]
    pixels = pil_to_tensor(pillow_picture(workload.decoded[0], data).convert("RGB"))
    placed = next(
        (n for n, step in enumerate(chosen) if not isinstance(step, _PLACING)), len(chosen)
    )
    done = 0
    for count in range(placed, len(chosen) + 1):
        expected = reference_picture(pixels, chosen[done:count])
        pixels, done = _levels_after(workload, data, canvases, view, count), count
        yield psnr(pixels.numpy(), expected.numpy())
    yield likeness_db(own_view, made, converted(own_view, pixels, chosen, made))


def _require_form(made: Any, expected: Any, name: str, sample: Delivered) -> None:
    if (made.dtype, made.shape) != (expected.dtype, expected.shape):
        raise Wrong(
            f"the {name} of {sample.name} is {made.dtype} {list(made.shape)}, and the transform "
            f"gives {expected.dtype} {list(expected.shape)}"
        )


def _check_targets(
    workload: Workload, sample: Delivered, output: Any, chosen: Sequence[Step], size: Any
) -> None:
    objects = {}
    for field in workload.decoded[1:]:
        if field.role != MASK_ROLE:
            objects[field] = stored_value(field, sample.stored[field.name])
            continue
        classes = torch.from_numpy(mask_classes(field, sample.stored[field.name], size))
        made, expected = output(field.name), reference_mask(classes[None], chosen)[0]
        warps = sum(isinstance(step, steps.AffineStep) for step in chosen)
        if made.shape != expected.shape or (made != expected).double().mean() > warps * _TIED_SHARE:
            raise Wrong(f"the {field.name} of {sample.name} did not move with its picture")
    if boxes := next((field for field in objects if field.role == BOXES_ROLE), None):
        corners = torch.from_numpy(corners_of(objects.pop(boxes)))
        expected, kept = reference_boxes(corners, chosen, *size)
        made = output(boxes.name).double()
        fits = made.shape == expected[kept].shape and torch.allclose(
            made, expected[kept], atol=0.01
        )
        if not fits or not all(
            same(output(f.name), own[kept.numpy()]) for f, own in objects.items()
        ):
            raise Wrong(f"the boxes of {sample.name} did not move with its picture")


def _with_same_steps(workload: Workload, sample: Delivered) -> Iterator[float]:
    field = workload.decoded[0]
    picture = pillow_picture(field, data := sample.stored[field.name])
    pixels = pil_to_tensor(picture.convert("RGB"))
    for number, (view, canvas) in enumerate(zip(workload.views, sample.choice, strict=True)):
        output = partial(sample.view_output, number if workload.lists_views else None)
        made, levels = output(field.name), reference_picture(pixels, canvas.steps)
        _require_form(
            made, value_table(view)[:, :1, None].expand(-1, *levels.shape[1:]), field.name, sample
        )
        db = likeness_db(view, made, converted(view, levels, canvas.steps, made))
        yield (
            db
            if db >= LEAST_DB
            else min(step_by_step_db(workload, data, sample.choice, number, made))
        )
        _check_targets(workload, sample, output, canvas.steps, picture.size)


def draws_nothing(view: View, width: int, height: int) -> bool:
    """And so gives the same in every loader."""
    halves = repeat(0.5, _MOST_DRAWS)
    choose_steps(view.ops, width, height, halves.__next__)
    return length_hint(halves) == _MOST_DRAWS and not view.rest


def library_outputs(workload: Workload, stored: Sequence[Any], count: int) -> dict[str, Any]:
    """A batch of one sample, `count` times through the transform's own objects."""
    decoder, out = PythonTransform(workload), Assembly(count)
    decoder.decode_many(
        [[own] * count for own in stored], 0, SampleRng(0, 0, np.arange(count)), out
    )
    return decoder.batch(out.outputs())


def _with_library_run(workload: Workload, sample: Delivered) -> Iterator[float]:
    """Where the loader does not say what it chose, only the form is known, unless nothing is."""
    field, stored = workload.decoded[0], [sample.stored[own.name] for own in workload.decoded]
    expected = library_outputs(workload, stored, 1)[field.name]
    listed, size = isinstance(expected, list), pillow_picture(field, stored[0]).size
    for number, own in enumerate(expected if listed else [expected]):
        made = sample.view_output(number if listed else None, field.name)
        if not any(view.rest for view in workload.views):  # or its shape may be random
            _require_form(made, own[0], field.name, sample)
            if draws_nothing(view := workload.views[number], *size):
                yield likeness_db(view, made, own[0])


def check_transform(workload: Workload, sample: Delivered) -> Likeness:
    """`workload` has been translated."""
    compare = _with_same_steps if sample.choice else _with_library_run
    data = sample.stored[workload.decoded[0].name]
    plain = isinstance(data, np.ndarray) or workload.decoded[0].kind == "array" or upright(data)[1]
    return Likeness(min(compare(workload, sample), default=None), plain)
