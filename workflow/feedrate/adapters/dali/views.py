"""Turns a translated transform into what DALI's graph takes, or says which op DALI lacks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from feedrate.adapters.dali.augmentations import DALI_AUGMENTING_OPS, STEP_AUGMENTATIONS
from feedrate.adapters.dali.placing import is_placing
from feedrate.adapters.dali.transforms import DaliView, TransformGraph, drops_boxes
from feedrate.errors import Unsupported
from feedrate.workloads.spec import MASK_ROLE, Workload
from feedrate.workloads.transforms import ops
from feedrate.workloads.transforms.auto_augment import WARPS
from feedrate.workloads.transforms.view import View, name_of

OWN_OPERATORS = "its own operators differ a little from the transform's"
_TYPES = {"uint8": "UINT8", "float16": "FLOAT16", "float32": "FLOAT"}


def _with_inner(op: Any) -> Iterator[Any]:
    yield op
    for name in ("ops", "choices", "sequences"):
        for inner in getattr(op, name, ()):
            for own in inner if isinstance(inner, tuple) else [inner]:
                yield from _with_inner(own)


def _lacked_in_placing(op: Any) -> str:
    if isinstance(padding := getattr(op, "padding", op), ops.Padding) and padding.mode:
        return "padding other than with one colour"
    return (
        "a filter that is drawn" if len(getattr(op, "resizing", ops.Resizing()).filters) > 1 else ""
    )


def _lacked(op: Any, moves_targets: bool) -> str:
    """What of the op has no operator here, or ""."""
    if is_placing(op):
        return _lacked_in_placing(op)
    if isinstance(op, ops.Erasing):
        return "" if op.per_pixel and op.counts == (1,) else "erasing in several boxes or colours"
    for own in () if drops_boxes(op) else _with_inner(op):
        known = type(own.step) in STEP_AUGMENTATIONS if isinstance(own, ops.Always) else True
        if not known or type(own) not in DALI_AUGMENTING_OPS or getattr(own, "centre", None):
            inside = "" if own is op else f" inside {name_of(op)}"
            return name_of(getattr(own, "step", own)) + inside
        if moves_targets and (isinstance(own, ops.Rotation) or getattr(own, "name", "") in WARPS):
            return "turning or shearing masks and boxes"
    return ""


def _dali_view(view: View, moves_targets: bool) -> DaliView:
    if view.rest:
        raise Unsupported(f"DALI has no operator for {name_of(view.rest[0])}")
    if lacked := next(filter(None, (_lacked(op, moves_targets) for op in view.ops)), ""):
        raise Unsupported(f"the graph for DALI has no operator for {lacked}")
    if view.dtype not in _TYPES or view.channels != 3 or view.mask_dtype or not view.ops:
        raise Unsupported("the graph for DALI gives only cropped RGB in uint8, float16 or float32")
    table = np.frombuffer(view.values, view.dtype).reshape(3, 256).astype(np.float64)
    slopes = (table[:, -1] - table[:, 0]) / 255
    line = table[:, :1] + slopes[:, None] * np.arange(256)
    if not slopes.all() or (abs(line - table) > abs(slopes[:, None])).any():
        raise Unsupported("DALI has no operator for this conversion of the values")
    mean, std = (tuple(own.round(6).tolist()) for own in (-table[:, 0] / slopes, 1 / slopes))
    return DaliView(view.ops, _TYPES[view.dtype], mean, std)


def transform_graph(workload: Workload) -> Any:
    from feedrate.workloads.transforms.translate import translated  # it imports torchvision

    masks = (field for field in workload.decoded if field.role == MASK_ROLE)
    for field in (workload.decoded[0], *masks):
        if field.kind != "bytes" or field.optional:
            raise Unsupported(f"the graph for DALI needs {field.name} as a file in every sample")
    workload = translated(workload)
    views = tuple(_dali_view(view, len(workload.decoded) > 1) for view in workload.views)
    return partial(TransformGraph, views=views, listed=workload.lists_views)
