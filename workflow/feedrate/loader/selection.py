"""Which samples an epoch has, where the user gave `indices` or `weights`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from torch.utils.data import Sampler

from feedrate.loader.order import seed_words
from feedrate.loader.samples import Indices, Samples

BALANCED = "balanced"
_WEIGHTS_STREAM = 2**32 - 1  # keeps the draws apart from the shuffle's, which has the same seed


def _array_of(name: str, values: Any) -> NDArray[Any]:
    # Iterating over these would give their keys, or the samples that they draw.
    is_other = isinstance(values, Mapping) or (name == "weights" and isinstance(values, Sampler))
    if is_other or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list or an array, but is {type(values).__name__}")
    values = values.cpu() if hasattr(values, "cpu") else values
    return np.asarray(values if hasattr(values, "__array__") else [*values])


def _checked_indices(given: Any, count: int) -> Indices:
    indices = _array_of("indices", given)
    if indices.dtype == np.bool_ and indices.shape == (count,):
        indices = np.flatnonzero(indices)
    if not indices.size:
        raise ValueError("indices is empty")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError(f"indices must be whole numbers, or {count:,} booleans, in one dimension")
    if len(indices) == count > 2 and {*np.unique(indices)} == {0, 1}:
        raise ValueError("indices has a 0 or 1 for each sample. If that is a mask, make it bool")
    if len(outside := indices[(indices < 0) | (indices >= count)]):
        raise ValueError(f"indices must be from 0 to {count - 1}, but one is {outside[0]}")
    return indices.astype(np.int64)


def _balanced(samples: Samples, indices: Indices) -> NDArray[np.float64]:
    if (labels := samples.dataset.labels) is None:
        raise ValueError(f'weights="{BALANCED}" needs labels, and this dataset has none')
    own = labels[samples.first_records(indices)]
    _, classes, counts = np.unique(own, return_inverse=True, return_counts=True)
    return 1 / counts[classes]


def _checked_weights(given: Any, samples: Samples, indices: Indices | None) -> NDArray[np.float64]:
    chosen = np.arange(len(samples)) if indices is None else indices
    if isinstance(given, str):
        if given != BALANCED:
            raise ValueError(f'weights must be numbers or "{BALANCED}", but is {given!r}')
        return _balanced(samples, chosen)
    weights = _array_of("weights", given).astype(np.float64)
    if weights.shape != chosen.shape:
        each = "sample" if indices is None else "of the indices"
        raise ValueError(
            f"weights must have one number for each {each}, {len(chosen):,} in all, but has the "
            f"shape {list(weights.shape)}"
        )
    if not np.isfinite(weights.sum()) or (weights < 0).any() or not weights.any():
        raise ValueError("weights must be finite and not negative, and one must be over 0")
    return weights


def _mark(values: NDArray[Any] | None) -> str | None:
    little_endian = None if values is None else values.astype(values.dtype.newbyteorder("<"))
    return None if little_endian is None else xxhash.xxh64_hexdigest(little_endian.tobytes())


@dataclass(frozen=True)
class Selection:
    count: int  # in an epoch, over all ranks
    indices: Indices | None
    weights: NDArray[np.float64] | None

    @classmethod
    def of(cls, samples: Samples, indices: Any, weights: Any, shuffle: bool) -> "Selection":
        if weights is not None and not shuffle:
            raise ValueError("weights draw samples at random, so they need shuffle=True")
        indices = None if indices is None else _checked_indices(indices, len(samples))
        weights = None if weights is None else _checked_weights(weights, samples, indices)
        return cls(len(samples if indices is None else indices), indices, weights)

    @property
    def repeats(self) -> bool:
        """Whether a sample may come several times in an epoch."""
        has_doubles = self.indices is not None and len(np.unique(self.indices)) < self.count
        return has_doubles or self.weights is not None

    @property
    def marks(self) -> dict[str, str | None]:
        """For a saved state."""
        return {"indices": _mark(self.indices), "weights": _mark(self.weights)}

    def members(self, seed: int, epoch: int, shuffle: bool) -> Indices | None:
        """The epoch's samples, or None for all. Before a shuffle they are in stored order."""
        members = self.indices
        if self.weights is not None:
            totals = np.cumsum(self.weights)
            random = np.random.RandomState([*seed_words(seed, epoch), _WEIGHTS_STREAM])
            places = np.sort(random.random_sample(self.count)) * totals[-1]
            drawn = totals.searchsorted(np.minimum(places, np.nextafter(totals[-1], 0)), "right")
            members = drawn if members is None else members[drawn]
        return np.sort(members) if shuffle and members is not None else members
