"""Turns the cells of the label column into one label a record, or several."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.cells import (
    ABSENT,
    COMMA,
    POINT,
    is_number,
    nfc,
    normalised,
    number,
)
from feedrate.sources.reading import Reading

Label = int | float
_SEPARATORS = ("|", ";", ",")
_PLURALS = ("labels", "tags", "classes", "categories", "targets", "ids")
_BRACKETS = re.compile(r"\[(.*)\]", re.S)  # a list, as pandas writes it into a cell
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+)""")


def key_of(cell: Any) -> Hashable:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list):
        return tuple("NaN" if item is None or item != item else key_of(item) for item in cell)
    if isinstance(cell, float) and math.isnan(cell):
        return ""  # how pandas writes an empty cell
    small = isinstance(cell, int) and -(2**63) <= cell < 2**63
    return cell if small or isinstance(cell, float) else str(cell)


@dataclass(frozen=True)
class Labels:
    values: Mapping[Hashable, tuple[Label, ...]]  # by `key_of` a cell
    several: bool
    fractions: bool
    classes: tuple[str, ...]
    are_names: bool = False  # so the numbers are ours, and not the table's


def read_labels(
    reading: Reading,
    column: str,
    cells: Mapping[Hashable, str],
    unused: Sequence[Hashable],
    *,
    stated: tuple[str, ...],
    repeats: bool,
    decimal_comma: bool,
) -> Labels:
    """`cells` are the distinct ones, each with its first place. `unused` are in rows with no file.

    `stated` are the classes that the file names. `repeats` tells that a file has several rows.
    """
    options, notes = reading.options, reading.notes
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()]
    asked = options.get("multi_label") or "label_separator" in options
    commas = (
        decimal_comma
        and not asked
        and not _is_plural(column)
        and any("," in text for text in texts)
        and all(number(text, COMMA) is not None for text in texts if text not in ABSENT)
    )
    if commas:
        notes.append("The labels' commas are read as decimal. For lists, set multi_label: true.")
    separator = None if commas else _separator(reading, column, texts, repeats)
    if not asked and (separator == "," or (decimal_comma and not commas)):
        notes += _thousands_note(texts, separator or ".")
    lists = any(isinstance(cell, tuple) for cell in cells)
    if bracketed := bool(texts) and all(map(_BRACKETS.fullmatch, texts)):
        lists = options.get("multi_label") is not False
    parts = {cell: _parts(cell, separator, bracketed and lists) for cell in (*cells, *unused)}
    for cell, where in cells.items():
        if any(isinstance(part, tuple) for part in parts[cell]):
            raise FeedrateError(
                f"{where}: the label is a list of lists. Name another column with the option "
                "label, or set label: none."
            )
    several = bool(asked or separator or lists)

    found = {part: cells[cell] for cell in reversed([*cells]) for part in parts[cell]}
    mark = COMMA if commas else POINT
    numbers = {part: number(part, mark) if isinstance(part, str) else part for part in found}
    has_numbers = any(value is not None for value in numbers.values())
    if _are_names(reading, found, numbers) or not (has_numbers or stated):
        # A class keeps its number when its files are missing.
        classes = sorted({str(part) for own in parts.values() for part in own})
        alike = Counter(map(_folded, classes))
        if similar := [name for name in classes if alike[_folded(name)] > 1]:
            notes.append(f"These are separate classes, though they look alike: {some(similar)}.")
        places = {name: place for place, name in enumerate(classes)}
        numbered = {cell: tuple(places[str(part)] for part in parts[cell]) for cell in cells}
        return Labels(numbered, several, False, tuple(classes), are_names=True)

    if absent := sorted(ABSENT & {*found}):
        if any(len(parts[cell]) > 1 and ABSENT & {*parts[cell]} for cell in cells):
            numbers |= dict.fromkeys(absent, math.nan)  # so that the others keep their places
        else:
            notes.append(f"Rows with the label {some(absent)} have no label.")
    fractions = any(_is_fraction(value) for value in numbers.values())
    kind = float if fractions else int
    values = {
        cell: tuple(kind(value) for part in parts[cell] if (value := numbers[part]) is not None)
        for cell in cells
    }
    return Labels(values, several, fractions, stated)


