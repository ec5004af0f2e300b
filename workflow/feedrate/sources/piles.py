"""Sequences too long for memory, kept in files: each line is a JSON list of the next few items."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from feedrate.errors import FeedrateError, quoted
from feedrate.sequences import batched

_LINE = 256  # a merge holds one line of each pile
_BUFFERED = 65_536
_SORTED_AT_ONCE = 250_000


def write_pile(file: BinaryIO, items: Iterable[Any]) -> None:
    # JSON's escapes carry newlines, and the surrogates that stand for bytes that are not UTF-8.
    file.writelines(json.dumps(line).encode() + b"\n" for line in batched(items, _LINE))


def read_pile(path: Path, count: int) -> Iterator[Any]:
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


class Piles:
    """Deals items onto named piles. No file stays open, so there may be any number of them."""

    def __init__(self, folder: Path) -> None:
        self.counts: Counter[str] = Counter()
        self._folder = folder
        self._waiting: defaultdict[str, list[Any]] = defaultdict(list)
        self._room = _BUFFERED

    def add(self, name: str, item: Any) -> None:
        self._waiting[name].append(item)
        self._room -= 1
        if not self._room:
            self.flush()

    def flush(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, items in self._waiting.items():
            with open(self._folder / name, "ab") as file:
                write_pile(file, items)
            self.counts[name] += len(items)
        self._waiting.clear()
        self._room = _BUFFERED

    def read(self, name: str) -> Iterator[Any]:
        self.flush()
        return read_pile(self._folder / name, self.counts[name])


def sorted_on_disk(items: Iterable[Any], folder: Path) -> Iterator[Any]:
    runs = Piles(folder)
    for number, run in enumerate(batched(items, _SORTED_AT_ONCE)):
        for item in sorted(run):
            runs.add(str(number), item)
    runs.flush()
    return heapq.merge(*map(runs.read, list(runs.counts)))
