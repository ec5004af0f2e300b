"""An .npz file as Keras keeps its datasets: pictures and labels, in two splits."""

from pathlib import Path

import numpy as np

from examples.pictures import picture

_TRAIN, _ALL = 96, 120


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    x = np.stack([np.asarray(picture(seed, (32, 32))) for seed in range(_ALL)])
    y = np.arange(_ALL) % 4
    np.savez(
        folder / "pictures.npz",
        x_train=x[:_TRAIN],
        y_train=y[:_TRAIN],
        x_test=x[_TRAIN:],
        y_test=y[_TRAIN:],
        class_names=np.array(["north", "east", "south", "west"]),
    )
    return _ALL
