"""One file of rows, whatever its format."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from feedrate.errors import FeedrateError, quoted

Cells = dict[str, Any]  # by column, without the empty ones


class SkippedLine(NamedTuple):
    """A line that is no row, such as a title. A bad one was meant as a row."""

    reason: str
    bad: bool = False


class EmbeddedFile(NamedTuple):
    """Bytes in a cell, or the path that Hugging Face gives in their place."""

    data: bytes | None
    path: str | None = None
    expect: str = ""


Lines = Iterator[tuple[int, Cells | SkippedLine]]


@dataclass
class TableFile:
    path: Path
    noun: str  # for messages, such as "CSV table"
    # Takes the columns that are needed, or None for all. It may give more.
    lines: Callable[[Collection[str] | None], Lines]
    columns: tuple[str, ...] = ()  # empty where only the rows tell, as in JSON
    unit: str = "line"  # what messages call a row
    typed: bool = False  # otherwise every cell is text
    decimal_comma: bool = False  # whether numbers may have one
    binary: frozenset[str] = frozenset()  # columns with bytes, which are read only once
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column
    titles: dict[str, str] = field(default_factory=dict)  # by column: its name as it is written
    notes: list[str] = field(default_factory=list)
    name: str = ""  # its path from the source
    split: str = "train"
    most_rows: int | None = None  # that are read

    def __post_init__(self) -> None:
        self.name, self._stamp = self.name or self.path.name, self._stamp_now()

    def where(self, number: int) -> str:
        return f"{quoted(self.name)} {self.unit} {number}"

    def rows(self, columns: Collection[str] | None = None) -> Iterator[tuple[int, Cells]]:
        return ((n, cells) for n, cells in self.read(columns) if not isinstance(cells, SkippedLine))

    def read(self, columns: Collection[str] | None = None) -> Lines:
        """The passes know a row by its position, so the file must not change between them."""
        self._check_unchanged()
        yield from islice(self.lines(columns), self.most_rows)
        self._check_unchanged()

    def _stamp_now(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._stamp_now() != self._stamp:
            raise FeedrateError(f"{quoted(self.path)} changed while it was read. Run again.")
