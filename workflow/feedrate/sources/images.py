"""Tells images from other files, and sound images from broken ones."""

import io
import os
import re
import warnings

from feedrate import jpeg, limits
from feedrate.storage import Location, read_range

_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "pnm": rb"P[1-6]\s+[#0-9]",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "avif": rb"....ftypavi[fs]",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (media.encode(), pattern) for media, pattern in _SIGNATURES.items()),
    re.DOTALL,
)
_IMAGE_EXTENSIONS = set(
    "avif bmp dib gif heic heif j2c j2k jfif jp2 jpe jpeg jpf jpg jpx jxl mpo pbm pgm png pnm ppm "
    "tif tiff webp".split()
)
# Often there is one of these for each image, and opening them all would double the scan.
_OTHER_EXTENSIONS = set("cls csv json jsonl lst md npy parquet py tsv txt xml yaml yml".split())


def _extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def named_like_image(path: str) -> bool:
    return _extension(path) in _IMAGE_EXTENSIONS


def named_like_other(path: str) -> bool:
    return _extension(path) in _OTHER_EXTENSIONS


def media_of(data: bytes) -> str | None:
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None


def is_image(root: Location, path: str) -> bool:
    """By its name, or where that does not tell, by its first bytes."""
    if named_like_image(path):
        return True
    try:
        return not named_like_other(path) and media_of(read_range(root / path, 0, 32)) is not None
    except OSError:
        return False


def defect(data: bytes) -> str | None:
    """Why these bytes would stop a training run, or None. Only decoding them can tell."""
    import simplejpeg
    from PIL import Image, UnidentifiedImageError

    if not data:
        return "an empty file"
    media = media_of(data)
    if media is None:
        if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", data[:200], re.I):
            return "an HTML page, not an image"
        if data.startswith(b"version https://git-lfs"):
            return "a Git LFS pointer, not an image: run git lfs pull"
        return f"not an image of a type that can be decoded (it starts with {data[:8].hex(' ')})"
    if jpeg.read_header(data).scalable:
        try:
            height, width, *_ = simplejpeg.decode_jpeg_header(data)
            if excess := limits.too_many_pixels(width, height):
                return excess
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
        except (ValueError, KeyError) as error:
            # Pillow would paint the missing part grey. It judges libjpeg's other complaints.
            if "premature end" in str(error).lower():
                return "a truncated JPEG"
        else:
            return None
    limits.let_pillow_open_them()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            if excess := limits.too_many_pixels(*image.size):
                return excess
            image.load()
    except Image.DecompressionBombError:
        return limits.PAST_THE_PIXELS
    except UnidentifiedImageError:
        return f"a broken {media.upper()}: its header cannot be read"
    except Exception as error:
        return f"a broken {media.upper()}: {error}"
    return None


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height of a sound image, once it is turned as its EXIF says."""
    from feedrate.workloads.opening import open_image

    image, turn = open_image(data)
    return turn.upright_size(*image.size)
