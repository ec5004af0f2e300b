"""TIFF files that are no pictures, but arrays: those with many bands or pages."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from feedrate import limits
from feedrate.errors import BadSample, describe

EXTENSIONS = ("tif", "tiff")
_CMYK, _ALPHA = 5, (1, 2)  # as the tags have them


@contextmanager
def first_series(file: Path | BinaryIO) -> Iterator[Any]:
    """Its pages of full size, as tifffile joins them."""
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    with tifffile.TiffFile(file) as opened:
        if not opened.series:
            raise ValueError("it has no page")
        yield opened.series[0]


def why_no_picture(file: Path | BinaryIO) -> str:
    """Such as "13 bands". Empty for what Pillow shows whole, and for what is no TIFF."""
    with suppress(Exception), first_series(file) as series:
        page, bands = series.keyframe, series.keyframe.samplesperpixel
        if (pages := math.prod(series.shape) // math.prod(page.shape)) > 1:
            return f"{pages} pages"
        has_alpha = bands in (2, 4) and any(extra in _ALPHA for extra in page.extrasamples)
        colours = bands - has_alpha - (page.photometric == _CMYK)
        is_deep = page.dtype.itemsize > 1 and (page.planarconfig != 1 or page.dtype != "uint16")
        if colours not in (1, 3) or (
            bands > 1 and (is_deep or (page.photometric < 2 and colours > 1))
        ):
            return f"{bands} bands of {page.dtype}"
    return ""


def are_arrays(files: Sequence[Any]) -> bool:
    """Whether most of these paths or open files are such TIFFs."""
    named = [
        file for file in files if str(getattr(file, "name", "a.tif")).lower().endswith(EXTENSIONS)
    ]
    return 2 * sum(bool(why_no_picture(file)) for file in named) > len(files)


def read_array(path: Path) -> Any:
    """With the axes that the file has."""
    try:
        with first_series(path) as series:
            limits.check_sample(math.prod(series.shape) * series.dtype.itemsize)
            check_whole(series, path.stat().st_size)
            return series.asarray(maxworkers=1)
    except BadSample:
        raise
    except Exception as error:
        raise BadSample(f"is a broken TIFF: {describe(error)[:200]}") from None


def check_whole(series: Any, size: int) -> None:
    """tifffile would fill what is missing with zeros."""
    for page in series.pages:
        if page is None or any(
            at + n > size for at, n in zip(page.dataoffsets, page.databytecounts, strict=True)
        ):
            raise BadSample("is a TIFF that is cut short")
