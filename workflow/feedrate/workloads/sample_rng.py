"""Each sample's own random numbers, from the seed, the epoch and its record: SplitMix64."""

from collections.abc import Iterator
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.caching import cached_value
from feedrate.workloads.ops import Draw

_MASK, _GAMMA = 2**64 - 1, 0x9E3779B97F4A7C15


def _mixed(bits: Any) -> Any:
    """Takes an integer, or an array of uint64."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


def _uniforms(keys: NDArray[np.uint64], first: int, ahead: int) -> list[list[float]]:
    steps = np.arange(first + 1, first + 1 + ahead, dtype=np.uint64) * _GAMMA
    return ((_mixed(_mixed(keys)[:, None] + steps) >> 11) / 2**53).tolist()


class SampleRng:
    """For the samples of one batch. Nothing is computed until a number is drawn.

    NumPy then makes `ahead` numbers for each sample at once, which changes only the speed.
    """

    def __init__(self, seed: int, epoch: int, records: NDArray[np.int64], ahead: int = 12) -> None:
        self._seed, self._epoch, self._records, self._ahead = seed, epoch, records, ahead

    def part(self, start: int, stop: int) -> "SampleRng":
        return SampleRng(self._seed, self._epoch, self._records[start:stop], self._ahead)

    def at(self, position: int) -> Draw:
        """It starts with the sample's first number."""
        return chain.from_iterable(self._blocks(position)).__next__

    @cached_value
    def _keys(self) -> NDArray[np.uint64]:
        base = _mixed(_mixed(self._seed + _GAMMA & _MASK) + self._epoch & _MASK)
        return self._records.astype(np.uint64) + np.uint64(base)

    @cached_value
    def _first_numbers(self) -> list[list[float]]:
        return _uniforms(self._keys, 0, self._ahead)

    def _blocks(self, position: int) -> Iterator[list[float]]:
        yield self._first_numbers[position]
        for first in count(self._ahead, self._ahead):
            yield _uniforms(self._keys[position : position + 1], first, self._ahead)[0]
