"""What the checks of all contents share. A check works a sample out anew, and compares."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import Wrong
from feedrate.workloads.spec import Input

LEAST_DB = 30.0  # of likeness to the reference


@dataclass(frozen=True)
class Delivered:
    """One sample of a batch."""

    name: str  # quoted
    stored: dict[str, Any]  # by input: its bytes, or what a library has parsed of them
    choice: Any  # what the loader says that it chose at random
    batch: Mapping[str, Any]
    position: int
    resampling: str  # the filter that pictures were resized with

    def output(self, name: str) -> Any:
        return self.batch[name][self.position]

    def view_output(self, view: int | None, name: str) -> Any:
        """`view` is None where the batch has no list of views."""
        return self.output(name) if view is None else self.batch[name][view][self.position]


@dataclass(frozen=True)
class Likeness:
    db: float | None = None  # of its pictures
    plain_colours: bool = True  # RGB or grey, on which all decoders agree


def stored_value(field: Input, data: Any) -> Any:
    """By NumPy's own parser, and not by that of the decoders."""
    if isinstance(data, list):
        return [stored_value(field, frame) for frame in data]
    if data is None or isinstance(data, np.ndarray):
        return data if data is None or field.shape is None else data.reshape(field.shape)
    if field.kind == "bytes":
        return bytes(data)
    if field.shape is None:
        return np.load(io.BytesIO(data), allow_pickle=False)
    return np.frombuffer(bytes(data), field.dtype).reshape(field.shape)


def same(made: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return len(made) == len(expected) and all(map(same, made, expected))
    if not isinstance(expected, np.ndarray):
        return made == expected
    made = np.asarray(made)
    return made.dtype == expected.dtype and np.array_equal(made, expected, equal_nan=True)


def present_output(field: Input, sample: Delivered, dtype: str, shape: tuple[int, ...]) -> Any:
    """As an array, or None where the sample lacks the field."""
    made = sample.output(field.name)
    if (sample.stored[field.name] is None) != (made is None):
        raise Wrong(f"the {field.name} of {sample.name} is absent on one side only")
    if made is None:
        return None
    if ((array := np.asarray(made)).dtype.name, array.shape) != (dtype, shape):
        raise Wrong(
            f"a batch is not {dtype} [N, {', '.join(map(str, shape))}], but has samples of "
            f"{array.dtype.name} {list(array.shape)}"
        )
    return array


def psnr(one: NDArray[Any], other: NDArray[Any]) -> float:
    """Peak signal-to-noise ratio in dB; 100 for equal pictures."""
    error = float(np.mean(np.square(one.astype(np.float32) - other)))
    return min(100.0, 10 * math.log10(255**2 / error)) if error else 100.0
