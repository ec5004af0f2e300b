"""Splits, from names such as `train/000.tar`, `val-00003.tfrecord` and `instances_val2017.json`."""

import re
from collections.abc import Iterable

from feedrate.sources.layout import LOOSE_SPLIT, SPLITS

_WORDS = SPLITS | {"t10k": "test", "dev": "dev", "eval": "eval", "trainval": "trainval"}


def split_named(path: str) -> str | None:
    """By the outermost part of a path that names exactly one split."""
    for part in path.lower().split("/"):
        words = re.findall(r"t10k|[a-z]+", part)
        if len(named := {_WORDS[word] for word in words if word in _WORDS}) == 1:
            return named.pop()
    return None


def splits_of(paths: Iterable[str], stated: bool | None = None) -> dict[str, str]:
    """For files by their paths from the source. `stated` is the option `splits`."""
    named = {path: None if stated is False else split_named(path) for path in paths}
    if stated:
        tops = {path: path.split("/")[0] for path in named if "/" in path}
        named |= {path: SPLITS.get(top.lower(), top) for path, top in tops.items()}
    rest = LOOSE_SPLIT if any(named.values()) else "train"
    return {path: split or rest for path, split in named.items()}
