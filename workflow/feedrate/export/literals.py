"""Values as Python source. Nothing of the user's enters generated code in any other way."""

import math
import textwrap
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import partial
from typing import Any

from feedrate.export.source import Name

_WIDTH = 100


@dataclass(frozen=True)
class Code:
    """It is printed as it is."""

    text: str


@dataclass(frozen=True)
class Call:
    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]  # the one named "**" is unpacked


def changed_fields(value: Any) -> dict[str, Any]:
    """Those of a dataclass that do not have their default."""
    given = ((own, getattr(value, own.name)) for own in fields(value))
    return {own.name: v for own, v in given if own.default is MISSING or v != own.default}


class Printer:
    def __init__(self) -> None:
        self.names: dict[Name, None] = {}  # the functions and classes that it has printed

    def _parts(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        """What opens it, its items with what precedes each, and what closes it."""
        if isinstance(value, partial):
            value = Call(partial, (value.func, *value.args), value.keywords)
        elif is_dataclass(value) and not isinstance(value, Call):
            value = Call(type(value), (), changed_fields(value))
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = Call(type(value), (), value._asdict())
        if isinstance(value, Call):
            items = [("", own) for own in value.arguments]
            items += [
                (name if name == "**" else f"{name}=", v) for name, v in value.keywords.items()
            ]
            return f"{self.line(value.function)}(", items, ")"
        if isinstance(value, dict):
            return "{", [(f"{self.line(key)}: ", own) for key, own in value.items()], "}"
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening, [("", own) for own in value], closing

    def _atom(self, value: Any) -> str | None:
        if isinstance(value, Code):
            return value.text
        if isinstance(value, str):
            text = ascii(value)
            return text if '"' in text else f'"{text[1:-1]}"'
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or isinstance(value, int | float):
            return ascii(value)
        if callable(value) and not isinstance(value, partial):
            self.names[Name(value.__module__, value.__name__)] = None
            return value.__name__
        return None

    def line(self, value: Any) -> str:
        if (atom := self._atom(value)) is not None:
            return atom
        opening, items, closing = self._parts(value)
        comma = "," if opening == "(" and len(items) == 1 else ""
        return opening + ", ".join(key + self.line(own) for key, own in items) + comma + closing

    def lines(self, value: Any, before: str = "", indent: int = 0) -> str:
        """One line if it fits, or else a line for each item."""
        text = " " * indent + before + self.line(value)
        if len(text) < _WIDTH or self._atom(value) is not None:
            return text
        opening, items, closing = self._parts(value)
        inner = "".join(f"{self.lines(own, key, indent + 4)},\n" for key, own in items)
        if all(not key and isinstance(own, float) for key, own in items):
            margin = " " * (indent + 4)
            inner = textwrap.fill(" ".join(inner.split()), _WIDTH - len(margin))
            inner = textwrap.indent(inner, margin) + "\n"
        return f"{' ' * indent}{before}{opening}\n{inner}{' ' * indent}{closing}"
