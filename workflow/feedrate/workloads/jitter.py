"""Colour jitter as one affine map of RGB, so that every loader can do the very same."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_GREY = 128
STEPS = 2**12  # in a weight of 1. The largest weight still fits in 16 bits.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
# Each weight's part that stays, that goes with the cosine of the hue, and that goes with its sine.
_PARTS = np.stack(
    [
        _FROM_YIQ[:, :1] @ _TO_YIQ[:1],
        _FROM_YIQ[:, 1:] @ _TO_YIQ[1:],
        _FROM_YIQ[:, 1:] @ np.array([[0, 1], [-1, 0]]) @ _TO_YIQ[1:],
    ],
    axis=-1,
).tolist()


class Jitter(NamedTuple):
    brightness: float = 1.0
    contrast: float = 1.0  # about middle grey
    saturation: float = 1.0
    hue: float = 0.0  # degrees

    @property
    def matrix(self) -> NDArray[np.float64]:
        """Three rows of three weights and an offset."""
        angle = math.radians(self.hue)
        cos, sin = self.saturation * math.cos(angle), self.saturation * math.sin(angle)
        turned = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ _TO_YIQ
        offset = np.full((3, 1), _GREY * (1 - self.contrast))
        return self.brightness * np.hstack([self.contrast * turned, offset])

    @property
    def in_steps(self) -> list[int]:
        """The matrix times `STEPS`, row by row. NumPy would hold the GIL for longer."""
        angle, scale = math.radians(self.hue), STEPS * self.brightness * self.contrast
        cos, sin = self.saturation * math.cos(angle), self.saturation * math.sin(angle)
        offset, steps = round(STEPS * self.brightness * _GREY * (1 - self.contrast)), []
        for row in _PARTS:
            steps += [*(round(scale * (a + b * cos + c * sin)) for a, b, c in row), offset]
        return steps


UNCHANGED = Jitter()
