"""Checks that our ops choose as the transform does, by what both make of one picture many times.

It uses nothing of the library but the transform itself, so it also catches a version of the library
that has changed a definition.
"""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision.transforms import Compose
from torchvision.transforms.v2 import SanitizeBoundingBoxes

from feedrate.errors import Wrong
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.backends import native_decoder
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Workload
from feedrate.workloads.transforms.check import level_size
from feedrate.workloads.transforms.given import each_view
from feedrate.workloads.transforms.library import PythonTransform
from feedrate.workloads.transforms.targets import pillow_picture
from feedrate.workloads.transforms.translate import steps_of

_DRAWS = 300
_FALSE_ALARMS = 1e-7  # for each feature
_ROUNDING = 1.5  # levels by which a feature may differ, as the pixels are not the very same
_FEATURES = (
    *("red", "green", "blue", "contrast", "saturation"),
    *("balance of left and right", "balance of top and bottom", "detail"),
)


def _features(values: torch.Tensor) -> list[float]:
    """Of [C, H, W], in levels."""
    grey, (height, width) = values.mean(0), values.shape[1:]
    across = (grey * torch.linspace(-1, 1, width)).mean()
    down = (grey * torch.linspace(-1, 1, height)[:, None]).mean()
    colours, saturation = values.mean((1, 2)).expand(3), (values - grey).abs().mean()
    detail = grey.diff().abs().sum() / grey.numel()
    return torch.stack(
        [*colours, grey.std(correction=0), saturation, across, down, detail]
    ).tolist()


def _drawn(decoder: Decoder, data: Any, unit: torch.Tensor) -> np.ndarray[Any, Any]:
    rows, name = [], decoder.workload.decoded[0].name
    for number in range(_DRAWS):  # one at a time, as their sizes may differ
        decoder.decode_many([[data]], 0, SampleRng(0, 0, np.array([number])), out := Assembly(1))
        rows.append(_features(decoder.batch(out.outputs())[name][0].float() / unit.float()))
    return np.sort(rows, axis=0).T


def _lead(one: Any, other: Any) -> float:
    """The statistic of Kolmogorov and Smirnov on one side, less what rounding explains."""
    reached = other.searchsorted(one + _ROUNDING, side="right") / len(other)
    return float((np.arange(1, len(one) + 1) / len(one) - reached).max())


def check_distribution(
    workload: Workload, data: Any, progress: Callable[[], None] = lambda: None
) -> None:
    """`workload` has been translated, and `data` is a stored picture. Raises `Wrong`."""
    field = workload.decoded[0]
    if field.kind == "bytes":  # decoding is not the question here, and would take most of the time
        pillow_picture(field, data).save(file := io.BytesIO(), "PPM")
        data = file.getvalue()
    limit = math.sqrt(-math.log(_FALSE_ALARMS / 2) / _DRAWS)
    views = zip(each_view(workload.transform), workload.views, strict=True)
    for transform, view in {id(transform): (transform, view) for transform, view in views}.values():
        progress()
        if not view.ops:
            continue
        # Steps in Python are the library's own on both sides. Sanitising needs boxes, and
        # changes no pixel.
        steps = steps_of(transform)[: len(view.translated)]
        start = Compose([step for step in steps if type(step) is not SanitizeBoundingBoxes])
        alone = replace(workload, inputs=(field,), transform=start)
        decoders = native_decoder(alone), PythonTransform(alone)
        ours, theirs = (_drawn(decoder, data, level_size(view)) for decoder in decoders)
        for feature, one, other in zip(_FEATURES, ours, theirs, strict=True):
            if max(_lead(one, other), _lead(other, one)) > limit:
                raise Wrong(
                    f"over {_DRAWS} draws, the {feature} of its pictures is not distributed as "
                    "that of the transform's own"
                )
