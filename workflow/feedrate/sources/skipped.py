"""`skipped.csv`: all that is in the source but not in the table, and why."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from feedrate.durable import replacing
from feedrate.sequences import batched


def as_text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 become \\xNN."""
    return os.fsencode(path).decode(errors="backslashreplace")


def write_skipped(path: Path, skipped: Iterable[Sequence[str]]) -> None:
    """`skipped` gives each path with its reason."""
    with replacing(path) as file:
        file.write(_lines([("name", "reason")]))
        for block in batched(skipped, 1024):
            file.write(_lines((_cell(name), reason) for name, reason in block))


def _cell(path: str) -> str:
    # A spreadsheet would run "=1+1.jpg" as a formula. "./" keeps it text, and the same path.
    formula = path.lstrip().startswith(("=", "+", "-", "@"))
    return ("./" if formula else "") + as_text(path)


def _lines(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
