"""The last pass over the rows, which makes a record of each file's rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.media import audio, images, signatures, video
from feedrate.records.fields import LABEL
from feedrate.sequences import spread
from feedrate.sources.cells import majority, normalised
from feedrate.sources.class_folders import are_shards
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.column_scan import ColumnScan, as_json
from feedrate.sources.kinds.table.file_search import name_of
from feedrate.sources.kinds.table.labels import Label, key_of
from feedrate.sources.kinds.table.row_files import RowFiles
from feedrate.sources.kinds.table.table_file import Cells, EmbeddedFile, SkippedLine, TableFile
from feedrate.sources.layout import Layout
from feedrate.sources.listing import folder_of
from feedrate.sources.reading import (
    AUDIO,
    IMAGE,
    VIDEO,
    Blob,
    Incoming,
    Part,
    Reading,
    Skip,
    Value,
    role_by_name,
)
from feedrate.sources.splitting import split_named

LABELS = "labels"


class _Row(NamedTuple):
    position: int  # counted through all the table files
    line: str
    values: dict[str, Value]  # by column
    labels: tuple[Label, ...]
    label_cell: Any


class RecordBuilder:
    def __init__(
        self, reading: Reading, preview: roles.Preview, row_files: RowFiles, scan: ColumnScan
    ) -> None:
        self._reading, self._row_files, self._scan = reading, row_files, scan
        # By column of files or bytes: IMAGE, AUDIO, VIDEO or "".
        self._media = {column: _media_of_files(files) for column, files in row_files.files.items()}
        self._media |= {c: _media_of_bytes(preview[c]) for c in roles.embedded(preview)}
        self._main = row_files.main or _main_column(self._media, reading, preview)
        self._fields = self._field_names(preview)
        self._names: set[str] = set()
        self.used: set[str] = {f for files in row_files.files.values() for f in files if f}
        self._by_folder = None if scan.label else _class_folders(reading, row_files, self._media)
        if labels := scan.labels:
            reading.classes, reading.labels_are_names = labels.classes, labels.are_names
            reading.varying |= {LABELS} if labels.several else set()
        reading.varying |= {self._fields[c] for c in scan.differing if self._is_array(c)}

    def _field_names(self, preview: roles.Preview) -> dict[str, str]:
        scan = self._scan
        fields: dict[str, str] = {}
        own = {LABEL, LABELS} if scan.labels and scan.labels.several else {LABEL}
        if self._main and self._media[self._main]:
            own.add(fields.setdefault(self._main, self._media[self._main]))
        for column in preview:
            if column not in (*fields, scan.label, self._row_files.split_column):
                name = column
                while name in own or (name != column and name in preview):
                    name += "_"
                if name != column:
                    self._reading.notes.append(f"{quoted(column)} is kept as {quoted(name)}.")
                fields[column] = name
        return fields

    def _is_array(self, column: str) -> bool:
        numbers = self._scan.columns[column].kind in ("int", "float")
        return numbers and column not in self._scan.gaps

    def records(self, tables: Sequence[TableFile]) -> Iterator[Incoming | Skip]:
        row_files, scan, positions = self._row_files, self._scan, count()
        files = row_files.files[row_files.main] if row_files.main else None
        waiting: dict[str, list[_Row | None]] = {}
        for table in tables:
            convert = {name: c.converter(table.typed) for name, c in scan.columns.items()}
            for number, cells in table.read():
                if isinstance(cells, SkippedLine):
                    yield Skip(f"{table.name}:{number}", cells.reason, cells.bad)
                    continue
                position, row = next(positions), None
                file = files[position] if files else None
                name = name_of(file, row_files.top) if file else self._name(table, number, cells)
                try:
                    row = self._row(table, number, position, cells, convert)
                except BadSample as error:
                    reason = f"{table.where(number)}: {error}"
                    yield Skip(
                        name, reason, True, row_files.splits[position], self._class_of(cells)
                    )
                if file in scan.repeated:
                    waiting.setdefault(file, []).append(row)
                    if len(waiting[file]) == scan.repeated[file]:
                        yield from self._merged(name, [*filter(None, waiting.pop(file))])
                elif row:
                    yield self._record(name, [row])

    def splits_without_rows(self, files: Sequence[str]) -> Iterator[Incoming]:
        """Of the source's files, those in the folder of a split that no table is about.

        A competition has no labels for `test/`.
        """
        field, top = self._media.get(self._row_files.main or ""), self._row_files.top
        if not field or "files" in self._reading.options or "splits" in self._reading.options:
            return
        covered = {
            *self._row_files.splits,
            *(split_named(folder) for folder in {folder_of(name_of(f, top)) for f in self.used}),
        }
        counts: Counter[str] = Counter()
        for file in (
            file for file in files if role_by_name(file) == field and file not in self.used
        ):
            split = split_named(folder_of(name := name_of(file, top)))
            if split and split not in covered and len(self._row_files.files) == 1:
                self.used.add(file)
                counts[split] += 1
                yield Incoming(name, {field: _file(file, field)}, split)
        for split, files_in_it in counts.items():
            self._reading.notes.append(
                f"No row names the {counted(files_in_it, 'file')} of {split}. They are kept, with "
                "no other field."
            )

    def _class_of(self, cells: Cells) -> int | str | None:
        """The class of a bad row. A label that only bad rows have is given as it is written."""
        labels, label_cell = self._scan.labels, cells.get(self._scan.label or "")
        if not labels or labels.several or labels.fractions or label_cell is None:
            return None
        if (own := labels.values.get(key_of(label_cell))) is None:
            return str(label_cell)
        return int(own[0]) if own else None

    def _name(self, table: TableFile, number: int, cells: Cells) -> str:
        cell, line = cells.get(self._main or ""), f"{table.name}:{number}"
        if not isinstance(cell, EmbeddedFile):
            return str(cell)[:300] if cell is not None else line
        if not cell.path:
            return line
        name = f"{line}:{cell.path}" if cell.path in self._names else cell.path
        self._names.add(name)
        return name

    def _row(
        self, table: TableFile, number: int, position: int, cells: Cells, convert: dict[str, Any]
    ) -> _Row:
        row_files, scan = self._row_files, self._scan
        values: dict[str, Value] = {}
        for column, files in row_files.files.items():
            if file := files[position]:
                values[column] = _file(file, self._media[column])
            elif column == self._main or cells.get(column, "") != "":
                raise BadSample(row_files.missing(table, column, cells.get(column)))
        for column, cell in cells.items():
            if column in convert:
                values[column] = convert[column](cell)
            elif isinstance(cell, SkippedLine):  # folded columns
                raise BadSample(cell.reason)
            elif column in row_files.files or column in (scan.label, row_files.split_column):
                continue
            elif isinstance(cell, EmbeddedFile):
                values[column] = self._embedded(table, column, cell)
            else:
                values[column] = as_json(cell) if isinstance(cell, list) else cell
        if self._main and values.get(self._main) is None:
            raise BadSample(f"nothing in the column {quoted(self._main)}")
        labels: tuple[Label, ...] = ()
        label_cell = cells.get(scan.label or "", "")
        if scan.labels and scan.label in cells:
            labels = scan.labels.values[key_of(label_cell)]
        if not labels and all(value is None for value in values.values()):
            raise BadSample("an empty row")
        return _Row(position, f"{table.name}:{number}", values, labels, label_cell)

    def _embedded(self, table: TableFile, column: str, cell: EmbeddedFile) -> Blob | None:
        expect = self._media.get(column, cell.expect)
        if cell.data is not None or not cell.path:
            return None if cell.data is None else Blob(cell.data, expect)
        if not (file := self._row_files.file_of(table, cell.path)):
            raise BadSample(self._row_files.missing(table, column, cell.path))
        self.used.add(file)
        return _file(file, expect)

    def _merged(self, name: str, rows: list[_Row]) -> Iterator[Incoming | Skip]:
        where, splits = self._row_files.where, self._row_files.splits
        several = self._reading.options.get("multi_label")
        distinct: dict[str, _Row] = {}
        for row in rows:
            first, what = rows[0], ""
            if splits[row.position] != splits[first.position]:
                what = f"the splits {splits[first.position]} and {splits[row.position]}. Remove one"
            elif row.labels != first.labels and not several:
                what = (
                    f"the labels {quoted(first.label_cell)} and {quoted(row.label_cell)}. "
                    "Remove one, or set the option multi_label: true"
                )
            elif any(row.values.get(c) != first.values.get(c) for c in self._media):
                what = "different files to go with it. Remove one"
            if what:
                raise FeedrateError(
                    f"{where(first.position)} and {where(row.position)} give {quoted(name)} {what}."
                )
            key = repr([row.labels, *(key_of(row.values.get(c)) for c in self._scan.differing)])
            if (same := distinct.setdefault(key, row)) is not row:
                yield Skip(row.line, f"a repeat of {where(same.position)}")
        if distinct:
            yield self._record(name, [*distinct.values()])

    def _record(self, name: str, rows: list[_Row]) -> Incoming:
        scan, first = self._scan, rows[0]
        values = {self._fields.get(column, column): v for column, v in first.values.items()}
        for column in scan.differing:
            own = [row.values.get(column) for row in rows]
            array = self._is_array(column)
            values[self._fields[column]] = np.array(own) if array else as_json(own)
        if scan.labels and scan.labels.several:
            labels = [label for row in rows for label in row.labels]
            # Beside other lists, such as boxes, each label belongs to a row.
            if len(rows) > 1 and not scan.differing:
                labels = [*dict.fromkeys(labels)]
            values[LABELS] = np.array(labels, "float64" if scan.labels.fractions else "int64")
        elif first.labels:
            values[LABEL] = first.labels[0]
        elif self._by_folder:
            values[LABEL] = self._by_folder.place_of(name).label
        return Incoming(name, values, self._row_files.splits[first.position])


def _class_folders(reading: Reading, row_files: RowFiles, media: dict[str, str]) -> Layout | None:
    """Where Hugging Face's metadata adds columns to images in class folders."""
    layout, main = row_files.layout, row_files.main
    if (
        not layout
        or len(layout.labels) < 2
        or "label" in reading.options
        or [*media.values()] != [IMAGE]
    ):
        return None
    files = defaultdict(list)
    for file in filter(None, row_files.files[main or ""][:20_000]):
        files[layout.place_of(name_of(file, row_files.top)).label or ""].append(file)
    if not row_files.is_hub_folder or "" in files or are_shards([*layout.labels], files):
        return None
    reading.notes.append(
        "The labels come from the files' folders. If they are none, set label: none."
    )
    return layout


