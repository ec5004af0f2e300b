"""The first pass over the rows: each one's split, and its files."""

import os
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.cells import is_id_column, is_path_column
from feedrate.sources.kinds.table import file_search, roles
from feedrate.sources.kinds.table.file_search import as_folder, as_path, name_of
from feedrate.sources.kinds.table.splits import SplitFile, SplitNames
from feedrate.sources.kinds.table.table_file import TableFile
from feedrate.sources.layout import Layout, LayoutBuilder
from feedrate.sources.listing import Entry, folder_of
from feedrate.sources.pairing.lists import HUB_METADATA
from feedrate.sources.questions import Question
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import LOOSE_SPLIT, split_named


class RowFiles:
    """Rows are counted through all the table files."""

    def __init__(
        self, reading: Reading, tables: Sequence[TableFile], preview: roles.Preview
    ) -> None:
        self._reading, self._tables, self._preview = reading, tables, preview
        self._root = reading.options.get("root")
        if self._root and not os.path.isdir(self._root):
            raise FeedrateError(f"root {quoted(self._root)} is not a folder.")
        self.top = as_folder(self._root or reading.folder)  # where the records' names start
        self.folders = file_search.FolderCache(reading)
        self._finder = file_search.FileFinder(self.folders, bool(self._root))
        self.split_column = roles.split_column(reading, preview)
        self.split_file = SplitFile(reading) if "split_file" in reading.options else None
        self.splits: list[str] = []
        self.layout: Layout | None = None  # of the files' folders
        self.files: dict[str, list[str | None]] = {}  # by column, the sample's own first
        self._numbers, self._starts = array("q"), [0]
        self._found_in: dict[str, set[str]] = {}
        self._searched: dict[tuple[str, str], str] = {}

        candidates = roles.path_candidates(reading, preview, self.split_column)
        ids = []
        if self.split_file:
            ids = [column for column in preview if is_path_column(column) or is_id_column(column)]
            ids += roles.embedded(preview)[:1]
        cells = self._read([*dict.fromkeys(candidates + ids)])
        if not self.splits:
            raise FeedrateError(f"source {quoted(reading.path)} has no rows.")
        if listed := self.split_file:  # before the search, in which splits tell ids apart
            for row in range(len(self.splits)):
                named = (listed.split_of(own[row]) for own in cells.values() if own[row])
                self.splits[row] = next(filter(None, named), "")
        self._find(candidates, cells)
        self._finish_splits()

    @property
    def main(self) -> str | None:
        return next(iter(self.files), None)

    def where(self, row: int) -> str:
        return self._tables[bisect_right(self._starts, row) - 1].where(self._numbers[row])

    def base(self, table: TableFile) -> str:
        return self.top if self._root else self.top + folder_of(table.name)

    def missing(self, table: TableFile, column: str, cell: object) -> str:
        """Why a cell has no file. Those places are watched, since the file may yet come."""
        if not (path := as_path(cell)):
            return f"no path in the column {quoted(column)}"
        if not (looked := self._searched.get((column, table.name))):
            folder = self._finder.folder(self.base(table), folder_of(path))
            self._reading.watch(folder)
            looked = quoted(folder)
        return f"no file for {quoted(path[:300])} (looked in {looked})"

    def file_of(self, table: TableFile, cell: str) -> str | None:
        found = self._finder.direct(self.base(table), as_path(cell))
        return found[0] if len(found) == 1 else None

    def _read(self, columns: list[str]) -> dict[str, list[str]]:
        cells: dict[str, list[str]] = {column: [] for column in columns}
        names, by = SplitNames(), self.split_column
        for table in self._tables:
            split = table.split
            for number, row in table.rows([*columns, *filter(None, [by])]):
                for column, own in cells.items():
                    own.append(as_path(getattr(cell := row.get(column), "path", cell))[:4096])
                if by and (by in table.columns or not table.columns):
                    cell = row.get(by, "" if len(self._tables) == 1 else table.split)
                    split = names.of(cell) or names.add(cell, table.where(number))
                self.splits.append(split)
                self._numbers.append(number)
            self._starts.append(len(self.splits))
        return cells

    def _find(self, candidates: list[str], cells: dict[str, list[str]]) -> None:
        preview, notes = self._preview, self._reading.notes
        given = "path_column" in self._reading.options
        unmatched = []
        for column in candidates:
            if self.files and not roles.holds_file_names(preview[column]):
                continue
            files = self._locate(column, cells[column])
            found, written = sum(map(bool, files)), sum(map(bool, cells[column]))
            sure = given or is_path_column(column) or roles.holds_file_names(preview[column])
            pairs = zip(files, self.files[self.main], strict=True) if self.main else ()
            if self.main and all(file in (None, main) for file, main in pairs):
                if not found:
                    unmatched.append(column)
            elif found and (sure or 2 * found >= written or roles.must_name_files(column, preview)):
                self.files[column] = files
                if tops := sorted(self._found_in.get(column, ())):
                    notes.append(f"The files of {quoted(column)} were found under {some(tops)}.")
            elif found or (given and not self.files):
                raise self._no_files(column, cells[column], files)
            else:
                unmatched.append(column)
        for column in unmatched:
            if not self.files and roles.must_name_files(column, preview):
                raise self._no_files(column, cells[column], [None] * len(self.splits))
            if roles.holds_file_names(preview[column]) or (is_id_column(column) and not self.files):
                notes.append(f"{quoted(column)} names no file here, and is kept as it is.")

    def _locate(self, column: str, cells: list[str]) -> list[str | None]:
        groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for place, table in enumerate(self._tables):
            groups[self.base(table), table.split].append(place)
        files: list[str | None] = [None] * len(cells)
        by_row = self.split_column or self.split_file
        for (beside, _), places in groups.items():
            named = split_named(self._tables[places[0]].name) or ""
            rows = array("q", (r for p in places for r in range(*self._starts[p : p + 2])))
            own = [cells[row] for row in rows]
            for base, written in self._readings(beside, own):
                located = self._finder.locate(
                    base,
                    column,
                    written,
                    [self.splits[row] if by_row else named for row in rows],
                    lambda place, rows=rows: self.where(rows[place]),  # type: ignore[misc]
                )
                if any(located.files):
                    break
            for row, file in zip(rows, located.files, strict=True):
                files[row] = file
            if located.searched:
                tops = sorted({name_of(f, base).partition("/")[0] + "/" for f in located.looked})
                inner = f", such as {some(tops, 3)}" if tops and tops != ["/"] else ""
                left = [name_of(folder, base) for folder in located.given_up]
                looked = f"{quoted(base)} and its sub-folders{inner}"
                looked += f", but not in all of {some(left, 3)}" if left else ""
                self._searched |= {(column, self._tables[p].name): looked for p in places}
                self._found_in.setdefault(column, set()).update(
                    name_of(base + t.lstrip("/"), self.top) or "./" for t in tops
                )
                if located.looked and None in located.files:
                    self._reading.watch(base)
        return files

    def _readings(self, base: str, cells: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Where the paths may start, and how. The likeliest comes again last, for the error."""
        yield base, cells
        if self._root or not self._reading.path.is_dir():
            return
        # The table may lie in a folder beside the files, or name the source's own folder.
        tops = {cell.partition("/")[0] for cell in cells if cell}
        further = [(self.top, cells)] if base != self.top else []
        if len(tops) == 1 and all("/" in cell for cell in cells if cell):
            further.append((self.top, [cell.partition("/")[2] for cell in cells]))
        yield from [*further, (base, cells)] if further else ()

    def _no_files(self, column: str, cells: list[str], files: list[str | None]) -> FeedrateError:
        row = next((n for n, cell in enumerate(cells) if cell and not files[n]), 0)
        table = self._tables[bisect_right(self._starts, row) - 1]
        count = sum(map(bool, files))
        return FeedrateError(
            f"{self.where(row)}: {self.missing(table, column, cells[row])}, and the column "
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
                self.splits[row] = split or listed.rest
                if not split:
                    rest += 1
            listed.check_used()
            if rest:
                notes.append(f"Not in split_file, and so in {listed.rest}: {counted(rest, 'row')}.")
        elif self.split_column:
            if loose := self.splits.count(LOOSE_SPLIT):
                notes.append(f"With no split, and so in {LOOSE_SPLIT}: {counted(loose, 'row')}.")
        elif stated is not False and self.main:
            self._splits_by_folder(files, stated)

    def _splits_by_folder(self, files: Sequence[str | None], stated: bool | None) -> None:
        """Where the tables' own names say nothing."""
        if len(self._tables) > 1 and not self.is_hub_folder:
            return
        names = [name_of(file, self.top) if file else "" for file in files]
        builder = LayoutBuilder()
        for folder in {folder_of(name) for name in names if name and not name.startswith("../")}:
            builder.add(Entry(folder + "sample"))
        is_named = any(split_named(table.name) for table in self._tables)
        try:
            self.layout = layout = builder.layout(stated)
        except Question:
            if is_named:
                return
            raise
        used = {layout.place_of(name).split for name in names if name}
        is_whole = self._reading.path.is_dir() and not is_named and None not in used
        if stated or (len(used) > 1 and len({*self.splits}) == 1) or is_whole:
            self.splits = [layout.split_and_label(name)[0] if name else "" for name in names]
            if used != {"train"}:
                self._reading.notes.append(
                    "The splits come from the files' folders. splits: false joins them."
                )

    @property
    def is_hub_folder(self) -> bool:
        return self._reading.path.is_dir() and all(
            HUB_METADATA.search(t.name) for t in self._tables
        )
