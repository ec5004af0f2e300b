"""Small C kernels, for loops that would otherwise hold the GIL once a sample.

The install builds them.
"""

import ctypes
import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError
from feedrate.native import build


def argument(value: Any) -> Any:
    """Made once, it spares the work in each call. The caller must then keep an array alive."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a kernel takes only arrays that are in one piece")
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_int64(int(value)) if isinstance(value, int | np.integer | np.bool_) else value


class Kernel:
    """Its functions take arrays, bytes, None and 64-bit integers, and run without the GIL."""

    def __init__(self, path: Path, keep_gil: bool = False) -> None:
        self._library = (ctypes.PyDLL if keep_gil else ctypes.CDLL)(str(path))

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = getattr(self._library, name)
        function.restype = ctypes.c_int64

        def call(*values: Any) -> int:
            return function(*map(argument, values))

        setattr(self, name, call)
        return call


@cache
def load(name: str, keep_gil: bool = False) -> Kernel:
    """The kernel of `<name>.c`."""
    path = build.BUILT / build.file_name(name)
    if not path.exists():
        raise FeedrateError(
            f"feedrate's C kernels are not built for this version and machine. "
            f"Run: python -P {shlex.quote(build.__file__)}"
        )
    return Kernel(path, keep_gil)
