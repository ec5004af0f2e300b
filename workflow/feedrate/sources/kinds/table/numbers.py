"""Numbers that are written as text. `007` and `1e5` are not among them: such things are ids."""

import re

POINT, COMMA = "point", "comma"  # the decimal mark
ABSENT = frozenset("NA N/A n/a NaN nan null NULL #N/A #DIV/0! #REF! #VALUE! #NUM!".split())
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}}){{1,4}})"
    return re.compile(
        rf"[-+]?({whole}?{mark}[0-9]+([eE][-+]?[0-9]+)?|{whole}([eE][-+][0-9]+)?|inf|Infinity)"
    )


_PATTERNS = {POINT: _pattern(r"\.", "[,\xa0\u202f]"), COMMA: _pattern(",", "[.\xa0\u202f]")}
_PLAIN = {
    POINT: str.maketrans("", "", ",\xa0\u202f"),
    COMMA: str.maketrans(",", ".", ".\xa0\u202f"),
}


def number(text: str, style: str = POINT) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return value if -(2**63) <= (value := int(text)) < 2**63 else None
    if not _PATTERNS[style].fullmatch(text):
        return None
    plain = text.translate(_PLAIN[style])
    return int(plain) if _INTEGER.fullmatch(plain) else float(plain)


def is_number(text: str) -> bool:
    return number(text) is not None
