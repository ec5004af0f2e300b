"""How large a variant's images will be, judged before any is encoded."""

from contextlib import suppress
from functools import cache

from feedrate.formats.variants import ORIGINAL, Variant
from feedrate.sources.folder import Survey

_BYTES_A_PIXEL = {"jpeg": 0.4, "png": 1.7, "pixels": 3.0}  # of photographs
_USUAL = (500, 375, 107_000)  # ImageNet's width, height and bytes


@cache
def _headers(examples: tuple[tuple[str, int], ...]) -> list[tuple[int, int, int]]:
    from PIL import Image

    found = []
    for path, size in examples:
        with suppress(Exception), Image.open(path) as image:  # the scan will name a broken one
            found.append((image.width, image.height, size))
    return found or [_USUAL]


def image_bytes(variant: Variant, survey: Survey) -> float:
    """The mean size of one."""
    mean = survey.bytes / survey.files
    if variant.images == ORIGINAL:
        return mean
    headers = _headers(survey.examples)
    pixels = sum(
        width * height * min(1.0, (variant.short_side or width) / min(width, height)) ** 2
        for width, height, _ in headers
    )
    # Shrunk images are of one size whatever the source's were.
    among = len(headers) if variant.short_side else sum(size for *_, size in headers) / mean
    return _BYTES_A_PIXEL[variant.images] * pixels / among
