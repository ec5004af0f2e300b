"""The second pass over the rows: the columns' types, the labels, and files with several rows."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.cells import Column
from feedrate.sources.kinds.table.labels import Labels, key_of, read_labels
from feedrate.sources.kinds.table.matching import Matching
from feedrate.sources.kinds.table.numbers import ABSENT
from feedrate.sources.kinds.table.sheet import Sheet
from feedrate.sources.reading import Reading


@dataclass(frozen=True)
class Survey:
    columns: dict[str, Column]  # without those of files, bytes, the label and the split
    label: str | None
    labels: Labels | None
    repeated: dict[str, int]  # the files with several rows, and how many
    plural: set[str]  # the columns in which the rows of one file differ
    gaps: set[str]  # the columns that some row lacks


def survey(
    reading: Reading, sheets: Sequence[Sheet], samples: roles.Samples, matching: Matching
) -> Survey:
    taken = {*matching.files, *roles.embedded(samples), matching.split_column}
    label = roles.label_column(reading, samples, taken, {c for s in sheets for c in s.classes})
    heavy = {column for sheet in sheets for column in sheet.heavy}
    light = [c for c in samples if c not in taken and c != label and c not in heavy]
    columns = {name: Column(name) for name in light}
    files = matching.files[matching.main] if matching.main else None
    repeated = {file: n for file, n in Counter(files or ()).items() if n > 1 and file}
    cells: dict[Hashable, str] = {}
    unused: dict[Hashable, None] = {}
    firsts: dict[str, list[int]] = {}
    plural: set[str] = set()
    filled: Counter[str] = Counter()
    rows, kept = count(), 0
    for sheet in sheets:
        for number, row in sheet.rows([*light, *filter(None, [label])]):
            file = files[next(rows)] if files else ""
            if label in row and (key := key_of(row[label])) not in cells:
                if file is None:
                    unused[key] = None
                else:
                    cells[key] = sheet.where(number)
            if file is None:  # such as a row of units or totals, which must not change a type
                continue
            kept += 1
            for name, column in columns.items():
                if (cell := row.get(name)) is None:
                    continue
                if sheet.typed:
                    column.see_value(cell)
                else:
                    column.see_text(cell, sheet.decimal_comma, partial(sheet.where, number))
                filled[name] += sheet.typed or cell not in ABSENT
            if file in repeated:
                marks = [hash(repr(key_of(row.get(name)))) for name in light]
                pairs = zip(light, marks, firsts.setdefault(file, marks), strict=True)
                plural.update(name for name, mark, first in pairs if mark != first)
    usual = {column.only_style() for column in columns.values()}
    for column in columns.values():
        reading.notes += column.settle(usual)
    if plural:
        reading.notes.append(
            f"Some files have several rows, so these fields are lists: {some(sorted(plural))}."
        )
    labels = None
    if label and cells:
        labels = read_labels(
            label,
            cells,
            [key for key in unused if key not in cells],
            reading.options,
            reading.notes,
            stated=_stated_classes(sheets, label),
            repeats=bool(repeated),
            decimal_comma=all(sheet.decimal_comma for sheet in sheets),
        )
    gaps = {name for name in light if filled[name] < kept}
    return Survey(columns, label, labels, repeated, plural, gaps)


def _stated_classes(sheets: Sequence[Sheet], label: str) -> tuple[str, ...]:
    stated = {sheet.classes[label]: sheet.name for sheet in sheets if label in sheet.classes}
    if len(stated) > 1:
        raise FeedrateError(
            f"{some([*stated.values()], 2)} give {quoted(label)} different classes. "
            "Choose files that agree with the option files."
        )
    return next(iter(stated), ())
