"""How well a loader shuffles: how many batch-mates meet again in the next epoch."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

# Admits a cell to the shuffled ranking. Shuffling only fixed runs of half a batch gives 0.5.
LEAST_QUALITY = 0.6


def _pairs(groups: Iterable[Hashable]) -> int:
    return sum(size * (size - 1) // 2 for size in Counter(groups).values())


def quality(orders: Sequence[Sequence[Hashable]], sizes: Sequence[Sequence[int]]) -> float | None:
    """1 if as few meet again as after a full permutation, and 0 if all do.

    It takes two epochs' samples and the sizes of their batches. None if there are too few batches
    to tell.
    """
    # Equal samples cannot be followed from one epoch to the next.
    unique = [sample for sample, count in Counter(orders[0]).items() if count == 1]
    batches = []
    for order, counts in zip(orders, sizes, strict=True):
        numbers = (number for number, count in enumerate(counts) for _ in range(count))
        batch_of = dict(zip(order, numbers, strict=True))
        batches.append([batch_of[sample] for sample in unique])
    before, after = batches
    if (mates := _pairs(before)) < 100:
        return None
    by_chance = _pairs(after) / (len(unique) * (len(unique) - 1) // 2)
    if by_chance > 0.5:
        return None
    again = _pairs(zip(before, after, strict=True)) / mates
    return min(1.0, (1 - again) / (1 - by_chance))


def admitted(quality: float | None) -> bool:
    return quality is None or quality >= LEAST_QUALITY
