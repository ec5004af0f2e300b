"""Tells images from other files, and intact images from broken ones."""

import io
import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

from feedrate import limits
from feedrate.media import jpeg, tiff
from feedrate.storage import Location, read_range

ANIMATED = "animated"
# What a failed download leaves in the place of a file.
HTML_START = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)"
LFS_START = b"version https://git-lfs"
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
    """As `os.path.splitext` has it, at a third of the cost, which a scan pays thrice a file."""
    stem, _, extension = path.rpartition("/")[2].rpartition(".")
    return extension.lower() if stem.strip(".") else ""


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


class ImageCheck(NamedTuple):
    defect: str = ""  # why no loader can decode it
    # What decoding to 8-bit RGB does to it, such as STRETCHED, or in words what it would lose.
    rgb_issue: str = ""


def check(data: bytes) -> ImageCheck:
    """Decodes the image, as nothing else tells whether it is intact."""
    if problem := _not_an_image(data):
        return ImageCheck(problem)
    return _as_plain_jpeg(data) or _with_pillow(data)


def _not_an_image(data: bytes) -> str:
    if not data:
        return "an empty file"
    if media_of(data) is None:
        if re.match(HTML_START, data[:200]):
            return "an HTML page, not an image"
        if data.startswith(LFS_START):
            return "a Git LFS pointer, not an image: run git lfs pull"
        return f"not an image of a type that can be decoded (it starts with {data[:8].hex(' ')})"
    return ""


def _as_plain_jpeg(data: bytes) -> ImageCheck | None:
    import simplejpeg

    if not jpeg.read_header(data).scalable:
        return None
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        if excess := limits.too_many_pixels(width, height):
            return ImageCheck(excess)
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except (ValueError, KeyError) as error:
        # Pillow would paint the missing part grey. It decides on libjpeg's other complaints.
        return ImageCheck("a truncated JPEG") if "premature end" in str(error).lower() else None
    return ImageCheck()


def _with_pillow(data: bytes) -> ImageCheck:
    from PIL import Image, UnidentifiedImageError

    limits.let_pillow_open_them()
    broken = f"a broken {str(media_of(data)).upper()}"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            if excess := limits.too_many_pixels(*image.size):
                return ImageCheck(excess)
            image.load()
            return ImageCheck(rgb_issue=_rgb_issue(image, data))
    except Image.DecompressionBombError:
        return ImageCheck(limits.PAST_THE_PIXELS)
    except UnidentifiedImageError:
        if media_of(data) == "tiff" and (what := tiff.why_no_picture(io.BytesIO(data))):
            return ImageCheck(f"a TIFF of {what}, which is no picture: read it with kind: arrays")
        return ImageCheck(f"{broken}: its header cannot be read")
    except Exception as error:
        return ImageCheck(f"{broken}: {error}")


def _rgb_issue(image: Any, data: bytes) -> str:
    from feedrate.media import rgb

    try:
        adjustment = rgb.fit(image, data)[1]
    except rgb.NoRGB as refusal:
        return refusal.reason
    if not adjustment and image.format in ("GIF", "PNG", "WEBP", "AVIF"):
        with suppress(Exception):  # a later frame may be broken, and is never read
            return ANIMATED if image.is_animated else ""
    return adjustment


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height of an intact image, once it is turned as its EXIF says."""
    from feedrate.media.decoding import open_stored

    image, turn = open_stored(data)
    return turn.upright_size(*image.size)
