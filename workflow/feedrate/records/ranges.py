"""Merges spans that lie near each other into few large reads, and copies them out again."""

from typing import Any, NamedTuple

import numpy as np

from feedrate import native
from feedrate.records.spans import SPAN, Bytes, Integers, Spans

GAP = 1 << 16  # reading this much between two spans costs less than another request
LARGEST = 1 << 23  # past this, requests side by side are faster than a longer one


class Merged(NamedTuple):
    ranges: Spans
    firsts: Integers  # for each range, the position of its first span
    starts: Integers  # for each span, where it is when the ranges are laid back to back


def in_blocks(offset: Any, length: Any, block: int) -> Any:
    """The bytes of the whole blocks that hold a range."""
    return -(-(offset % block + length) // block) * block


def merge(spans: Spans, gap: int = GAP, largest: int = LARGEST, block: int = 1) -> Merged:
    """The spans come in any order, and may repeat. Each range is laid out in whole blocks."""
    order = np.lexsort((spans["offset"], spans["file"]))
    files, offsets = spans["file"][order], spans["offset"][order]
    ends, opens = offsets + spans["length"][order], np.ones(len(spans), bool)
    opens[1:] = (files[1:] != files[:-1]) | (offsets[1:] - ends[:-1] > gap)
    pieces = (offsets - offsets[opens][np.cumsum(opens) - 1]) // largest
    opens[1:] |= pieces[1:] != pieces[:-1]

    ranges = np.empty(opens.sum(), SPAN)
    ranges["file"], ranges["offset"] = files[opens], offsets[opens]
    ranges["length"] = np.maximum.reduceat(ends, np.flatnonzero(opens)) - ranges["offset"]
    rooms = in_blocks(ranges["offset"], ranges["length"], block)
    shifts = np.cumsum(rooms) - rooms - ranges["offset"] // block * block
    starts = np.empty(len(spans), np.int64)
    starts[order] = offsets + shifts[np.cumsum(opens) - 1]
    return Merged(ranges, order[opens], starts)


def repeats(counts: Integers) -> tuple[Integers, Integers]:
    """For things cut into that many parts each: whose part each is, and which of its owner's."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def copy(
    source: Bytes,
    starts: Integers,
    lengths: Integers,
    target: Bytes,
    places: Integers | None = None,
) -> int:
    """Pieces of `source` to their `places`, or else back to back. Gives where the last ends."""
    pieces = (a if a is None else np.ascontiguousarray(a) for a in (starts, lengths, places))
    end = native.load("gather").gather(
        source, len(source), *pieces, len(starts), target, len(target)
    )
    if end < 0:
        raise ValueError("a piece lies outside its buffer")
    return end
