"""Small C kernels, for loops that would otherwise hold the GIL once a sample.

The install builds them. Each has a slower twin in Python, for where none can be built.
"""

import ctypes
import os
import threading
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.errors import describe
from feedrate.native import build

_building = threading.Lock()


def argument(value: Any) -> Any:
    """Made once, it spares the work in each call. The caller must then keep an array alive."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a kernel takes only arrays that are in one piece")
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_int64(int(value)) if isinstance(value, int | np.integer | np.bool_) else value


class Kernel:
    """Its functions take arrays, bytes, None and 64-bit integers, and run without the GIL."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = getattr(self._library, name)
        function.restype = ctypes.c_int64

        def call(*values: Any) -> int:
            return function(*map(argument, values))

        setattr(self, name, call)
        return call


def _find(name: str) -> Kernel:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders, problem = (build.BUILT, Path(home, "feedrate")), OSError()
    for folder in folders:
        try:
            return Kernel(folder / build.file_name(name))
        except OSError:
            continue
    for folder in folders:  # a checkout that has changed, or that was never installed
        try:
            return Kernel(build.build(name, folder))
        except OSError as error:
            problem = error
    raise problem


@cache
def load(name: str) -> Kernel | None:
    """The kernel of `<name>.c`; or None, after a warning."""
    try:
        with _building:
            return _find(name)
    except OSError as error:
        warnings.warn(
            f"feedrate runs slower without its {name} kernel, which cannot be built: "
            f"{describe(error)}. Install feedrate with pip, or run pip install ziglang.",
            stacklevel=2,
        )
        return None
