"""What a transform starts from, and what goes with the picture: its mask and its boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.media.decoding import open_image, open_stored, to_rgb
from feedrate.media.masks import class_numbers
from feedrate.media.orientation import UPRIGHT
from feedrate.workloads.arrays import stored_array
from feedrate.workloads.spec import Input

PICTURE_BOX, ORIGINAL_SIZE = "picture_box", "original_size"  # in the batches of detection's `eval`
IGNORED = 255  # in a mask
Corners = NDArray[np.float64]  # of boxes: left, top, right and bottom


def picture_channels(field: Input) -> int:
    """Files become RGB, as in ImageFolder. A grey array stays grey, as in torchvision's MNIST."""
    shape = field.shape or (0, 0, 3)
    return 3 if len(shape) == 3 and shape[2 if shape[2] in (1, 3) else 0] == 3 else 1


def pillow_picture(field: Input, data: Any) -> Image.Image:
    """Upright."""
    if data is None:
        raise ValueError(f"it has no {field.name}")
    if field.kind == "array" or isinstance(data, np.ndarray):
        pixels = data if isinstance(data, np.ndarray) else stored_array(field, data)
        pixels = pixels.reshape(field.shape or pixels.shape)
        if pixels.ndim == 3 and pixels.shape[2] not in (1, 3):
            pixels = np.moveaxis(pixels, 0, -1)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image, turn = open_image(data)
    (image := to_rgb(image)).load()
    if turn != UPRIGHT:
        return Image.fromarray(turn.apply(np.asarray(image)))
    return image


def mask_classes(field: Input, data: Any, size: Sequence[int]) -> NDArray[Any]:
    """uint8, or int32 if the file has more bits. `size` is the picture's width and height."""
    if data is None:  # as in a test split
        return np.full([*size][::-1], IGNORED, np.uint8)
    if field.kind == "array" or isinstance(data, np.ndarray):
        classes = data if isinstance(data, np.ndarray) else stored_array(field, data)
    else:
        image, turn = open_stored(data)
        numbers = class_numbers(image)
        classes = turn.apply(np.asarray(image) if numbers is None else numbers)
    if classes.ndim != 2 or classes.dtype.kind not in "biu":
        raise ValueError(
            f"its {field.name} is {classes.dtype} {list(classes.shape)}, and must hold one class "
            "number for each pixel, in grey or with a palette"
        )
    if classes.shape[::-1] != tuple(size):
        raise ValueError(
            f"its {field.name} has {classes.shape[1]} × {classes.shape[0]} pixels, and its picture "
            f"{size[0]} × {size[1]}"
        )
    return classes.astype(np.uint8 if classes.dtype in (np.uint8, np.bool_) else np.int32)


def corners_of(stored: NDArray[Any]) -> Corners:
    """From x, y, width and height."""
    corners = np.array(stored, np.float64).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return corners


def have_area(corners: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1]))
