"""JPEGs by the dozen, without the GIL: native/pictures.c, on the libjpeg-turbo inside Pillow."""

import ctypes
import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate import native
from feedrate.workloads import image
from feedrate.workloads.raw import Blobs

# What was chosen for a picture. `turn` makes the resized part upright: whether its columns are
# reversed, its rows are, and its axes are then swapped.
PLAN = np.dtype([("crop", "i4", 5), ("stored", "i4", 4), ("turn", "i4", 3), ("state", "i4")])
REFUSED, MADE, POSTPONED = range(3)

_FUNCTIONS = (
    "std_error CreateDecompress destroy_decompress mem_src read_header start_decompress "
    "crop_scanline skip_scanlines read_scanlines"
).split()


class Made(NamedTuple):
    plans: NDArray[np.void]
    resizing_s: float  # of CPU time


@cache
def libraries() -> tuple[native.Kernel, NDArray[np.uint64]] | None:
    """The kernel, and the table of libjpeg's functions that it is to be given."""
    from PIL import _imaging

    if not (kernel := native.load("pictures")):
        return None
    try:
        pillow = ctypes.CDLL(_imaging.__file__)  # which also finds what it is linked with
        found = [ctypes.cast(pillow[f"jpeg_{name}"], ctypes.c_void_p).value for name in _FUNCTIONS]
    except (AttributeError, OSError):
        found = []
    if found and kernel.meet_library(library := np.array([*found, 0, 0], np.uint64)):
        return kernel, library
    message = "feedrate decodes JPEGs more slowly, as this Pillow is not linked with libjpeg-turbo"
    warnings.warn(message, stacklevel=1)
    return None


def available() -> bool:
    return libraries() is not None


def make(files: Blobs, keys: Any, scaled: bool, out: image.Pixels, postpone: int = 0) -> Made:
    """Crop and resize each into its row of `out`, unless its plan says otherwise.

    Those of the first `postpone` that suit a GPU's decoder are only planned.
    """
    count, plans = len(files), np.zeros(len(files), PLAN)
    if not (found := libraries()):
        return Made(plans, 0.0)
    if out.shape != (count, *image.SHAPE) or (keys is not None and len(keys) != count):
        raise ValueError("each picture needs a key and a row")
    kernel, library = found
    given = (files.memory, files.lengths, count, keys, scaled, postpone)
    return Made(plans, kernel.make_pictures(library, *given, plans, out) / 1e9)
