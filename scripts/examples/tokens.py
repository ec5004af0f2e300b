"""Streams of tokens with no header, as nanoGPT's prepare.py writes them."""

from pathlib import Path

import numpy as np

_TOKENS = {"train": 3_000_000, "val": 200_000}
_A_TILE = 1 << 16


def make(folder: Path) -> int:
    folder.mkdir(parents=True)
    for seed, (split, count) in enumerate(_TOKENS.items()):
        tokens = np.random.default_rng(seed).zipf(1.2, count) % 50_257
        tokens.astype("<u2").tofile(folder / f"{split}.bin")
    return sum(-(-count // _A_TILE) for count in _TOKENS.values())
