"""The second pass over the rows: the columns' types, the labels, and files with several rows."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.cells import ABSENT, COMMA, POINT, number
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.labels import Labels, key_of, read_labels
from feedrate.sources.kinds.table.row_files import RowFiles
from feedrate.sources.kinds.table.table_file import TableFile
from feedrate.sources.reading import Blob, Reading, Value

_NUMBERS = {"int", "large", "float"}
_ARRAYS = {"bool": 0, "int64": 1, "float64": 2}  # of JSON, each of which holds those before it
_SMALL = re.compile("0|[1-9][0-9]*")  # the usual cell, which takes a fast path


@dataclass
class ColumnType:
    """Infers one type for a column from all its cells, and converts them to it."""

    name: str
    types: set[str] = field(default_factory=set)  # of the cells that have a type of their own
    # For text cells: the decimal marks with which all are numbers, and the types that each gives.
    marks: dict[str, set[str]] = field(default_factory=lambda: {POINT: set(), COMMA: set()})
    numbers: int = 0
    words: int = 0
    first_word: str = ""  # its place and its text, for a note
    ambiguous: str = ""  # a cell such as 1,200, whose value depends on the decimal mark
    null_marker: str = ""
    mark: str | None = None

    def add_value(self, value: Any) -> None:
        self.types.add(_type_of(value))

    def add_text(self, text: str, decimal_comma: bool, where: Callable[[], str]) -> None:
        if "int" in self.marks.get(POINT, ()) and len(text) < 16 and _SMALL.fullmatch(text):
            self.numbers += 1
            return
        if text in ABSENT:
            self.null_marker = text
            return
        if not self.marks and self.words > self.numbers + 100:
            return
        values = {POINT: number(text)}
        if decimal_comma or not ("," in text or "." in text):
            values[COMMA] = values[POINT] if text.isdigit() else number(text, COMMA)
        for mark in [*self.marks]:
            if (value := values.get(mark)) is None:
                del self.marks[mark]
            else:
                self.marks[mark].add(_type_of(value))
        if not (read := {value for value in values.values() if value is not None}):
            self.words += 1
            self.first_word = self.first_word or f"{where()} has {quoted(text[:40])}"
        else:
            self.numbers += 1
            if len(read) > 1 or ("," in text and "." not in text and values[POINT] is not None):
                self.ambiguous = text

    def sure_mark(self) -> str | None:
        """The decimal mark, if this column leaves no doubt about it."""
        return next(iter(self.marks)) if len(self.marks) == 1 and not self.ambiguous else None

    def finish(self, usual: set[str | None]) -> list[str]:
        """Fixes the type, and returns notes. `usual` are the other columns' decimal marks."""
        name, usual = quoted(self.name), usual - {None}
        if self.numbers and self.marks:
            shown = [mark for mark in self.marks if {mark} == usual]
            self.mark = (shown or [*self.marks])[0]
            if not shown and len(self.marks) > 1 and "," in self.ambiguous:
                self.mark = None
                return [f"{name} is kept as text: {self.ambiguous} may be a fraction or thousands."]
        if self.mark:
            self.types |= self.marks[self.mark]
        elif self.words or self.numbers:
            self.types.add("text")
        if self.first_word and self.numbers > self.words:
            return [f"{name} is kept as text, since {self.first_word}."]
        if self.mark and self.ambiguous:
            return [f"In {name}, {self.ambiguous} is read as {number(self.ambiguous, self.mark)}."]
        if self.mark and self.null_marker:
            return [f"In {name}, {quoted(self.null_marker)} is read as an empty cell."]
        if self.kind == "text" and self.types - {"text"}:
            return [f"{name} is kept as text, since no one type holds all its values."]
        return []

    @property
    def kind(self) -> str:
        if self.types and self.types <= _NUMBERS and not {"large", "float"} <= self.types:
            return "float" if "float" in self.types else "int"
        if self.types <= {*_NUMBERS, "text", "huge"}:
            return "text"
        dtypes = {name.removeprefix("array ") for name in self.types - {"empty"}}
        if dtypes <= {*_ARRAYS}:
            return "array " + max(dtypes, key=_ARRAYS.__getitem__, default="int64")
        alike = len(self.types) == 1 and next(iter(self.types)).startswith("array ")
        return next(iter(self.types)) if alike else "json"

    def converter(self, typed: bool) -> Callable[[Any], Value]:
        kind, mark = self.kind, self.mark
        convert: Callable[[Any], Value]
        if kind == "json":
            convert = as_json
        elif kind.startswith("array "):
            convert = lambda value: np.asarray(value, kind.removeprefix("array "))  # noqa: E731
        else:
            convert = _as_text if kind == "text" else float if kind == "float" else int
        if typed or not mark or kind == "text":
            return convert
        return lambda text: None if (value := number(text, mark)) is None else convert(value)


