"""The source option `val_fraction`: holds a share of each class out of `train`, as `val`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import replacing
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.scan.order import shuffle_key

TRAIN, VAL = "train", "val"
_LIKE_VAL = (VAL, "valid", "validation", "dev")
_GROUP = np.dtype([("key", "<u8"), ("class", "<i8")])


def group_key(name: str) -> int:
    """It does not follow the run's seed, which would change the split."""
    return shuffle_key(name, 0)


@dataclass(frozen=True)
class Holdout:
    fraction: float
    ledger: Path  # every group that has had a split, so that none changes it as the source grows

    def check_splits(self, splits: Iterable[str], source: str) -> None:
        names = sorted(splits)
        if TRAIN not in names or {*_LIKE_VAL} & {*names}:
            raise FeedrateError(
                f"val_fraction is for a source with samples in {TRAIN} and no {VAL}, but "
                f"{quoted(source)} has {some(names)}."
            )

    def _earlier(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """The keys in `train` and in `val`."""
        if self.ledger.exists():
            with np.load(self.ledger) as saved:
                if saved["fraction"] == self.fraction:
                    return saved[TRAIN], saved[VAL]
        return np.zeros(0, np.uint64), np.zeros(0, np.uint64)

    def choose(self, groups: Iterable[tuple[str, Any]]) -> set[int]:
        """From each group's name and label, the keys of those that are held out.

        New groups fill each class's share, in the order of their keys.
        """
        labelled = ((group_key(name), own if isinstance(own, int) else -1) for name, own in groups)
        found = np.unique(np.fromiter(labelled, _GROUP))
        found = found[np.argsort(found["class"], kind="stable")]
        keys, (trained, held) = found["key"], self._earlier()
        in_val, is_new = np.isin(keys, held), ~np.isin(keys, np.concatenate([trained, held]))
        starts = np.flatnonzero(np.diff(found["class"], prepend=-2, append=-2) != 0)
        for start, stop in zip(starts.tolist(), starts[1:].tolist(), strict=False):
            # Rounded at random, so that many small classes still give the share in all.
            share = int(self.fraction * (stop - start) + int(keys[start]) % 1024 / 1024)
            lacking = min(share, stop - start - 1) - int(in_val[start:stop].sum())
            in_val[start + np.flatnonzero(is_new[start:stop])[: max(lacking, 0)]] = True
        if not in_val.any():
            raise FeedrateError(
                f"val_fraction={self.fraction:g} holds out no sample, as each class keeps at least "
                "one for training. Raise it, or leave it out."
            )
        trained, held = np.union1d(trained, keys[~in_val]), np.union1d(held, keys[in_val])
        with replacing(self.ledger) as file:
            np.savez(file, fraction=self.fraction, train=trained, val=held)
        return {*keys[in_val].tolist()}
