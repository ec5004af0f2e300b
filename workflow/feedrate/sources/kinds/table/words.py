"""What people call their columns, and what a file's name looks like."""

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


def plain(column: str) -> str:
    return re.sub(r"[\s-]+", "_", nfc(column).strip().lower())


def nfc(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def is_file_name(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_FILE.fullmatch(cell.strip()))


def most(flags: Sequence[object]) -> bool:
    return 2 * sum(map(bool, flags)) > len(flags)


def names_ids(column: str) -> bool:
    """It may name files, or only number the rows."""
    return plain(column) in ("id", "name", "key", "uid", "uuid") or plain(column).endswith("_id")


def names_paths(column: str) -> bool:
    return plain(column) not in ("id", "ids", "name", "names") and bool(
        _PATH.fullmatch(plain(column))
    )


def is_known(column: str) -> bool:
    known = plain(column) in (*LABELS, *SPLIT_COLUMNS, *CAPTIONS, "id", "name")
    return known or names_paths(column)
