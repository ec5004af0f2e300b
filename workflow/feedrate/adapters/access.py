"""Access patterns: which samples a loader is asked for, and in what order."""

import re
from random import Random

from feedrate.errors import quoted, unknown

SHUFFLED, SEQUENTIAL, SINGLE = "shuffled", "sequential", "single"
_SINGLE_REQUESTS = 256


def parse(text: str) -> str:
    name = text.strip().lower()
    if name in (SHUFFLED, SEQUENTIAL, SINGLE):
        return name
    if not name.startswith("slice"):
        raise ValueError(unknown("access", text, (SHUFFLED, SEQUENTIAL, SINGLE, "slice:0:32")))
    if not (match := re.fullmatch(r"slice:(\d+):(\d+)", name)) or not int(match[2]):
        raise ValueError(f"{quoted(text)} is not slice:OFFSET:LENGTH, such as slice:1000:32")
    return f"slice:{int(match[1])}:{int(match[2])}"


def slice_of(access: str) -> range | None:
    if not access.startswith("slice:"):
        return None
    offset, length = map(int, access.split(":")[1:])
    return range(offset, offset + length)


def request_size(access: str) -> int | None:
    """The samples in a request, or None for a pattern that streams whole epochs."""
    records = slice_of(access)
    return len(records) if records else 1 if access == SINGLE else None


def requests(access: str, records: int, seed: int) -> list[range]:
    """What one pass asks for. No record is in it twice."""
    if access != SINGLE:
        return [slice_of(access) or range(records)]
    chosen = Random(seed).sample(range(records), min(records, _SINGLE_REQUESTS))
    return [range(index, index + 1) for index in chosen]
