"""The first pass over the rows: each one's split, and its files."""

import os
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.folders import Folders, as_folder, folder_of, name_of
from feedrate.sources.kinds.table.locating import Locator, as_path
from feedrate.sources.kinds.table.sheet import Sheet
from feedrate.sources.kinds.table.splits import SplitFile, SplitNames
from feedrate.sources.kinds.table.words import names_ids, names_paths
from feedrate.sources.layout import LOOSE_SPLIT, SPLITS
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import split_named


class Matching:
    """Rows are counted through all the sheets."""

    def __init__(self, reading: Reading, sheets: Sequence[Sheet], samples: roles.Samples) -> None:
        self._reading, self._sheets, self._samples = reading, sheets, samples
        self._root = reading.options.get("root")
        if self._root and not os.path.isdir(self._root):
            raise FeedrateError(f"root {quoted(self._root)} is not a folder.")
        self.top = as_folder(self._root or reading.folder)  # where the records' names start
        self.folders = Folders(reading)
        self._locator = Locator(self.folders, bool(self._root))
        self.split_column = roles.split_column(reading, samples)
        self.split_file = SplitFile(reading) if "split_file" in reading.options else None
        self.splits: list[str] = []
        self.files: dict[str, list[str | None]] = {}  # by column, the sample's own first
        self._numbers, self._starts = array("q"), [0]
        self._found_in: dict[str, set[str]] = {}
        self._searched: dict[tuple[str, str], str] = {}

        candidates = roles.path_candidates(reading, samples, self.split_column)
        ids = [c for c in samples if self.split_file and (names_paths(c) or names_ids(c))]
        ids = [*dict.fromkeys(candidates + ids + roles.embedded(samples)[: bool(self.split_file)])]
        cells = self._read(ids)
        if not self.splits:
            raise FeedrateError(f"source {quoted(reading.path)} has no rows.")
        if listed := self.split_file:  # ahead of the search, where it settles ids
            for row in range(len(self.splits)):
                named = (listed.split_of(own[row]) for own in cells.values() if own[row])
                self.splits[row] = next(filter(None, named), "")
        self._find(candidates, cells)
        self._finish_splits()

    @property
    def main(self) -> str | None:
        return next(iter(self.files), None)

    def where(self, row: int) -> str:
        return self._sheets[bisect_right(self._starts, row) - 1].where(self._numbers[row])

    def base(self, sheet: Sheet) -> str:
        return self.top if self._root else self.top + folder_of(sheet.name)

    def missing(self, sheet: Sheet, column: str, cell: object) -> str:
        """Why a cell has no file. Those places are watched, since the file may yet come."""
        if not (path := as_path(cell)):
            return f"no path in the column {quoted(column)}"
        if not (looked := self._searched.get((column, sheet.name))):
            folder = self._locator.folder(self.base(sheet), folder_of(path))
            self._reading.watch(folder)
            looked = quoted(folder)
        return f"no file for {quoted(path[:300])} (looked in {looked})"

    def file_of(self, sheet: Sheet, cell: str) -> str | None:
        found = self._locator.direct(self.base(sheet), as_path(cell))
        return found[0] if len(found) == 1 else None

    def _read(self, columns: list[str]) -> dict[str, list[str]]:
        cells: dict[str, list[str]] = {column: [] for column in columns}
        names, by = SplitNames(), self.split_column
        for sheet in self._sheets:
            split = sheet.split
            for number, row in sheet.rows([*columns, *filter(None, [by])]):
                for column, own in cells.items():
                    own.append(as_path(getattr(cell := row.get(column), "path", cell))[:4096])
                if by and (by in sheet.columns or not sheet.columns):
                    cell = row.get(by, "" if len(self._sheets) == 1 else sheet.split)
                    split = names.of(cell) or names.add(cell, sheet.where(number))
                self.splits.append(split)
                self._numbers.append(number)
            self._starts.append(len(self.splits))
        return cells

    def _find(self, candidates: list[str], cells: dict[str, list[str]]) -> None:
        samples, notes = self._samples, self._reading.notes
        given = "path_column" in self._reading.options
        unmatched = []
        for column in candidates:
            if self.files and not roles.holds_file_names(samples[column]):
                continue
            files = self._locate(column, cells[column])
            found, written = sum(map(bool, files)), sum(map(bool, cells[column]))
            sure = given or names_paths(column) or roles.holds_file_names(samples[column])
            if self.main and all(
                file in (None, own) for file, own in zip(files, self.files[self.main], strict=True)
            ):
                unmatched += [column] * (not found)
            elif found and (sure or 2 * found >= written or roles.must_name_files(column, samples)):
                self.files[column] = files
                if tops := sorted(self._found_in.get(column, ())):
                    notes.append(f"The files of {quoted(column)} were found under {some(tops)}.")
            elif found or (given and not self.files):
                raise self._no_files(column, cells[column], files)
            else:
                unmatched.append(column)
        for column in unmatched:
            if not self.files and roles.must_name_files(column, samples):
                raise self._no_files(column, cells[column], [None] * len(self.splits))
            if roles.holds_file_names(samples[column]) or (names_ids(column) and not self.files):
                notes.append(f"{quoted(column)} names no file here, and is kept as it is.")

    def _locate(self, column: str, cells: list[str]) -> list[str | None]:
        groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for place, sheet in enumerate(self._sheets):
            groups[self.base(sheet), sheet.split].append(place)
        files: list[str | None] = [None] * len(cells)
        by_row = self.split_column or self.split_file
        for (base, _), places in groups.items():
            named = split_named(self._sheets[places[0]].name) or ""
            rows = array("q", (r for p in places for r in range(*self._starts[p : p + 2])))
            located = self._locator.locate(
                base,
                column,
                [cells[row] for row in rows],
                [self.splits[row] if by_row else named for row in rows],
                lambda place, rows=rows: self.where(rows[place]),  # type: ignore[misc]
            )
            for row, file in zip(rows, located.files, strict=True):
                files[row] = file
            if located.searched:
                tops = sorted({name_of(f, base).partition("/")[0] + "/" for f in located.looked})
                inner = f", such as {some(tops, 3)}" if tops and tops != ["/"] else ""
                left = [name_of(folder, base) for folder in located.given_up]
                looked = f"{quoted(base)} and its sub-folders{inner}"
                looked += f", but not in all of {some(left, 3)}" if left else ""
                self._searched |= {(column, self._sheets[p].name): looked for p in places}
                self._found_in.setdefault(column, set()).update(
                    name_of(base + t.lstrip("/"), self.top) or "./" for t in tops
                )
                if located.looked and None in located.files:
                    self._reading.watch(base)
        return files

    def _no_files(self, column: str, cells: list[str], files: list[str | None]) -> FeedrateError:
        row = next((n for n, cell in enumerate(cells) if cell and not files[n]), 0)
        sheet = self._sheets[bisect_right(self._starts, row) - 1]
        count = sum(map(bool, files))
        return FeedrateError(
            f"{self.where(row)}: {self.missing(sheet, column, cells[row])}, and the column "
            f"{quoted(column)} names {f'only {count:,}' if count else 'no file at all'}. Give the "
            "files' folder with the option root, or their column with path_column "
            "(none, for a table of only text and numbers)."
        )

    def _finish_splits(self) -> None:
        notes, stated = self._reading.notes, self._reading.options.get("splits")
        files = self.files[self.main] if self.main else [None] * len(self.splits)
        if listed := self.split_file:
            rest = 0
            for row, file in enumerate(files):
                split = self.splits[row] or (file and listed.split_of(name_of(file, self.top)))
                self.splits[row], rest = split or listed.rest, rest + (not split)
            listed.check_used()
            if rest:
                notes.append(f"Not in split_file, and so in {listed.rest}: {counted(rest, 'row')}.")
        elif self.split_column:
            if loose := self.splits.count(LOOSE_SPLIT):
                notes.append(f"With no split, and so in {LOOSE_SPLIT}: {counted(loose, 'row')}.")
        elif stated is not False and len(self._sheets) == 1 and self.main:
            tops = Counter(_top(file, self.top) for file in files if file)
            if stated or (len(tops) > 1 and all(top.lower() in SPLITS for top in tops)):
                named = {top: SPLITS.get(top.lower(), top) or LOOSE_SPLIT for top in tops}
                self.splits = [named[_top(file, self.top)] if file else "" for file in files]
                notes.append("The splits come from the files' folders. splits: false joins them.")


def _top(file: str, top: str) -> str:
    first, inside, _ = file[len(top) :].partition("/")
    return first if inside and file.startswith(top) else ""
