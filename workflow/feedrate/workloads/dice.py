"""Each sample's own random numbers. native/pictures.c draws the very same."""

from random import Random

import numpy as np
from numpy.typing import NDArray

_ALL, _STEP = 2**64 - 1, 0x9E3779B97F4A7C15


def _mixed(bits: int) -> int:
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _ALL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _ALL
    return bits ^ bits >> 31


class _SplitMix(Random):
    """Its state is one word. Seeding Python's own generator takes longer than choosing a crop."""

    def __init__(self, key: int) -> None:
        self._state = _mixed(key)

    def random(self) -> float:
        self._state = (self._state + _STEP) & _ALL
        return (_mixed(self._state) >> 11) / 2**53


class Dice:
    """For the samples of a batch. With no keys, nothing is left to chance."""

    def __init__(self, keys: NDArray[np.uint64] | None = None) -> None:
        self.keys = keys

    @classmethod
    def of(cls, seed: int, epoch: int, records: NDArray[np.int64]) -> "Dice":
        base = _mixed(_mixed(seed + _STEP & _ALL) + epoch & _ALL)
        return cls(records.astype(np.uint64) + np.uint64(base))

    def __call__(self, position: int) -> Random | None:
        return None if self.keys is None else _SplitMix(int(self.keys[position]))
