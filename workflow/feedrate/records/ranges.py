"""Merges spans that lie near each other into few large reads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate.records.spans import SPAN, Spans

GAP = 1 << 16  # reading this much between two spans costs less than another request
LARGEST = 1 << 23  # past this, requests side by side are faster than a longer one


class Merged(NamedTuple):
    ranges: Spans
    firsts: NDArray[np.int64]  # for each range, the position of its first span
    starts: NDArray[np.int64]  # for each span, where it is when the ranges are laid back to back


def merge(spans: Spans, gap: int = GAP, largest: int = LARGEST) -> Merged:
    """The spans come in any order, and may repeat."""
    order = np.lexsort((spans["offset"], spans["file"]))
    files, offsets = spans["file"][order], spans["offset"][order]
    ends, opens = offsets + spans["length"][order], np.ones(len(spans), bool)
    opens[1:] = (files[1:] != files[:-1]) | (offsets[1:] - ends[:-1] > gap)
    pieces = (offsets - offsets[opens][np.cumsum(opens) - 1]) // largest
    opens[1:] |= pieces[1:] != pieces[:-1]

    ranges = np.empty(opens.sum(), SPAN)
    ranges["file"], ranges["offset"] = files[opens], offsets[opens]
    ranges["length"] = np.maximum.reduceat(ends, np.flatnonzero(opens)) - ranges["offset"]
    shifts = np.cumsum(ranges["length"]) - ranges["length"] - ranges["offset"]
    starts = np.empty(len(spans), np.int64)
    starts[order] = offsets + shifts[np.cumsum(opens) - 1]
    return Merged(ranges, order[opens], starts)
