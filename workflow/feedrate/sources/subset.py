"""`limit` for sources that are read in one pass: the records, or windows, with the lowest lots."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator

from feedrate.records.windows import View
from feedrate.sources.order import draw
from feedrate.sources.reading import Incoming, Skip

LEFT_OUT = "left out by limit="


def left_out(limit: int | None) -> str:
    return f"{LEFT_OUT}{limit}"


class Sieve:
    """Tells at once that a record's lot is too high, so that its bytes need not be read."""

    def __init__(self, limit: int | None) -> None:
        self._room = 2 * limit + 100 if limit else 0  # the rest stand in for bad records
        self._lowest: list[int] = []  # negated

    def admits(self, lot: int) -> bool:
        return not self._room or len(self._lowest) < self._room or lot <= -self._lowest[0]

    def take(self, lot: int) -> None:
        if self._room:
            push = heapq.heappush if len(self._lowest) < self._room else heapq.heappushpop
            push(self._lowest, -lot)


def whole_windows(
    items: Iterable[Incoming | Skip], limit: int, seed: int, view: View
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
    for key in sorted(videos, key=lambda key: (draw(key[0], seed), key)):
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
