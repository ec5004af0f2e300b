"""Each row's split, from a column or from a split file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedrate.errors import FeedrateError, quoted
from feedrate.sources.cells import (
    EXTENSION,
    SPLIT_COLUMNS,
    is_id_column,
    is_path_column,
    nfc,
    normalised,
)
from feedrate.sources.kinds.table.discovery import extension_of, open_table
from feedrate.sources.kinds.table.file_search import as_path
from feedrate.sources.kinds.table.table_file import Cells, SkippedLine
from feedrate.sources.reading import Reading, Skip
from feedrate.sources.splitting import LOOSE_SPLIT, SPLITS, split_named

MOST_SPLITS = 100
_EXTENSION = re.compile(EXTENSION + "$")


class SplitNames(dict[Any, str]):
    """Checked names of splits, by the cells that give them."""

    def add(self, cell: Any, where: str) -> str:
        text = nfc(as_path(cell)).lower() if isinstance(cell, str | int | float) else "?"
        # It becomes a folder's name.
        if not re.fullmatch(r"(\w[\w .+-]{0,63})?", text) or len(self) >= MOST_SPLITS:
            raise FeedrateError(
                f"{where}: {quoted(str(cell)[:60])} cannot be a split. There may be {MOST_SPLITS}, "
                "with plain names. Name another column with split_column, or set splits: false."
            )
        self[cell] = split = SPLITS.get(text, text) or LOOSE_SPLIT
        return split

    def of(self, cell: Any) -> str | None:
        return self.get(cell) if isinstance(cell, str | int | float) else None


def _key(path: str) -> str:
    return _EXTENSION.sub("", nfc(path))


class SplitFile:
    """Rows of an id and its split, or lists of ids that are named after their splits."""

    def __init__(self, reading: Reading) -> None:
        given = reading.options["split_file"]  # or the files that were found
        found = given if isinstance(given, list) else None
        self.path = Path(found[0] if found else given)
        self._splits: dict[str, tuple[str, str]] = {}  # each with its line
        self._bare: dict[str, str | None] = {}  # those keys without their folders, if that tells
        self._used: set[str] = set()
        self.rest = LOOSE_SPLIT
        names = SplitNames()
        for path in found or self._files(reading):
            reading.watch(path)
            table, named = open_table(path, {}), split_named(path.name)
            for number, cells in table.read():
                where = table.where(number)
                if not isinstance(cells, SkippedLine):
                    self._add(*_id_and_split(cells, named, names, where), where)
                elif cells.bad:
                    raise FeedrateError(f"{where}: {cells.reason}.")
        held_out = {split for split, _ in self._splits.values()}
        if not names and "train" not in held_out:
            self.rest = "train"

    def _files(self, reading: Reading) -> list[Path]:
        reading.watch(self.path)
        if not self.path.exists():
            raise FeedrateError(f"split_file {quoted(self.path)} does not exist.")
        if not self.path.is_dir():
            return [self.path]
        names = [n for n in sorted(os.listdir(self.path)) if extension_of(n) and n[0] != "."]
        # Pascal VOC has trainval.txt and cat_train.txt beside train.txt.
        exact = [name for name in names if name.partition(".")[0].lower() in SPLITS]
        if not (names := exact or [name for name in names if split_named(name)]):
            raise FeedrateError(
                f"split_file {quoted(self.path)} holds no list such as train.txt or val.txt."
            )
        return [self.path / name for name in names]

    def _add(self, path: str, split: str, where: str) -> None:
        first, there = self._splits.setdefault(key := _key(path), (split, where))
        if first != split:
            raise FeedrateError(
                f"{quoted(path)} is in {first} by {there}, and in {split} by {where}. Remove one."
            )
        bare = key.rpartition("/")[2]
        self._bare[bare] = key if self._bare.get(bare, key) == key else None

    def split_of(self, path: str) -> str | None:
        """Either side may leave out the extension, and the folders at the start."""
        key = _key(path)
        while key not in self._splits and "/" in key:
            key = key.partition("/")[2]
        if key not in self._splits and "/" not in path:
            key = self._bare.get(key) or ""
        if key not in self._splits:
            return None
        self._used.add(key)
        return self._splits[key][0]

    def check_used(self) -> None:
        if not self._used:
            raise FeedrateError(
                f"split_file {quoted(self.path)} names no row of the table. Its ids are such as "
                f"{quoted(next(iter(self._splits), ''))}: write them as the table does."
            )

    def unused(self) -> Iterator[Skip]:
        for key, (_, where) in self._splits.items():
            if key not in self._used:
                yield Skip(key, f"{where} gives its split, but the table has no row for it")


def _id_and_split(
    cells: Cells, named: str | None, names: SplitNames, where: str
) -> tuple[str, str]:
    stated = [column for column in cells if normalised(column) in SPLIT_COLUMNS] or [
        column for column, cell in cells.items() if str(cell).lower() in SPLITS and len(cells) > 1
    ]
    if not stated and not named:
        if len(cells) != 2:
            raise FeedrateError(
                f"{where} should hold an id and its split. Or name the file after its split, "
                "such as val.txt."
            )
        stated = [*cells][1:]
    others = [column for column in cells if column not in stated[-1:]]
    others.sort(key=lambda column: (not is_path_column(column), not is_id_column(column)))
    path = as_path(cells[others[0]]) if others else ""
    if not stated:
        return path, named or LOOSE_SPLIT
    return path, names.of(cell := cells[stated[-1]]) or names.add(cell, where)
