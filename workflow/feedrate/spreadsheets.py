"""Keeps text in a CSV file from running as a formula when a spreadsheet opens it."""

import re
from typing import Any

# Where commas are decimal signs, a spreadsheet splits at semicolons and overlooks our quotes.
_START = r"(?:^|(?<=[;\t\r\n]))"
# Apostrophes are passed over, so that ours can be told from the text's own. Wide signs count too.
_FORMULA = r"(?=[\s'\"]*+[=+\-@\uff1d\uff0b\uff0d\uff20])"
_UNSAFE, _GUARDED = re.compile(_START + _FORMULA), re.compile(f"{_START}'{_FORMULA}")


def is_formula(text: str) -> bool:
    return bool(_UNSAFE.match(text))


def guarded(value: Any) -> Any:
    """Text gets an apostrophe wherever a formula could start. Other values stay as they are."""
    return _UNSAFE.sub("'", value) if isinstance(value, str) else value


def unguarded(value: Any) -> Any:
    return _GUARDED.sub("", value) if isinstance(value, str) else value
