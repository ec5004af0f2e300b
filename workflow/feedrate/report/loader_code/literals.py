"""Values as Python source. Nothing of the user's enters generated code in any other way."""

from typing import Any

_WIDTH = 100


def _line(value: Any) -> str:
    if isinstance(value, str):
        text = ascii(value)
        return text if '"' in text else f'"{text[1:-1]}"'
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_line(k)}: {_line(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_line, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_line, value))}{',' * (len(value) == 1)})"
    return ascii(value)


def literal(value: Any, indent: int = 0, before: int = 0) -> str:
    """One line if it fits after `indent` spaces and `before` characters, or a line an item."""
    text = _line(value)
    if indent + before + len(text) <= _WIDTH or not isinstance(value, list | dict):
        return text
    items = [*map(_line, value)]
    if isinstance(value, dict):
        items = [f"{key}: {_line(own)}" for key, own in zip(items, value.values(), strict=True)]
    lines = "".join(f"{' ' * indent}    {item},\n" for item in items)
    return f"{text[0]}\n{lines}{' ' * indent}{text[-1]}"


def assignment(name: str, value: Any) -> str:
    return f"{name} = {literal(value, 0, len(name) + 3)}"
