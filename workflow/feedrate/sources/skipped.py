"""`skipped.csv`: all that is in the source but not in the table, and why."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from feedrate.durable import replacing
from feedrate.errors import FeedrateError, quoted
from feedrate.sequences import batched
from feedrate.spreadsheets import guarded, is_formula

_TOLERATED = 10  # this many bad samples never stop a run


@dataclass(frozen=True)
class Policy:
    on_bad_sample: str = "skip"
    max_bad_percent: float = 1.0

    def judge(self, first: str, bad: int, good: int, listed_in: Path, noun: str) -> None:
        """Raise if the bad samples must stop the run. `first` names one, with its reason."""
        percent = 100 * bad / (bad + good)
        if self.on_bad_sample == "fail":
            raise FeedrateError(f"{first}. Mend or remove it, or set on_bad_sample=skip.")
        if not good:
            raise FeedrateError(f"no {noun} can be used, such as {first}. See {quoted(listed_in)}.")
        if bad > _TOLERATED and percent > self.max_bad_percent:
            raise FeedrateError(
                f"{bad:,} of {bad + good:,} {noun}s ({percent:.1f}%) are bad, "
                f"such as {first}. See {quoted(listed_in)}. "
                f"Mend them, or set max_bad_percent={min(int(percent) + 1, 100)}."
            )


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 become \\xNN."""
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
    return guarded("./" * is_formula(path) + as_text(path))


def _lines(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
