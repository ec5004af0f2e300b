"""The picture that a loader should have made: decoded in full, and then cropped and resized."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.errors import Wrong
from feedrate.media.decoding import upright
from feedrate.media.orientation import Crop
from feedrate.workloads.checking import (
    Delivered,
    Likeness,
    present_output,
    psnr,
    same,
    stored_value,
)
from feedrate.workloads.ops import (
    CentreCrop,
    Flip,
    Op,
    RandomResizedCrop,
    ResizedCrop,
    implementations,
)
from feedrate.workloads.pictures.crops import output_size
from feedrate.workloads.spec import BOXES_ROLE, Input, Workload

BILINEAR, AREA = "bilinear", "area"  # the filters that a crop may be resized with


def _resized_crop(whole: NDArray[Any], op: ResizedCrop, sample: Delivered) -> NDArray[Any]:
    x, y, width, height, _ = sample.choice
    window, size = whole[y : y + height, x : x + width], (op.size, op.size)
    if sample.resampling == AREA:
        import cv2

        return cv2.resize(np.ascontiguousarray(window), size, None, 0, 0, cv2.INTER_AREA)
    return np.asarray(Image.fromarray(window).resize(size, Image.Resampling.BILINEAR))


def _centre(whole: NDArray[Any], op: CentreCrop, sample: Delivered) -> NDArray[Any]:
    if sample.choice != Crop(*op.choose(float, (whole.shape[1], whole.shape[0]))):
        raise Wrong(f"the crop of {sample.name} is not its centre")
    return _resized_crop(whole, op, sample)


REFERENCE_OPS: dict[type[Op], Callable[[NDArray[Any], Any, Delivered], NDArray[Any]]] = {
    RandomResizedCrop: _resized_crop,
    CentreCrop: _centre,
    Flip: lambda pixels, op, sample: pixels[:, ::-1] if sample.choice.flip else pixels,
}


def check_picture(workload: Workload, sample: Delivered) -> Likeness:
    (image, *objects), size = workload.decoded, output_size(workload.ops)
    if (made := present_output(image, sample, "uint8", (3, size, size))) is None:
        return Likeness()
    data = sample.stored[image.name]
    expected, plain = (data, True) if isinstance(data, np.ndarray) else upright(data)
    steps = implementations(REFERENCE_OPS, workload.ops, "the check")
    for step, op in zip(steps, workload.ops, strict=True):
        expected = step(expected, op, sample)
    if objects:
        _check_boxes(objects, size, sample)
    return Likeness(psnr(made.transpose(1, 2, 0), expected), plain)


def _check_boxes(inputs: list[Input], size: int, sample: Delivered) -> None:
    crop, boxes, kept = sample.choice, [], []
    objects = {field.name: stored_value(field, sample.stored[field.name]) for field in inputs}
    name = next(field.name for field in inputs if field.role == BOXES_ROLE)
    for number, (x, y, width, height) in enumerate(objects.pop(name).tolist()):
        xs = [min(max((edge - crop.x) / crop.width, 0), 1) for edge in (x, x + width)]
        ys = [min(max((edge - crop.y) / crop.height, 0), 1) for edge in (y, y + height)]
        xs = [1 - edge for edge in reversed(xs)] if crop.flip else xs
        box = (size * np.array([xs[0], ys[0], xs[1], ys[1]])).astype(np.float32)
        if box[2] > box[0] and box[3] > box[1]:
            boxes.append(box)
            kept.append(number)
    given, expected = sample.output(name).numpy(), np.reshape(boxes, (-1, 4))
    fits = given.shape == expected.shape and np.allclose(given, expected, atol=0.01)
    if not fits or not all(same(sample.output(key), own[kept]) for key, own in objects.items()):
        raise Wrong(f"the boxes of {sample.name} did not move with its crop and flip")
