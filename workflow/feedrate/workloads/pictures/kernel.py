"""Calls native/pictures.c, which decodes JPEGs without the GIL, on Pillow's libjpeg-turbo."""

import ctypes
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from feedrate import native
from feedrate.media.orientation import Crop, Turn
from feedrate.workloads.blobs import Blobs

# What the kernel did with a picture. `stored` is its crop before EXIF turns it. `turn` makes the
# resized part upright: whether its columns are reversed, its rows are, and its axes then swapped.
PLAN = np.dtype([("stored", "i4", 4), ("turn", "i4", 3), ("state", "i4")])
REFUSED, MADE, POSTPONED = range(3)
NO_CROP = Crop(0, 0, 0, 0)

_FUNCTIONS = (
    "std_error CreateDecompress destroy_decompress mem_src read_header start_decompress "
    "crop_scanline skip_scanlines read_scanlines"
).split()


@cache
def libjpeg() -> NDArray[np.uint64] | None:
    """The table of its functions, for the kernels."""
    from PIL import _imaging

    try:
        pillow = ctypes.CDLL(_imaging.__file__)  # which also finds what it is linked with
        found = [ctypes.cast(pillow[f"jpeg_{name}"], ctypes.c_void_p).value for name in _FUNCTIONS]
    except (AttributeError, OSError):
        found = []
    if found and native.load("pictures").meet_library(table := np.array([*found, 0, 0], np.uint64)):
        return table
    message = "feedrate decodes JPEGs more slowly, as this Pillow is not linked with libjpeg-turbo"
    warnings.warn(message, stacklevel=1)
    return None


def available() -> bool:
    return libjpeg() is not None


def upright_sizes(files: Blobs) -> list[list[int]]:
    """Each one's width and height, or zeros if the kernel does not take it."""
    sizes = np.zeros((len(files), 2), np.int32)
    # It takes microseconds, and getting the GIL back from a training loop can take milliseconds.
    native.load("pictures", keep_gil=True).read_sizes(
        files.memory, files.lengths, len(files), sizes
    )
    return sizes.tolist()


def make_pictures(
    files: Blobs, crops: Sequence[Crop], scaled: bool, out: NDArray[np.uint8], postpone: int = 0
) -> tuple[NDArray[np.void], float]:
    """Resizes each crop into its row of `out`. Gives the plans, and the CPU time of resizing.

    Those of the first `postpone` that suit a GPU's decoder are only planned.
    """
    count, side = len(files), out.shape[1]
    if out.shape != (count, side, side, 3) or len(crops) != count:
        raise ValueError("each picture needs a crop and a square row")
    boxes, plans = np.fromiter(chain(*crops), np.int32, 5 * count), np.zeros(count, PLAN)
    spent_ns = native.load("pictures").make_pictures(
        libjpeg(), files.memory, files.lengths, count, boxes, side, scaled, postpone, plans, out
    )
    return plans, spent_ns / 1e9


def resize_crop(pixels: NDArray[np.uint8], turn: Turn, crop: Crop, out: NDArray[np.uint8]) -> None:
    """Of RGB pixels as they are stored, into a square. The crop is in the upright picture."""
    height, width, _ = pixels.shape
    if pixels.strides[1:] != (3, 1) or out.shape != (len(out), len(out), 3):
        raise ValueError("a picture needs whole rows of RGB, and a square to go into")
    rows, sizes = ctypes.c_void_p(pixels.ctypes.data), (pixels.strides[0], width, height)
    how = np.array([*crop, *turn], np.int32)
    if not native.load("pictures").resize_crop(rows, *sizes, how, len(out), out):
        raise ValueError(f"{crop} does not lie in a picture of {width} × {height}")
