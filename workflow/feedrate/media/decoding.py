"""Opens an image with Pillow, and gives it the colours that every loader agrees on."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.durable import Buffer
from feedrate.limits import let_pillow_open_them
from feedrate.media.jpeg import read_header
from feedrate.media.orientation import Turn, from_exif
from feedrate.media.rgb import fit

_OPENERS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM", "TIFF", "JPEG2000", "AVIF")
_JPEG = ("JPEG", "MPO")


def open_stored(data: Buffer) -> tuple[Image.Image, Turn]:
    """With the values that the file has."""
    try:
        image = Image.open(io.BytesIO(data), formats=_OPENERS)
    except Image.DecompressionBombError:  # only then, as the process may be the user's
        let_pillow_open_them()
        image = Image.open(io.BytesIO(data), formats=_OPENERS)
    if image.format in _JPEG:
        return image, from_exif(read_header(data).exif)
    image.load()  # a PNG's EXIF may follow its pixels, and a TIFF turns itself as it loads
    return image, from_exif(image.info.get("exif"))


def open_image(data: Buffer) -> tuple[Image.Image, Turn]:
    """Ready for `to_rgb`, whole or cropped. Raises `rgb.NoRGB` if that would lose its content."""
    image, turn = open_stored(data)
    return image if image.format in _JPEG else fit(image, data)[0], turn


def to_rgb(image: Image.Image) -> Image.Image:
    """Deep images are scaled to 8 bits, as DALI does; Pillow would clip them. Alpha is dropped."""
    if image.mode.startswith(("I", "F")):
        scale = 255.0 if image.mode == "F" else 1 / 257
        grey = np.rint(np.nan_to_num(np.asarray(image)) * scale).clip(0, 255)
        image = Image.fromarray(grey.astype(np.uint8))
    elif image.mode == "P":
        image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")


def upright(data: Buffer) -> tuple[NDArray[np.uint8], bool]:
    """The whole picture, and whether its colours are plain RGB or grey, on which decoders agree."""
    image, turn = open_image(data)
    as_opened = image.format is not None
    return turn.apply(np.asarray(to_rgb(image))), as_opened and image.mode in ("RGB", "L")
