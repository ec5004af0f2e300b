"""Seeded pictures with ImageNet's dimensions and file sizes, made offline."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from feedrate.console import Progress
from feedrate.durable import store
from feedrate.sources.summary import SourceSummary

SUMMARY = SourceSummary("demo 2", files=192, bytes=23_000_000)

_CLASSES = ("amber", "azure", "coral", "indigo", "lime", "olive", "plum", "teal")
# Measured on 1,000 ImageNet training images, one from each class: the common dimensions by their
# share, with one entry each for the smaller and larger ones, and quantiles of bytes per pixel.
_DIMENSIONS = {
    (500, 375): 0.33,
    (500, 333): 0.21,
    (375, 500): 0.09,
    (333, 500): 0.05,
    (500, 500): 0.02,
    (320, 240): 0.17,
    (640, 480): 0.10,
    (1024, 768): 0.03,
}
_QUANTILES = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)
_BYTES_PER_PIXEL = (0.10, 0.15, 0.32, 0.57, 0.79, 1.10, 1.26)
_SUBSAMPLED_SHARE = 0.22


def make_demo(folder: Path, count: int, seed: int, threads: int = 1) -> None:
    progress = Progress("demo pictures", count)
    with ThreadPoolExecutor(threads) as pool:
        for _ in pool.map(partial(_write, folder, seed), range(count)):
            progress.advance()


def _write(folder: Path, seed: int, number: int) -> None:
    name = f"{_CLASSES[number % len(_CLASSES)]}/{number:05d}.jpg"
    if not (folder / name).exists():
        store(folder, name, picture(seed, number))


def picture(seed: int, number: int) -> bytes:
    import numpy as np
    from PIL import Image

    random = np.random.default_rng([seed, number])
    sizes = list(_DIMENSIONS)
    width, height = sizes[random.choice(len(sizes), p=list(_DIMENSIONS.values()))]
    target = np.interp(random.random(), _QUANTILES, _BYTES_PER_PIXEL) * width * height
    subsampling = 2 if random.random() < _SUBSAMPLED_SHARE else 0

    # Patches of the class's colour with grain on top; the quality then sets the file's size.
    tint = np.random.default_rng(number % len(_CLASSES)).uniform(60, 190, 3)
    patches = (tint + random.normal(0, 35, (6, 8, 3))).clip(0, 255).astype(np.uint8)
    smooth = Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC)
    grain = random.integers(-14, 15, (height, width, 1), dtype=np.int16)
    image = Image.fromarray((np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8))

    low, high, best = 37, 100, b""
    while low <= high:
        quality, file = (low + high) // 2, io.BytesIO()
        image.save(file, "JPEG", quality=quality, subsampling=subsampling)
        if not best or abs(file.tell() - target) < abs(len(best) - target):
            best = file.getvalue()
        low, high = (quality + 1, high) if file.tell() < target else (low, quality - 1)
    return best
