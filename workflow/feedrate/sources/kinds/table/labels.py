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
from feedrate.sources.kinds.table.numbers import ABSENT, COMMA, POINT, is_number, number
from feedrate.sources.kinds.table.words import nfc, plain

Label = int | float
_SEPARATORS = ("|", ";", ",")
_BRACKETS = re.compile(r"\[(.*)\]", re.S)  # a list, as pandas writes it into a cell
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
    values: dict[Hashable, tuple[Label, ...]]  # by `key_of` a cell
    several: bool
    fractions: bool
    classes: tuple[str, ...]


def read_labels(
    column: str,
    cells: Mapping[Hashable, str],
    unused: Sequence[Hashable],
    options: Mapping[str, Any],
    notes: list[str],
    *,
    stated: tuple[str, ...] = (),
    repeats: bool = False,
    decimal_comma: bool = False,
) -> Labels:
    """`cells` are the distinct ones, each with its first place. `unused` are in rows with no file.

    `stated` are the classes that the file names. `repeats` tells that a file has several rows.
    """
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
    separator = None if commas else _separator(column, texts, options, repeats, notes)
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
    style = COMMA if commas else POINT
    numbers = {part: number(part, style) if isinstance(part, str) else part for part in found}
    words = [part for part, value in numbers.items() if value is None and part not in ABSENT]
    spellings: dict[Any, Any] = {}
    fractions_seen = ((part, value) for part, value in numbers.items() if _is_fraction(value))
    twin = next((p for p, v in fractions_seen if spellings.setdefault(v, p) != p), None)
    if twin is not None and not words:  # as 1.1 and 1.10, which no program writes for one number
        words = [twin]
    if not words and (any(value is not None for value in numbers.values()) or stated):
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

    if 0 < len(words) <= len(found) / 2:
        notes.append(
            f"The labels are read as names and numbered anew, since {found[words[0]]} "
            f"has {quoted(words[0])}."
        )
    # A class keeps its number when its files are missing.
    classes = sorted({str(part) for own in parts.values() for part in own})
    alike = Counter(map(_loosely, classes))
    if twins := [name for name in classes if alike[_loosely(name)] > 1]:
        notes.append(f"These are separate classes, though they look alike: {some(twins)}.")
    places = {name: place for place, name in enumerate(classes)}
    values = {cell: tuple(places[str(part)] for part in parts[cell]) for cell in cells}
    return Labels(values, several, False, tuple(classes))


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _is_fraction(value: Label | None) -> bool:
    return isinstance(value, float) and not (value.is_integer() and abs(value) <= 2**53)


def _is_plural(column: str) -> bool:
    return plain(column).endswith(("labels", "tags", "classes", "categories", "targets", "ids"))


def _separator(
    column: str, texts: list[str], options: Mapping[str, Any], repeats: bool, notes: list[str]
) -> str | None:
    if "label_separator" in options:
        return {"space": " ", "tab": "\t", "\\t": "\t", "": " "}.get(
            given := options["label_separator"], given
        )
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
    if (mark in "|;" and (asked or _is_plural(column))) or (asked and not repeats):
        notes.append(f"Labels are parted at {quoted(mark)}. The option label_separator chooses.")
        return mark
    if mark != " " or asked or _is_plural(column):
        example = next(text for text in texts if present[0] in text)
        notes.append(
            f"{quoted(example[:60])} is read as one class. If it is several, set the option "
            f"label_separator: {quoted(mark)}."
        )
    return None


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
