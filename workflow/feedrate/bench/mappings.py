"""Finds batches that are only views of a mapped file. They would be timed without being read."""

from bisect import bisect
from pathlib import Path

import numpy as np

from feedrate.bench import batches
from feedrate.loaders.contract import Batch


def _mappings() -> list[str]:
    """By address. Shared memory is a deleted file, and is left out."""
    try:
        lines = Path("/proc/self/maps").read_text(errors="replace").split("\n")
    except OSError:
        return []
    return [line for line in lines if " /" in line and not line.endswith("(deleted)")]


def file_behind(batch: Batch) -> str | None:
    # Python keeps bytes of length 0 and 1 in its own binary.
    memories = (data for data in batches.memories(batches.outputs(batch)) if len(data) > 1)
    addresses = [np.frombuffer(data, np.uint8).ctypes.data for data in memories]
    lines = _mappings()
    for address in addresses:
        if after := bisect(lines, address, key=lambda line: int(line.partition("-")[0], 16)):
            span, *_, path = lines[after - 1].split(maxsplit=5)
            if address < int(span.partition("-")[2], 16) and path.startswith("/"):
                return path
    return None
