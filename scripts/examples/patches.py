"""Large tiled TIFFs, each with its mask."""

from pathlib import Path

import numpy as np
import tifffile

_SCENES, _SIDE, _TILE = 2, 1024, 128


def make(folder: Path) -> int:
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    rows, columns = np.mgrid[:_SIDE, :_SIDE] / _SIDE
    for number in range(_SCENES):
        height = np.sin(9 * rows + number) * np.cos(7 * columns)
        noise = np.random.default_rng(number).integers(0, 8, (_SIDE, _SIDE, 3))
        image = (120 + 100 * height[..., None] * [1, 0.5, -1] + noise).astype("u1")
        mask = np.digitize(height, [-0.3, 0.3]).astype("u1")
        for name, values in (("images", image), ("masks", mask)):
            path = folder / name / f"scene{number}.tif"
            tifffile.imwrite(path, values, tile=(_TILE, _TILE), compression="zlib")
    return 2 * _SCENES * (_SIDE // _TILE) ** 2
