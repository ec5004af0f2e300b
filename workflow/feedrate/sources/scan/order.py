"""The shuffled order, and `limit`: the records, or windows, that come first in it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator

import xxhash

from feedrate.records.windows import ReadOptions
from feedrate.sources.reading import Incoming, Skip

LEFT_OUT = "left out by limit="


def shuffle_key(name: str, seed: int) -> int:
    """A group's seeded hash. Unlike a permutation, it depends on no other group, nor on NumPy."""
    try:
        return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"), seed)
    except UnicodeEncodeError:
        return shuffle_key(ascii(name), seed)


def left_out(limit: int | None) -> str:
    return f"{LEFT_OUT}{limit}"


class LowestKeys:
    """Tells at once that a record cannot be in the subset, so that it need not be staged."""

    def __init__(self, limit: int | None) -> None:
        self._capacity = 2 * limit + 100 if limit else 0  # the spare ones replace bad records
        self._lowest: list[int] = []  # a heap of negated keys

    def would_keep(self, key: int) -> bool:
        return not self._capacity or len(self._lowest) < self._capacity or key <= -self._lowest[0]

    def add(self, key: int) -> None:
        if self._capacity:
            push = heapq.heappush if len(self._lowest) < self._capacity else heapq.heappushpop
            push(self._lowest, -key)


def whole_windows(
    items: Iterable[Incoming | Skip], limit: int, seed: int, view: ReadOptions
) -> Iterator[Incoming | Skip]:
    """Whole videos in shuffled order, and the start of one more, with `limit` windows in all."""
    videos: defaultdict[tuple[str, str], list[Incoming]] = defaultdict(list)
    names: dict[str, None] = {}
    for item in items:
        if isinstance(item, Skip):
            yield item
        else:
            videos[item.group or item.name, item.split].append(item)
            names |= dict.fromkeys(_present(item))
    needed, left = {*view.choose([*names])}, limit
    for key in sorted(videos, key=lambda key: (shuffle_key(key[0], seed), key)):
        frames, run, end = videos[key], 0, 0
        for position, frame in enumerate(frames, 1):
            run = run + 1 if needed <= _present(frame) else 0
            if left and run >= view.frames:
                left, end = left - 1, position
        end = len(frames) if left and end else end
        yield from frames[:end]
        yield from (Skip(frame.name, left_out(limit)) for frame in frames[end:])


def _present(frame: Incoming) -> set[str]:
    values = frame.values() if callable(frame.values) else frame.values
    return {name for name, value in values.items() if value is not None}