def _type_of(value: Any) -> str:
    if isinstance(value, int):
        return "int" if abs(value) <= 2**53 else "large" if -(2**63) <= value < 2**63 else "huge"
    if isinstance(value, float | str):
        return "float" if isinstance(value, float) else "text"
    if isinstance(value, np.ndarray):
        return f"array {value.dtype.name}"
    if not isinstance(value, list):
        return "other"
    if not value:
        return "empty"
    level = value
    while all(type(item) is list for item in level) and len({*map(len, level)}) == 1:
        level = [inner for item in level for inner in item]
    types = {
        _type_of(item) if type(item) in (int, float) else type(item).__name__ for item in level
    }
    if types == {"bool"}:
        return "array bool"
    if types <= {"int", "large"}:
        return "array int64"
    return "array float64" if types <= {"int", "float"} else "other"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _jsonable(value: Any) -> Any:
    if isinstance(value, Blob):
        return json.loads(value.data)  # type: ignore[arg-type]
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def as_json(value: Any) -> Blob:
    text = json.dumps(value, ensure_ascii=False, default=_jsonable)
    return Blob(text.encode(errors="backslashreplace"), media="json")


@dataclass(frozen=True)
class ColumnScan:
    columns: dict[str, ColumnType]  # without those of files, bytes, the label and the split
    label: str | None
    labels: Labels | None
    repeated: dict[str, int]  # the files with several rows, and how many
    differing: set[str]  # the columns in which the rows of one file differ
    gaps: set[str]  # the columns that some row lacks


def scan_columns(
    reading: Reading, tables: Sequence[TableFile], preview: roles.Preview, row_files: RowFiles
) -> ColumnScan:
    taken = {*row_files.files, *roles.embedded(preview), row_files.split_column}
    binary = {column for table in tables for column in table.binary}
    with_classes = {column for table in tables for column in table.classes}
    label = roles.label_column(reading, preview, taken | binary, with_classes)
    scanned = [c for c in preview if c not in taken and c != label and c not in binary]
    columns = {name: ColumnType(name) for name in scanned}
    files = row_files.files[row_files.main] if row_files.main else None
    repeated = {file: n for file, n in Counter(files or ()).items() if n > 1 and file}
    cells: dict[Hashable, str] = {}
    unused: dict[Hashable, None] = {}
    firsts: dict[str, list[int]] = {}
    differing: set[str] = set()
    filled: Counter[str] = Counter()
    rows, kept = count(), 0
    for table in tables:
        for line, row in table.rows([*scanned, *filter(None, [label])]):
            file = files[next(rows)] if files else ""
            if label in row and (key := key_of(row[label])) not in cells:
                if file is None:
                    unused[key] = None
                else:
                    cells[key] = table.where(line)
            if file is None:  # such as a row of units or totals, which must not change a type
                continue
            kept += 1
            for name, column in columns.items():
                if (cell := row.get(name)) is None:
                    continue
                if table.typed:
                    column.add_value(cell)
                else:
                    column.add_text(cell, table.decimal_comma, partial(table.where, line))
                if table.typed or cell not in ABSENT:
                    filled[name] += 1
            if file in repeated:
                hashes = [hash(repr(key_of(row.get(name)))) for name in scanned]
                pairs = zip(scanned, hashes, firsts.setdefault(file, hashes), strict=True)
                differing.update(name for name, own, first in pairs if own != first)
    usual = {column.sure_mark() for column in columns.values()}
    for column in columns.values():
        reading.notes += column.finish(usual)
    if differing:
        reading.notes.append(
            f"Some files have several rows, so these fields are lists: {some(sorted(differing))}."
        )
    labels = None
    if label and cells:
        labels = read_labels(
            reading,
            label,
            cells,
            [key for key in unused if key not in cells],
            stated=_stated_classes(tables, label),
            repeats=bool(repeated),
            decimal_comma=all(table.decimal_comma for table in tables),
        )
    gaps = {name for name in scanned if filled[name] < kept}
    return ColumnScan(columns, label, labels, repeated, differing, gaps)


def _stated_classes(tables: Sequence[TableFile], label: str) -> tuple[str, ...]:
    stated = {table.classes[label]: table.name for table in tables if label in table.classes}
    if len(stated) > 1:
        raise FeedrateError(
            f"{some([*stated.values()], 2)} give {quoted(label)} different classes. "
            "Choose files that agree with the option files."
        )
    return next(iter(stated), ())
