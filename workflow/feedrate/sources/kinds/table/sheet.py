"""One file of rows, whatever its format."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from feedrate.errors import FeedrateError, quoted

Cells = dict[str, Any]  # by column, without the empty ones


class Aside(NamedTuple):
    """A line that is no row."""

    reason: str
    bad: bool = False


class Embedded(NamedTuple):
    """Bytes in a cell, or the path that Hugging Face gives in their place."""

    data: bytes | None
    path: str | None = None
    expect: str = ""


Lines = Iterator[tuple[int, Cells | Aside]]


@dataclass
class Sheet:
    path: Path
    noun: str
    # Given the columns that are needed, or None for all. It may give more.
    lines: Callable[[Collection[str] | None], Lines]
    columns: tuple[str, ...] = ()  # none where only the rows tell
    unit: str = "line"
    typed: bool = False  # otherwise every cell is text
    decimal_comma: bool = False  # whether numbers may have one
    heavy: frozenset[str] = frozenset()  # columns with bytes, which are read only once
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column
    notes: list[str] = field(default_factory=list)
    name: str = ""  # its path from the source
    split: str = "train"

    def __post_init__(self) -> None:
        self.name, self._stamp = self.name or self.path.name, self._stamp_now()

    def where(self, number: int) -> str:
        return f"{quoted(self.name)} {self.unit} {number}"

    def rows(self, columns: Collection[str] | None = None) -> Iterator[tuple[int, Cells]]:
        return ((n, cells) for n, cells in self.read(columns) if not isinstance(cells, Aside))

    def read(self, columns: Collection[str] | None = None) -> Lines:
        """What one pass finds is used in the next by the row's position."""
        self._check_unchanged()
        yield from self.lines(columns)
        self._check_unchanged()

    def _stamp_now(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._stamp_now() != self._stamp:
            raise FeedrateError(f"{quoted(self.path)} changed while it was read. Run again.")
