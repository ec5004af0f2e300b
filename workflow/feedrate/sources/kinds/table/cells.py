"""Gives all the cells of a column one type, which only the whole column can tell."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedrate.errors import quoted
from feedrate.sources.kinds.table.numbers import ABSENT, COMMA, POINT, number
from feedrate.sources.reading import Blob, Value

_NUMBERS = {"int", "large", "float"}
_ARRAYS = {"bool": 0, "int64": 1, "float64": 2}  # of JSON, each of which holds those before it
_SMALL = re.compile("0|[1-9][0-9]*")  # the usual cell, which is spared the rest
Place = Callable[[], str]


@dataclass
class Column:
    name: str
    forms: set[str] = field(default_factory=set)  # of the cells that have a type of their own
    # For those that are text: the ways to read them all as numbers, and what these give.
    styles: dict[str, set[str]] = field(default_factory=lambda: {POINT: set(), COMMA: set()})
    numbers: int = 0
    words: int = 0
    first_word: str = ""  # where it is, and what
    in_doubt: str = ""  # a cell such as 1,200, whose value depends on the style
    marked_absent: str = ""
    style: str | None = None

    def see_value(self, value: Any) -> None:
        self.forms.add(_form(value))

    def see_text(self, text: str, decimal_comma: bool, where: Place) -> None:
        if "int" in self.styles.get(POINT, ()) and len(text) < 16 and _SMALL.fullmatch(text):
            self.numbers += 1
            return
        if text in ABSENT:
            self.marked_absent = text
            return
        if not self.styles and self.words > self.numbers + 100:
            return
        values = {POINT: number(text)}
        if decimal_comma or not ("," in text or "." in text):
            values[COMMA] = values[POINT] if text.isdigit() else number(text, COMMA)
        for style in [*self.styles]:
            if (value := values.get(style)) is None:
                del self.styles[style]
            else:
                self.styles[style].add(_form(value))
        if not (read := {value for value in values.values() if value is not None}):
            self.words += 1
            self.first_word = self.first_word or f"{where()} has {quoted(text[:40])}"
        else:
            self.numbers += 1
            if len(read) > 1 or ("," in text and "." not in text and values[POINT] is not None):
                self.in_doubt = text

    def only_style(self) -> str | None:
        """What this column shows of the way the table writes numbers."""
        return next(iter(self.styles)) if len(self.styles) == 1 and not self.in_doubt else None

    def settle(self, usual: set[str | None]) -> list[str]:
        """`usual` holds the styles that the table's columns show. Gives notes."""
        name, usual = quoted(self.name), usual - {None}
        if self.numbers and self.styles:
            shown = [style for style in self.styles if {style} == usual]
            self.style = (shown or [*self.styles])[0]
            if not shown and len(self.styles) > 1 and "," in self.in_doubt:
                self.style = None
                return [f"{name} is kept as text: {self.in_doubt} may be a fraction or thousands."]
        self.forms |= self.styles[self.style] if self.style else set()
        if (self.words or self.numbers) and not self.style:
            self.forms.add("text")
        if self.first_word and self.numbers > self.words:
            return [f"{name} is kept as text, since {self.first_word}."]
        if self.style and self.in_doubt:
            return [f"In {name}, {self.in_doubt} is read as {number(self.in_doubt, self.style)}."]
        if self.style and self.marked_absent:
            return [f"In {name}, {quoted(self.marked_absent)} is read as an empty cell."]
        if self.kind == "text" and self.forms - {"text"}:
            return [f"{name} is kept as text, since no one type holds all its values."]
        return []

    @property
    def kind(self) -> str:
        if self.forms and self.forms <= _NUMBERS and not {"large", "float"} <= self.forms:
            return "float" if "float" in self.forms else "int"
        if self.forms <= {*_NUMBERS, "text", "huge"}:
            return "text"
        dtypes = {form.removeprefix("array ") for form in self.forms - {"empty"}}
        if dtypes <= {*_ARRAYS}:
            return "array " + max(dtypes, key=_ARRAYS.__getitem__, default="int64")
        alike = len(self.forms) == 1 and next(iter(self.forms)).startswith("array ")
        return next(iter(self.forms)) if alike else "json"

    def converter(self, typed: bool) -> Callable[[Any], Value]:
        kind, style = self.kind, self.style
        convert: Callable[[Any], Value]
        if kind == "json":
            convert = as_json
        elif kind.startswith("array "):
            convert = lambda value: np.asarray(value, kind.removeprefix("array "))  # noqa: E731
        else:
            convert = _as_text if kind == "text" else float if kind == "float" else int
        if typed or not style or kind == "text":
            return convert
        return lambda text: None if (value := number(text, style)) is None else convert(value)


def _form(value: Any) -> str:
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
    forms = {_form(item) if type(item) in (int, float) else type(item).__name__ for item in level}
    if forms == {"bool"}:
        return "array bool"
    if forms <= {"int", "large"}:
        return "array int64"
    return "array float64" if forms <= {"int", "float"} else "other"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _plain(value: Any) -> Any:
    if isinstance(value, Blob):
        return json.loads(value.data)  # type: ignore[arg-type]
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def as_json(value: Any) -> Blob:
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    return Blob(text.encode(errors="backslashreplace"), media="json")
