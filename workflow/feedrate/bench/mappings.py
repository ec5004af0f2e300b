"""Finds batches that are only views of a mapped file. They would be timed without being read."""

from bisect import bisect
from pathlib import Path

import numpy as np

from feedrate.bench import batches
from feedrate.loaders.contract import Batch


def _mapped_files() -> list[tuple[int, int, str]]:
    """Start, end and path, by address. Shared memory is a deleted file, and is left out."""
    try:
        lines = Path("/proc/self/maps").read_text(errors="replace").split("\n")
    except OSError:
        return []
    found = []
    for addresses, *rest in (line.split(maxsplit=5) for line in lines if "/" in line):
        if rest[-1].startswith("/") and not rest[-1].endswith("(deleted)"):
            start, end = (int(address, 16) for address in addresses.split("-"))
            found.append((start, end, rest[-1]))
    return found


def file_behind(batch: Batch) -> str | None:
    # Python keeps bytes of length 0 and 1 in its own binary.
    memories = (data for data in batches.memories(batches.outputs(batch)) if len(data) > 1)
    addresses = [np.frombuffer(data, np.uint8).ctypes.data for data in memories]
    files = _mapped_files()
    for address in addresses:
        position = bisect(files, address, key=lambda file: file[0]) - 1
        if position >= 0 and address < files[position][1]:
            return files[position][2]
    return None
