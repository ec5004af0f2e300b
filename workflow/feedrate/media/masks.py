"""A segmentation mask's class numbers, and whether a picture looks like one."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

HAS_COLOURS = "has colours, and no class numbers"
_JPEG_TINT = 24  # levels by which a grey JPEG that was saved as RGB differs among its channels
_FEW_VALUES, _FLAT, _TWO_TONE = 48, 0.9, 0.93


def class_numbers(image: Image.Image) -> NDArray[Any] | None:
    """Its palette's indices or its grey levels, also where these were saved as RGB."""
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        return pixels
    if "A" in image.getbands():
        if (pixels[..., -1] != 255).any():
            return None
        pixels = pixels[..., :-1]
    tint = _JPEG_TINT if image.format == "JPEG" else 0
    differs = (np.abs(pixels[..., 1:].astype(np.int16) - pixels[..., :1]) > tint).any()
    return None if differs else np.ascontiguousarray(pixels[..., pixels.shape[2] // 2])


def looks_like_mask(image: Image.Image) -> bool:
    """Whether it has few values, or flat regions, or is nearly all black and white."""
    if image.mode.startswith(("I", "F")):
        return len(np.unique(np.asarray(image))) <= _FEW_VALUES
    if image.getcolors(_FEW_VALUES):
        return True
    grey = np.asarray(image.convert("L"))
    if image.format != "JPEG" and image.getcolors(256) and grey.shape[1] > 1:
        return bool((grey[:, 1:] == grey[:, :-1]).mean() > _FLAT) or _is_two_tone(grey)
    return _is_two_tone(grey) and class_numbers(image) is not None


def _is_two_tone(grey: NDArray[Any]) -> bool:
    return bool(((grey < 16) | (grey > 239)).mean() > _TWO_TONE)


def holds_small_numbers(image: Image.Image) -> bool:
    """As a mask of classes does, and no picture that is meant to be looked at."""
    numbers = class_numbers(image)
    if numbers is None or image.mode == "1" or image.format in ("JPEG", "GIF"):
        return False
    values = np.unique(numbers)
    values = values[values != 255]
    return len(values) > 1 and values[-1] < _FEW_VALUES and image.mode != "P"


def numbered(image: Image.Image, colours: list[tuple[int, int, int]]) -> bytes:
    """A mask of these colours, as a PNG with a palette. Raises ValueError at any other colour."""
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int32), 2, 0)
    keys = np.array([r << 16 | g << 8 | b for r, g, b in colours])
    order, pixels = np.argsort(keys, kind="stable"), red << 16 | green << 8 | blue
    numbers = order[np.searchsorted(keys[order], pixels).clip(max=len(keys) - 1)]
    if len(unknown := pixels[keys[numbers] != pixels]):
        raise ValueError(f"has the colour {tuple(int(unknown[0]).to_bytes(3))}, which no class has")
    made, file = Image.fromarray(numbers.astype(np.uint8)), io.BytesIO()
    made.putpalette([level for colour in colours for level in colour])
    made.save(file, "PNG", bits=8, exif=image.getexif())
    return file.getvalue()
