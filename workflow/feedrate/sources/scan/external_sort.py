"""Sequences too long for memory, kept in files: each line is a JSON list of the next few items."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from feedrate.errors import FeedrateError, quoted
from feedrate.sequences import batched

ITEM_BYTES, VALUE_BYTES = 512, 200  # about what an item and each field in it take in memory
_ITEMS_PER_LINE = 256  # a merge holds one line of each file
_BUFFER_BYTES = 1 << 25
_SORTED_AT_ONCE = 250_000


def write_items(file: BinaryIO, items: Iterable[Any]) -> None:
    # JSON's escapes carry newlines, and the surrogates that stand for bytes that are not UTF-8.
    file.writelines(json.dumps(line).encode() + b"\n" for line in batched(items, _ITEMS_PER_LINE))


def read_items(path: Path, count: int) -> Iterator[Any]:
    """The items, with tuples as lists. There must be `count` of them."""
    if not count:
        return
    found = 0
    try:
        with open(path, "rb") as file:
            for items in map(json.loads, file):
                found += len(items)
                if found <= count:
                    yield from items
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except ValueError:
        raise damaged(path, "is cut short or damaged") from None
    if found != count:
        raise damaged(path, f"holds {found:,} entries, not {count:,}")


def damaged(path: Path, problem: str) -> FeedrateError:
    return FeedrateError(f"the scan's file {quoted(path)} {problem}. Run again with -R scan.")


class Buckets:
    """Appends items to named files. None stays open, so there may be any number of them."""

    def __init__(self, folder: Path) -> None:
        self.counts: Counter[str] = Counter()  # of the items that are flushed
        self._folder = folder
        self._buffers: defaultdict[str, list[Any]] = defaultdict(list)
        self._buffered_bytes = 0

    def add(self, name: str, item: Any, size: int = ITEM_BYTES) -> None:
        self._buffers[name].append(item)
        self._buffered_bytes += size
        if self._buffered_bytes > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, items in self._buffers.items():
            with open(self._folder / name, "ab") as file:
                write_items(file, items)
            self.counts[name] += len(items)
        self._buffers.clear()
        self._buffered_bytes = 0

    def read(self, name: str) -> Iterator[Any]:
        self.flush()
        return read_items(self._folder / name, self.counts[name])


def sorted_on_disk(items: Iterable[Any], folder: Path) -> Iterator[Any]:
    runs = Buckets(folder)
    for number, run in enumerate(batched(items, _SORTED_AT_ONCE)):
        for item in sorted(run):
            runs.add(str(number), item)
    runs.flush()
    return heapq.merge(*map(runs.read, list(runs.counts)))