def _thousands_note(texts: list[str], mark: str) -> list[str]:
    """A spreadsheet may write 1200 as 1,200 or 1.200, which also mean something else."""
    marked = [text for text in texts if mark in text]
    if not 0 < len(marked) < len(texts) or not all(map(_THOUSANDS.fullmatch, marked)):
        return []
    meaning = "a fraction" if mark == "." else "two labels"
    return [
        f"The label {quoted(marked[0])} is read as {meaning}. If it is one whole number, save the "
        "table without separators of thousands."
    ]


def _are_names(reading: Reading, places: dict[Any, str], numbers: dict[Any, Any]) -> bool:
    """Given each distinct label's first place, and its value if it is a number."""
    stated = reading.options.get("labels_are_names")
    if words := [text for text, value in numbers.items() if value is None and text not in ABSENT]:
        if not stated and len(words) <= len(numbers) / 2:
            raise FeedrateError(
                f"{places[words[0]]}: the label {quoted(words[0])} is a word among numbers. "
                "Correct or empty that cell. If all the labels are names, to be numbered anew, "
                "set the option labels_are_names: true."
            )
        return True
    spellings: dict[Any, Any] = {}
    for label, value in numbers.items():
        # As 1.1 and 1.10, which no program writes for one number.
        if _is_fraction(value) and spellings.setdefault(value, label) != label:
            reading.notes.append(
                f"The labels are read as names, since {places[label]} has {quoted(label)}."
            )
            return True
    return bool(stated)


def _folded(name: str) -> str:
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
    return visible.casefold().rstrip(".")


def _is_fraction(value: Label | None) -> bool:
    return isinstance(value, float) and not (value.is_integer() and abs(value) <= 2**53)


def _is_plural(column: str) -> bool:
    return normalised(column).endswith(_PLURALS)


def _separator(reading: Reading, column: str, texts: list[str], repeats: bool) -> str | None:
    options, notes = reading.options, reading.notes
    if "label_separator" in options:
        given = options["label_separator"]
        return {"space": " ", "tab": "\t", "\\t": "\t", "": " "}.get(given, given)
    asked = options.get("multi_label")
    if asked is False or all(map(_BRACKETS.fullmatch, texts)):
        return None
    present = [mark for mark in (*_SEPARATORS, " ", "\t") if any(mark in text for text in texts)]
    if not present:
        return None
    mark = present[0] if present[0].strip() else " "
    parts = (part for text in texts if text not in ABSENT for part in _parts(text, mark, False))
    if all(is_number(part) or part in ABSENT for part in parts):
        return mark
    # Names have spaces and commas of their own, as in "tench, Tinca tinca".
    if (
        (mark in "|;" and (asked or _is_plural(column)))
        or (asked and not repeats)
        or _are_tags(column, texts, mark)
    ):
        notes.append(f"Labels are parted at {quoted(mark)}. The option label_separator chooses.")
        return mark
    if mark != " " or asked or _is_plural(column):
        example = next(text for text in texts if present[0] in text)
        notes.append(
            f"{quoted(example[:60])} is read as one class. If it is several, set the option "
            f"label_separator: {quoted(mark)}."
        )
    return None


def _are_tags(column: str, texts: list[str], mark: str) -> bool:
    """Whether the parts come alone or in other company too, which those of a name seldom do."""
    cells = {tuple(_parts(text, mark, False)) for text in texts}
    counts = Counter(part for cell in cells for part in {*cell})
    recur = sum(count > 1 for count in counts.values())
    varies = len({*map(len, cells)}) > 1
    if normalised(column).endswith("tags"):
        return varies and 2 * recur >= len(counts)
    alone = {cell[0] for cell in cells if len(cell) == 1}
    return _is_plural(column) and varies and recur > 1 and len(counts) < len(cells) and bool(alone)


def _parts(cell: Any, separator: str | None, bracketed: bool) -> list[Any]:
    if isinstance(cell, tuple):
        items = [*cell]
    elif not isinstance(cell, str):
        items = [cell]
    elif bracketed:
        items = ["".join(groups) for groups in _ITEM.findall(cell.strip()[1:-1])]
    else:
        items = cell.split(None if separator == " " else separator) if separator else [cell]
    tidy = (nfc(item.strip()) if isinstance(item, str) else item for item in items)
    return [item for item in tidy if item != ""]