def _file(path: str, expect: str) -> Blob:
    if expect:
        return Blob(Part(path), expect)
    return Blob(Part(path), media=os.path.splitext(path)[1][1:].lower())


def _media_of_files(files: Sequence[str | None]) -> str:
    found = [file for file in files if file]
    tried = spread(found, 100)
    by_name = Counter(map(role_by_name, tried)).most_common(1)[0][0]
    return by_name or _media_by_content([signatures.head(Path(file), 64) for file in tried[:9]])


def _media_of_bytes(cells: Sequence[Any]) -> str:
    own = [cell for cell in cells if isinstance(cell, EmbeddedFile)]
    if any(cell.data for cell in own):
        return own[0].expect or _media_by_content([cell.data for cell in own if cell.data])
    paths = [cell.path for cell in own if cell.path]
    return own[0].expect or (_media_of_files(paths) if paths else "")


def _media_by_content(starts: Sequence[bytes]) -> str:
    if majority([*map(images.media_of, starts)]):
        return IMAGE
    if majority([*map(video.container_of, starts)]):
        return VIDEO
    return AUDIO if majority([*map(audio.media_of, starts)]) else ""


def _main_column(expect: dict[str, str], reading: Reading, preview: roles.Preview) -> str | None:
    """The column of bytes that is the sample."""
    media = [column for column in expect if expect[column]]
    media.sort(key=lambda column: normalised(column) not in (IMAGE, "img", AUDIO, VIDEO))
    return roles.named_by(reading, "path_column", preview) or next(iter(media), None)
