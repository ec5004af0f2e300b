"""JPEGs with about the sides and the bytes of ImageNet's, for a machine that has no photos."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_COUNT = 200
_SIZES = ((500, 375), (500, 333), (375, 500), (500, 375), (320, 240), (640, 480))


def _field(random: np.random.Generator, size: tuple[int, int], slope: float) -> NDArray[np.float64]:
    """Noise whose amplitude falls with its frequency, as that of natural scenes does."""
    width, height = size
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / width
    spectrum = np.fft.rfft2(random.standard_normal((height, width))) / frequency**slope
    field = np.fft.irfft2(spectrum, (height, width))
    return (field - field.mean()) / field.std()


def write(folder: Path) -> None:
    folder.mkdir(parents=True)
    for number in range(_COUNT):
        random, size = np.random.default_rng(number), _SIZES[number % len(_SIZES)]
        shapes = 30 * np.sign(_field(random, size, 2.2))  # sharp edges
        brightness = 120 + shapes + 35 * _field(random, size, random.uniform(1.0, 1.4))
        colours = [128 + 12 * _field(random, size, 1.5) for _ in range(2)]
        pixels = np.stack([brightness, *colours], -1).clip(0, 255).astype(np.uint8)
        picture = Image.frombytes("YCbCr", size, pixels.tobytes())
        # Most of ImageNet has its colours at full resolution.
        picture.save(folder / f"{number}.jpg", quality=91, subsampling=0 if number % 4 else 2)
