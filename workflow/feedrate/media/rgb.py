"""Keeps a picture's content on its way to 8-bit RGB, or says why it cannot be kept."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.durable import Buffer
from feedrate.errors import Unsupported
from feedrate.records.roles import COMPOSITED, OWN_DECODING, STRETCHED

_FEWEST_LEVELS = 32  # of 256
_OVERSHOOT = 0.1  # past 0 and 1, as resampling leaves it
_SUBFILE, _BITS, _SAMPLES = 254, 258, 277  # TIFF tags
_OVERVIEW_OR_MASK = 0b101
_SAME, _ALIKE = 8, 24  # levels of grey


class NoRGB(Unsupported):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"it {self.reason}, which 8-bit RGB cannot hold. {OWN_DECODING}"


def _check_tiff(image: Any, data: Buffer) -> None:
    if (bands := image.tag_v2.get(_SAMPLES, 1)) > len(image.getbands()):
        raise NoRGB(f"has {bands} bands")
    if not image.is_animated:
        return
    second: Any = Image.open(io.BytesIO(data))
    with suppress(SyntaxError, OSError, ValueError, EOFError):  # as for the masks that GDAL adds
        second.seek(1)
        smaller = 2 * second.width * second.height <= image.width * image.height
        if not smaller and not second.tag_v2.get(_SUBFILE, 0) & _OVERVIEW_OR_MASK:
            raise NoRGB("has several pages")


def _check_last_band(image: Image.Image) -> None:
    """Writers of TIFF call any further band alpha. A true one is mostly clear or opaque."""
    counts = image.getchannel("A").histogram()
    if max(counts) < sum(counts) and not (
        counts[255] and counts[0] + counts[255] > sum(counts) / 2
    ):
        raise NoRGB(f"has {len(image.getbands())} bands")


def _stretched(values: NDArray[Any], full: float) -> Image.Image | None:
    """None where scaling `full` to 255 keeps enough levels, or all that there are."""
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    spare = _OVERSHOOT if full == 1 else 0
    if low < -spare or high > full + spare:
        raise NoRGB(f"has values from {low:g} to {high:g}, outside 0 to {full}")
    if not 0 < (high - low) * 255 / full < _FEWEST_LEVELS:
        return None
    if full > 1 and not (values % 257).any():
        return None
    levels = np.nan_to_num((values - np.float64(low)) * (255 / (high - low)))
    return Image.fromarray(np.rint(levels).astype(np.uint8))


def _may_have_deep_colours(image: Any, data: Buffer) -> bool:
    """Of which Pillow keeps only the upper 8 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(_BITS, ())
    if image.format == "PPM":
        return len(data) >= 6 * image.width * image.height
    return image.format == "JPEG2000" or (image.format == "PNG" and data[24] == 16)


def _stretched_colours(image: Image.Image, data: Buffer) -> Image.Image | None:
    if np.ptp(np.asarray(image)[..., :3]) > _FEWEST_LEVELS:
        return None
    import cv2

    deep = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if deep is None or deep.dtype != np.uint16 or deep.shape[1::-1] != image.size:
        return None
    if (made := _stretched(deep[..., 2::-1], 65535)) and image.mode == "RGBA":
        made.putalpha(image.getchannel("A"))
    return made


def _share(counts: list[int], level: int, within: int) -> float:
    return sum(counts[max(level - within, 0) : level + within + 1]) / sum(counts)


def _composited(image: Image.Image) -> Image.Image | None:
    """None unless dropping alpha would leave much of the picture on a ground of its own colour."""
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    alpha = image.getchannel("A")
    low, high = map(int, alpha.getextrema())  # type: ignore[arg-type]
    if low == high:
        return None
    grey, hidden = image.convert("L"), [255 * (2 * n < low + high) for n in range(256)]
    behind = grey.histogram(alpha.point(hidden))
    shown = [whole - part for whole, part in zip(grey.histogram(), behind, strict=True)]
    ground = behind.index(max(behind))
    if _share(behind, ground, _SAME) < 0.9 or _share(shown, ground, _ALIKE) < 0.25:
        return None
    level = next((n for n in (255, 0) if _share(shown, n, _ALIKE) < 0.05), 128)
    made = Image.new("RGB", image.size, (level,) * 3)
    made.paste(image, mask=alpha)
    return made


def fit(image: Image.Image, data: Buffer) -> tuple[Image.Image, str]:
    """A loaded picture whose content `to_rgb` keeps, and what was done to it. Raises `NoRGB`."""
    if image.format == "TIFF":
        _check_tiff(image, data)
    if image.mode in ("LA", "RGBA") and image.format in ("TIFF", "JPEG2000", None):
        _check_last_band(image)
    if image.mode.startswith(("I", "F")):
        made = _stretched(np.asarray(image), 1 if image.mode == "F" else 65535)
        return (made, STRETCHED) if made else (image, "")
    done = ""
    if _may_have_deep_colours(image, data) and (made := _stretched_colours(image, data)):
        image, done = made, STRETCHED
    if image.has_transparency_data and (made := _composited(image)):
        image, done = made, done or COMPOSITED
    return image, done
