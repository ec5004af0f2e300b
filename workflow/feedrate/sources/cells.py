"""What the text of a cell is: a number, a file's name, or a usual name of a column."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

EXTENSION = (
    r"\.(?i:jpe?g|jpe|jfif|png|gif|webp|bmp|p[bgpn]m|tiff?|jp2|j2k|avif|hei[cf]|wave?|flac|ogg|mp3"
    r"|opus|m4a|np[yz]|pth?|pkl|bin|raw|h5|hdf5|mat|exr|pfm|flo|dcm|nii|ply|pcd|mp4|avi|mkv|mov"
    r"|webm|pdf|txt|json|xml)(?:\.gz)?"
)
_FILE = re.compile(rf"(?![a-z0-9]+://)[^\n]{{1,1000}}{EXTENSION}(#\d+)?")
_THING = r"(image|img|photo|picture|audio|wav|sound|clip|file)s?"
_PATH = re.compile(rf"({_THING}_?)?(file_?)?(path|file|name|id)s?|{_THING}|f(name|path)|rel_?path")

# In order of preference.
LABELS = (
    *"label labels target targets class classes class_id class_name classname category".split(),
    *"categories category_id tags".split(),
)
SPLIT_COLUMNS = ("split", "subset", "set", "partition", "usage", "phase")
CAPTIONS = (
    *"caption captions text sentence transcript transcription description prompt".split(),
    *"question answer content review comment title body tweet premise document".split(),
)
POINT, COMMA = "point", "comma"  # the decimal mark
ABSENT = frozenset("NA N/A n/a NaN nan null NULL #N/A #DIV/0! #REF! #VALUE! #NUM!".split())
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")


def normalised(column: str) -> str:
    return re.sub(r"[\s-]+", "_", nfc(column).strip().lower())


def nfc(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def is_file_name(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_FILE.fullmatch(cell.strip()))


def majority(flags: Sequence[object]) -> bool:
    return 2 * sum(map(bool, flags)) > len(flags)


def is_id_column(column: str) -> bool:
    """It may name files, or only number the rows."""
    name = normalised(column)
    return name in ("id", "name", "key", "uid", "uuid") or name.endswith("_id")


def is_path_column(column: str) -> bool:
    name = normalised(column)
    return name not in ("id", "ids", "name", "names") and bool(_PATH.fullmatch(name))


def is_known_column(column: str) -> bool:
    known = normalised(column) in (*LABELS, *SPLIT_COLUMNS, *CAPTIONS, "id", "name")
    return known or is_path_column(column)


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


def number(text: str, decimal_mark: str = POINT) -> int | float | None:
    """As spreadsheets write them. `007` and `1e5` are ids, and no numbers."""
    if _INTEGER.fullmatch(text):
        return value if -(2**63) <= (value := int(text)) < 2**63 else None
    if not _PATTERNS[decimal_mark].fullmatch(text):
        return None
    plain = text.translate(_PLAIN[decimal_mark])
    return int(plain) if _INTEGER.fullmatch(plain) else float(plain)


def is_number(text: str) -> bool:
    return number(text) is not None
