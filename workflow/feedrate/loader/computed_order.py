"""An epoch's order that is computed where it is asked for, as there may be billions of windows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from feedrate.loader.order import Position, Share, seed_words

_ROUNDS, _BLOCK = 6, 1 << 14
_ODD = np.uint64(0xBF58476D1CE4E5B9)


def permuted(places: NDArray[np.int64], count: int, words: list[int]) -> NDArray[np.int64]:
    """A permutation of the numbers under `count`, which `words` choose: a Feistel network.

    It permutes a range of up to four times as many, and is repeated on what falls outside.
    """
    keys = np.random.RandomState(words).randint(2**63, size=_ROUNDS, dtype=np.uint64)
    half = max(3, -(-(count - 1).bit_length() // 2))
    found, outside = places.astype(np.uint64), np.arange(len(places))
    while len(outside):
        left, right = np.divmod(found[outside], 1 << half)
        for key in keys:
            mixed = (right + key) * _ODD
            left, right = right, left ^ (mixed ^ mixed >> 29) * _ODD >> 64 - half
        found[outside] = moved = left << half | right
        outside = outside[moved >= count]
    return found.astype(np.int64)


class ComputedOrder:
    """A rank's samples, as an array that takes slices. It pads as `rank_order` does."""

    def __init__(
        self,
        share: Share,
        shuffle: bool,
        seed: int,
        at: Position,
        members: NDArray[np.int64] | None = None,
    ) -> None:
        self._share, self._shuffle, self._members = share, shuffle, members
        self._words, self._restarts, self._count = (
            seed_words(seed, at.epoch),
            at.restarts,
            share.count,
        )
        self._first, self._block = 0, np.empty(0, np.int64)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice) -> NDArray[np.int64]:
        start, stop, _ = part.indices(self._count)
        if not self._first <= start <= stop <= self._first + len(self._block):
            places = np.arange(start, min(max(stop, start + _BLOCK), self._count))
            self._first, self._block = start, self._at(places)
        return self._block[start - self._first : stop - self._first]

    def _at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        share = self._share
        if self._restarts and self._shuffle:  # the same samples anew, and then the padding
            own = min(self._count, replace(share, last_batch="partial").count)
            places[places < own] = permuted(
                places[places < own], own, [*self._words, self._restarts]
            )
        places = (share.rank + share.world_size * places) % share.samples
        places = permuted(places, share.samples, self._words) if self._shuffle else places
        return places if self._members is None else self._members[places]
