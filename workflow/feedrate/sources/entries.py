"""What a walk finds, on a disk or on S3."""

from typing import NamedTuple

HIDDEN_FILE = "a hidden or system file"
HIDDEN_FOLDER = "a hidden or system folder"
IN_HIDDEN_FOLDER = "in a hidden or system folder"
NEVER_OPENED = (".git", ".snakemake", ".venv")  # large, and busy while we run

_SYSTEM_NAMES = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "desktop.ini",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


class Entry(NamedTuple):
    """A file, or a folder with a "/" at the end of its path."""

    path: str
    size: int = 0
    stamp: tuple[int, int] | str = (0, 0)  # a file's dates or an object's ETag: changes with it
    skip: str = ""  # why it cannot be a sample
    bad: bool = False  # skipped, though it looks meant as data


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES
