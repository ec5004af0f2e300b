"""What the last scan found in each payload, so that a file that has not changed is not read.

It is one array with a column for each payload, sorted by key: the key, the size, the checksum, a
video's frames, and two words of text for the media type.
"""

from array import array
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedrate.durable import replacing

_ROWS, _TEXT_BYTES = 6, 16
_ISSUES = {None: b"-", "": b"+"}  # a picture with any other is read again
_MARKS = {mark[0]: issue for issue, mark in _ISSUES.items()}


class GoodPayload(NamedTuple):
    size: int
    checksum: str
    media: str
    rgb_issue: str | None  # see `images.ImageCheck`; None unless `train` may decode it as colours
    frames: int = 0  # of a video
    key: int = 0  # of its place and its file's dates; 0 if it has no file


class KnownPayloads:
    def __init__(self, path: Path | None) -> None:
        self._path, self._found = path, array("Q")
        self._known = np.empty((_ROWS, 0), "<u8")
        with suppress(OSError, ValueError, EOFError):
            if path and len(saved := np.load(path, mmap_mode="r")) == _ROWS:
                self._known = np.asarray(saved)
        self._keys = self._known[0]

    def get(self, key: int) -> GoodPayload | None:
        column = int(self._keys.searchsorted(np.uint64(key)))
        if not key or column == len(self._keys) or self._keys.item(column) != key:
            return None
        values = self._known[:, column]
        text = values[4:].tobytes().rstrip(b"\0")
        media, checksum = text[1:].decode(), f"{values.item(2):016x}"
        return GoodPayload(values.item(1), checksum, media, _MARKS[text[0]], values.item(3), key)

    def note(self, payload: GoodPayload) -> None:
        size, checksum, media, rgb_issue, frames, key = payload
        if self._path and key and rgb_issue in _ISSUES and len(media.encode()) < _TEXT_BYTES:
            self._found.extend((key, size, int(checksum, 16), frames))
            self._found.frombytes((_ISSUES[rgb_issue] + media.encode()).ljust(_TEXT_BYTES, b"\0"))

    def save(self) -> None:
        """Those that were noted take the place of those that were known."""
        if self._path:
            found = np.frombuffer(self._found, np.uint64).reshape(-1, _ROWS)
            with replacing(self._path) as file:
                np.save(file, found.T.take(found[:, 0].argsort(), axis=1))
