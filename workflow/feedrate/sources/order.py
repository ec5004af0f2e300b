"""The stored order: splits one after the other, and a seeded shuffle of the groups in each."""

import xxhash

from feedrate.sources.layout import SPLIT_NAMES


def draw(name: str, seed: int) -> int:
    """A group's lot. Unlike a permutation, it does not depend on the other groups or on NumPy."""
    try:
        return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"), seed)
    except UnicodeEncodeError:
        return draw(ascii(name), seed)


def split_order(split: str) -> tuple[int, str]:
    return (SPLIT_NAMES.index(split) if split in SPLIT_NAMES else len(SPLIT_NAMES), split)
