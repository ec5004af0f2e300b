"""Seeded pictures."""

import io

import numpy as np
from PIL import Image


def picture(seed: int, size: tuple[int, int] = (48, 36)) -> Image.Image:
    """Smooth, and with no symmetry, so that a wrong turn or crop shows."""
    patches = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def jpeg(seed: int, size: tuple[int, int] = (48, 36)) -> bytes:
    file = io.BytesIO()
    picture(seed, size).save(file, "JPEG")
    return file.getvalue()
