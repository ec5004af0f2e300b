"""Opens an image with Pillow, and gives it the colours that every loader agrees on."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate import jpeg, limits
from feedrate.durable import Buffer
from feedrate.workloads import orientation

_OPENERS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM", "TIFF", "JPEG2000", "AVIF")


def open_image(data: Buffer) -> tuple[Image.Image, orientation.Turn]:
    try:
        image = Image.open(io.BytesIO(data), formats=_OPENERS)
    except Image.DecompressionBombError:  # only then, as the process may be the user's
        limits.let_pillow_open_them()
        image = Image.open(io.BytesIO(data), formats=_OPENERS)
    if image.format in ("JPEG", "MPO"):
        return image, orientation.from_exif(jpeg.read_header(data).exif)
    image.load()  # a PNG's EXIF may follow its pixels, and a TIFF turns itself as it loads
    return image, orientation.from_exif(image.info.get("exif"))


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
    return turn.apply(np.asarray(to_rgb(image))), image.mode in ("RGB", "L")
