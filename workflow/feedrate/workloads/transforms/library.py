"""Runs a transform's own objects on a Pillow image, as a DataLoader's user does."""

from typing import Any

import numpy as np
from PIL import Image

from feedrate.caching import cached_value
from feedrate.stages import COLLATING, DECODING, USER_FUNCTION
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.function import BatchSeededFunction, UserFunction
from feedrate.workloads.ops import Draw
from feedrate.workloads.spec import BOXES_ROLE, CLASSES_ROLE, MASK_ROLE
from feedrate.workloads.transforms.given import each_view, transform_object
from feedrate.workloads.transforms.outputs import joined_views, output_name, stacked_rows
from feedrate.workloads.transforms.targets import (
    ORIGINAL_SIZE,
    PICTURE_BOX,
    corners_of,
    have_area,
    mask_classes,
    pillow_picture,
)

_WHOLE_PICTURE = -1  # the label of the box that shows where the picture went
_VIEWS = "\0views"  # an output whose shape says how many each sample has


def _picture_array(made: Any) -> Any:
    import torch

    if isinstance(made, torch.Tensor):
        plain = made.as_subclass(torch.Tensor).detach().cpu()
        return (plain.view(torch.int16) if plain.dtype == torch.bfloat16 else plain).numpy()
    if isinstance(made, Image.Image):
        return np.moveaxis(np.atleast_3d(np.asarray(made)), -1, 0)
    if isinstance(made, np.ndarray) and made.dtype.kind in "biufc":
        return made
    raise ValueError(
        f"it gave {type(made).__name__} for a view. It must give a tensor, an array, a Pillow "
        "image, or one flat list of them. For anything else, use a function as workload="
    )


def _as_corners(boxes: Any) -> Any:
    """None for a plain tensor, which does not say what its numbers are."""
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    if not hasattr(boxes, "format"):
        return None
    return _picture_array(convert_bounding_box_format(boxes, new_format="XYXY"))


def as_target(size: tuple[int, int], mask: Any, corners: Any, classes: Any) -> dict[str, Any]:
    """What torchvision's v2 moves with a picture of this width and height."""
    if mask is None and corners is None:
        return {}
    import torch
    from torchvision.tv_tensors import BoundingBoxes, Mask

    target: dict[str, Any] = {} if mask is None else {"mask": Mask(torch.from_numpy(mask))}
    if corners is not None:
        boxes = torch.from_numpy(corners).float()
        target["boxes"] = BoundingBoxes(boxes, format="XYXY", canvas_size=size[::-1])
        target["labels"] = torch.from_numpy(classes)
    return target


class PythonTransform(UserFunction):
    """Gives each view the picture, and as a second argument its mask and boxes if it has any."""

    @cached_value
    def function(self) -> Any:
        workload = self.workload
        return transform_object(workload.transform, workload.size, workload.name == "train")

    @cached_value
    def _names(self) -> dict[str, str]:
        return {field.role: field.name for field in self.workload.decoded}

    def stored_targets(self, parts: Any, size: tuple[int, int]) -> tuple[Any, Any, Any]:
        """The mask, the boxes' corners and their classes. Each may be None."""
        stored = {f.role: (f, data) for f, data in zip(self.workload.decoded, parts, strict=True)}
        mask = mask_classes(*stored[MASK_ROLE], size) if MASK_ROLE in stored else None
        if BOXES_ROLE not in stored:
            return mask, None, None
        corners = corners_of(value_of(*stored[BOXES_ROLE]))
        has_classes = CLASSES_ROLE in stored
        classes = value_of(*stored[CLASSES_ROLE]) if has_classes else np.zeros(len(corners), int)
        if self.workload.name == "eval":
            corners = np.vstack([corners, (0, 0, *size)])
            classes = np.append(classes, np.array(_WHOLE_PICTURE).astype(classes.dtype))
        return mask, corners, classes

    def made_views(self, parts: Any) -> tuple[tuple[int, int], list[Any]]:
        """The picture's size, and what each view gives: its picture, and its target."""
        with DECODING:
            picture = pillow_picture(self.workload.decoded[0], parts[0])
            stored = self.stored_targets(parts, picture.size)
        views, made = each_view(self.function), []
        for view in views:
            target = as_target(picture.size, *stored)
            with USER_FUNCTION:
                made.append(view(picture, target) if target else (view(picture), target))
        return picture.size, made

    def apply(self, parts: Any, draw: Draw | None) -> dict[str, Any]:
        if draw:
            self.generators.seed(draw)
        size, made = self.made_views(parts)
        listed, values = isinstance(self.function, list | tuple), dict[str, Any]()
        if any(isinstance(picture, list | tuple) for picture, _ in made):
            listed, made = True, [(own, target) for some, target in made for own in each_view(some)]
        if not made:
            raise ValueError("it gave an empty list")
        values[_VIEWS] = len(made)
        for number, (picture, target) in enumerate(made):
            view = number if listed else None
            name = output_name(self.workload.decoded[0].name, view, getattr(picture, "dtype", None))
            values[name] = _picture_array(picture)
            for field, value in self._target_values(target, size).items():
                values[output_name(field, view)] = value
        return values

    def _target_values(self, target: dict[str, Any], size: tuple[int, int]) -> dict[str, Any]:
        """Those that differ in length from sample to sample are in a tuple."""
        values: dict[str, Any] = {}
        if "mask" in target:
            values[self._names[MASK_ROLE]] = _picture_array(target["mask"])
        if "boxes" not in target:
            return values
        corners, classes = _picture_array(target["boxes"]), _picture_array(target["labels"])
        if len(corners) != len(classes):
            raise ValueError(f"it gave {len(corners)} boxes with {len(classes)} labels")
        upright = _as_corners(target["boxes"])
        if self.workload.name == "eval":
            if not len(classes) or classes[-1] != np.array(_WHOLE_PICTURE).astype(classes.dtype):
                raise ValueError("it dropped or changed the last box, which is the whole picture's")
            whole = (corners if upright is None else upright)[-1]
            values |= {PICTURE_BOX: whole, ORIGINAL_SIZE: np.array(size[::-1])}
            corners, classes = corners[:-1], classes[:-1]
        kept = slice(None) if upright is None else have_area(upright)[: len(corners)]
        values[self._names[BOXES_ROLE]] = (corners[kept],)
        if CLASSES_ROLE in self._names:
            values[self._names[CLASSES_ROLE]] = (classes[kept],)
        return values

    def store(self, values: dict[str, Any], position: int, out: Assembly) -> None:
        with COLLATING:
            count = values.pop(_VIEWS)
            if (usual := out.rows(_VIEWS, (count,), np.uint8).shape[1]) != count:
                raise ValueError(f"it gave {count} views, and {usual} for another in its batch")
            for name, value in values.items():
                if isinstance(value, tuple):
                    out.put(name, position, value[0].copy())
                else:
                    stacked_rows(out, name, value.shape, value.dtype)[position] = value

    def batch(self, outputs: dict[str, Any]) -> dict[str, Any]:
        return joined_views(super().batch({k: own for k, own in outputs.items() if k != _VIEWS}))


class BatchSeededTransform(PythonTransform, BatchSeededFunction):
    pass
