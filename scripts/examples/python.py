"""A module with a Dataset, a transform and a workload, as a user would write them."""

from pathlib import Path

_CODE = """import numpy as np
import torch


class Squares(torch.utils.data.Dataset):
    classes = ["dark", "bright"]

    def __len__(self):
        return 120

    def __getitem__(self, index):
        pixels = np.random.default_rng(index).integers(0, 128, (16, 16), np.uint8)
        return {"image": pixels + 127 * (index % 2), "label": index % 2, "meta": {"id": index}}


def load():
    return Squares()


def without_every_sixth(record):
    return record if record["meta/id"] % 6 else None


def with_border(record):
    return record | {"image": np.pad(record["image"], 2)}


def augment(sample):
    top, left = np.random.randint(0, 5, 2)
    return {"image": sample["image"][top : top + 16, left : left + 16] / np.float32(255)}
"""


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "squares.py").write_text(_CODE)
    return 100
