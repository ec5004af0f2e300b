"""What is in the source but not in the table: how much may be bad, and `skipped.csv`."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from feedrate.durable import replacing
from feedrate.errors import FeedrateError, quoted
from feedrate.sequences import batched
from feedrate.spreadsheets import guarded, is_formula

FEW = 10  # this many odd samples are an accident, in a dataset of any size
_MOST_CLASSES = 1_000_000  # labels may be ids, of which there is one a sample

# A split or "" for all, and a label, a class's name or None for all.
Subset = tuple[str, int | str | None]


class LostSubset(NamedTuple):
    what: str  # a split, or a class in one
    bad: int
    good: int
    example: tuple[str, str]  # a name and a reason


@dataclass(frozen=True)
class Policy:
    """How many bad samples a scan accepts."""

    on_bad_sample: str = "skip"
    max_bad_percent: float = 1.0

    @property
    def stops_at_first(self) -> bool:
        return self.on_bad_sample == "fail"

    def enforce(
        self,
        first: str,
        bad: int,
        good: int,
        lost: Iterable[LostSubset],
        listed_in: Path,
        noun: str,
    ) -> None:
        """Raise if the bad samples must stop the run. `first` names one, with its reason."""
        if self.stops_at_first:
            raise FeedrateError(f"{first}. Mend or remove it, or set on_bad_sample=skip.")
        if not good:
            raise FeedrateError(f"no {noun} can be used, such as {first}. See {quoted(listed_in)}.")
        candidates = [(bad, good, "", first)] if bad > min(FEW, good) else []
        for subset in lost:
            name, reason = subset.example
            example = f"{quoted(name)}: {reason}"
            candidates.append((subset.bad, subset.good, f" in {subset.what}", example))
        if not candidates:
            return
        # The worst one, so that the value which the message gives is enough for them all.
        bad, good, where, first = max(candidates, key=lambda one: one[0] / (one[0] + one[1]))
        if (percent := 100 * bad / (bad + good)) > self.max_bad_percent:
            share = f"{bad:,} of {bad + good:,} {noun}s ({percent:.1f}%){where} are bad"
            raise FeedrateError(
                f"{share if good else f'no {noun}{where} can be used'}, such as {first}. "
                f"See {quoted(listed_in)}. "
                f"Mend or remove them, or set max_bad_percent={min(int(percent) + 1, 100)}."
            )


DEFAULT_POLICY = Policy()


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 become \\xNN."""
    if path.isascii():
        return path
    try:
        return os.fsencode(path).decode(errors="backslashreplace")
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can hold
        return path.encode(errors="backslashreplace").decode()


def write_skipped(path: Path, skipped: Iterable[Sequence[str]]) -> None:
    """`skipped` gives each path with its reason."""
    with replacing(path) as file:
        file.write(_lines([("name", "reason")]))
        for block in batched(skipped, 1024):
            file.write(_lines((_name(name), guarded(reason)) for name, reason in block))


def _name(path: str) -> str:
    """A leading "./" keeps "=1+1.jpg" text, and unlike an apostrophe leaves it the same path."""
    return guarded(f"./{as_text(path)}" if is_formula(path) else as_text(path))


def _lines(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


class ClassCounts:
    """Good and bad samples by split and class, to find those that are lost as a whole."""

    def __init__(self) -> None:
        self._good: Counter[Subset] = Counter()
        self._bad: Counter[Subset] = Counter()
        self._examples: dict[Subset, tuple[str, str]] = {}
        self._unread_folders: set[Subset] = set()

    def _subsets(self, split: str, label: Any) -> tuple[Subset, ...]:
        """Those that a sample is in."""
        if isinstance(label, int | str) and len(self._good) < _MOST_CLASSES:
            return ((split, None), (split, label), ("", label)) if split else (("", label),)
        return ((split, None),) if split else ()

    def add_good(self, split: str, label: Any) -> None:
        for subset in self._subsets(split, label):
            self._good[subset] += 1

    def add_bad(self, split: str, label: Any, name: str, reason: str) -> None:
        """A name that ends in "/" is a folder, which may hold any number of samples."""
        for subset in self._subsets(split, label):
            self._bad[subset] += 1
            self._examples[subset] = min(self._examples.get(subset, (name, reason)), (name, reason))
            if name.endswith("/"):
                self._unread_folders.add(subset)

    def lost(self, classes: Sequence[str], limited: bool) -> Iterator[LostSubset]:
        """Splits, then classes, that are all or mostly bad. A `limited` scan sees few of each."""
        for subset in sorted(self._bad, key=lambda p: (p[1] is not None, p[0], self._examples[p])):
            (split, label), bad, good = subset, self._bad[subset], self._good[subset]
            several = bad > 1 or subset in self._unread_folders
            if bad > max(good, FEW) or (several and not good and not limited):
                yield LostSubset(
                    _describe(split, label, classes), bad, good, self._examples[subset]
                )


def _describe(split: str, label: int | str | None, classes: Sequence[str]) -> str:
    parts = [f"the split {quoted(split)}"] if split else []
    if label is not None:
        name = isinstance(label, int) and 0 <= label < len(classes) and classes[label]
        parts.insert(0, f"the class {quoted(name or label)}")
    return " of ".join(parts)
