"""Columns that stand for another: the pixels of a picture, a one-hot label, or a split's flag."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from feedrate.errors import quoted, some
from feedrate.records.fields import LABEL
from feedrate.sources.cells import LABELS, is_file_name, is_id_column, is_path_column, normalised
from feedrate.sources.kinds.table.table_file import Cells, Lines, SkippedLine, TableFile
from feedrate.sources.reading import IMAGE, Reading

_PIXEL = re.compile(r"(pixel|pix|px)[_ ]?\d+|\d+x\d+")
_LEVELS = re.compile(r"\d{1,3}( \d{1,3}){63,}")
_FLAGS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, 0: 0, 1: 1}
_LEAST_PIXELS, _SEEN = 64, 20


def fold_columns(reading: Reading, tables: Sequence[TableFile]) -> None:
    """Changes the tables."""
    first = [cells for _, cells in islice(tables[0].rows(), _SEEN)] if not tables[0].binary else []
    if first and not {"splits", "split_column", "split_file"} & {*reading.options}:
        _fold_split(tables, first[0])
    if first and not _fold_pixels(reading, tables, first) and "label" not in reading.options:
        _fold_classes(reading, tables, first[0])


def _replace(
    table: TableFile, columns: Collection[str], name: str, make: Callable[[list[Any]], Any]
) -> None:
    """`make` takes the cells of these columns, and may give a `SkippedLine` as the new cell."""
    original = table.lines

    def lines(wanted: Collection[str] | None) -> Lines:
        needed = wanted is None or name in wanted
        for number, cells in original(wanted and [*wanted, *(columns if needed else ())]):
            if isinstance(cells, SkippedLine):
                yield number, cells
                continue
            taken = [cells.pop(column, None) for column in columns]
            value = make(taken) if needed else None
            yield number, cells if value is None else cells | {name: value}

    table.lines = lines
    table.columns = (*(c for c in table.columns if c not in columns), name) if table.columns else ()


def _fold_split(tables: Sequence[TableFile], first: Cells) -> None:
    """fastai marks the validation set in the column `is_valid`. It stays a field too."""
    column = next((c for c in first if re.fullmatch("is_(val|valid|validation|test)", c)), None)
    if not column or "split" in first or len(tables) > 1:
        return
    table, original = tables[0], tables[0].lines

    def lines(wanted: Collection[str] | None) -> Lines:
        for number, cells in original(wanted and [*wanted, column]):
            if not isinstance(cells, SkippedLine):
                held_out = str(cells.get(column)).lower() in ("true", "1", "1.0", "yes")
                cells["split"] = column.removeprefix("is_") if held_out else "train"
            yield number, cells

    table.lines, table.columns = lines, table.columns and (*table.columns, "split")


def _shape(count: int) -> tuple[int, ...]:
    """Only a grey square is certain: colours may come by pixel, or by plane."""
    side = math.isqrt(count)
    return (side, side) if side * side == count else (count,)


def _fold_pixels(reading: Reading, tables: Sequence[TableFile], first: list[Cells]) -> bool:
    columns = [column for column in tables[0].columns if _PIXEL.fullmatch(column)]
    count = len(columns)
    if count < _LEAST_PIXELS:
        columns = [c for c in first[0] if all(_LEVELS.fullmatch(str(row.get(c))) for row in first)]
        counts = {str(row[column]).count(" ") + 1 for row in first for column in columns}
        if (
            len(columns) != 1
            or len(counts) != 1
            or not re.search("pixel|image|img", normalised(columns[0]))
        ):
            return False
        count = counts.pop()

    def pixels(cells: list[Any]) -> Any:
        try:
            levels = np.array(str(cells[0]).split() if len(cells) == 1 else cells, np.float64)
        except (ValueError, TypeError):
            levels = np.zeros(0)
        if len(levels) != count or not np.isin(levels, np.arange(256)).all():
            return SkippedLine(f"its pixels are not {count:,} whole numbers from 0 to 255", True)
        return levels.astype(np.uint8).reshape(_shape(count))

    wrong = sum(isinstance(pixels([row.get(c) for c in columns]), SkippedLine) for row in first)
    if 2 * wrong > len(first) or any(IMAGE in row and IMAGE not in columns for row in first):
        return False
    for table in tables:
        _replace(table, dict.fromkeys(columns), IMAGE, pixels)
        table.binary |= {IMAGE}
    what = (
        f"{quoted(columns[0])} to {quoted(columns[-1])} are"
        if columns[1:]
        else f"{quoted(columns[0])} is"
    )
    reading.notes.append(f"{what} read as the field image, uint8 {[*_shape(count)]}.")
    return True


def _flag(cell: Any) -> int | None:
    return _FLAGS.get(cell) if isinstance(cell, str | int | float) else None


def _class_columns(table: TableFile, others: list[str]) -> tuple[list[str], bool]:
    """Those with only 0 and 1, and whether each row has just one 1 in them."""
    columns = others
    for _, cells in table.rows(others):
        if not (columns := [column for column in columns if _flag(cells.get(column)) is not None]):
            return [], False
    return columns, all(
        sum(_FLAGS[cells[c]] for c in columns) == 1 for _, cells in table.rows(columns)
    )


def _fold_classes(reading: Reading, tables: Sequence[TableFile], first: Cells) -> None:
    files = [c for c in first if is_path_column(c) or is_id_column(c) or is_file_name(first[c])]
    if not files or any(normalised(column) in LABELS for column in first):
        return
    found, single = [], True
    for table in tables:
        if not (others := [column for column in table.columns if column not in files]):
            continue  # as a test split
        columns, one_each = _class_columns(table, others)
        # Several flags beside other columns are more likely attributes.
        if not (one_each or columns == others) or any(c.startswith("column_") for c in columns):
            return
        found.append((table, columns))
        single = single and one_each
    titles = {column: table.titles.get(column, column) for table, own in found for column in own}
    if len(titles) < 2:
        return
    numbers = {column: number for number, column in enumerate(titles)}

    def label(own: list[str], cells: list[Any]) -> Any:
        chosen = [numbers[column] for column, cell in zip(own, cells, strict=True) if _flag(cell)]
        return chosen[0] if single else chosen

    for table, columns in found:
        _replace(table, columns, LABEL, partial(label, columns))
        table.classes[LABEL] = tuple(titles.values())
    reading.notes.append(
        f"The columns {some([*titles.values()])} are read as the classes. To keep them as "
        "columns, set label: none."
    )
