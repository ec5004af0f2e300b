"""A text file in whatever encoding it was saved, gzipped or not."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from feedrate.errors import FeedrateError, quoted
from feedrate.sources import signatures

ROW_CHARACTERS = 100_000_000
GZIP_RATIO = 300  # tables reach about 30, and gzip at most 1,030
_ANY_RATIO = 1 << 26  # up to this many bytes
_CHUNK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
WINDOWS = "cp1252"


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Every kind of line end comes as a line feed."""
        with _bytes_of(self.path) as file:
            yield io.TextIOWrapper(file, self.encoding)

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            yield from file

    def head(self, count: int = 100) -> list[str]:
        """The starts of the first lines that are not blank."""
        return [*islice((line[:10_000] for line in self.lines() if line.strip()), count)]


def too_long(path: Path, what: str) -> FeedrateError:
    return FeedrateError(
        f"{quoted(path)} has {what} past the limit of {ROW_CHARACTERS:,} characters. "
        "Keep large values in files of their own, and list their paths."
    )


def text_of(path: Path, expected: str) -> Text:
    """Goes through the file once, so that no later pass meets a bad byte or an endless line."""
    with _bytes_of(path) as file:
        start = file.read(4096)
    encoding = _stated_encoding(start)
    shown = start.decode(encoding, "replace")
    found = signatures.in_words(start)
    binary = len(re.findall(r"[\0-\x08\x0e-\x19]", shown)) > max(1, len(shown) // 100)
    if binary or not start or re.search("HTML|LFS|zip|pickle", found):
        raise FeedrateError(f"{quoted(path)} should be {expected}, but is {found}.")
    for text in (Text(path, encoding), Text(path, WINDOWS)):
        try:
            _check_size(text)
            return text
        except UnicodeError:
            if encoding != "utf-8-sig" or start.startswith(codecs.BOM_UTF8):
                break
    raise FeedrateError(f"{quoted(path)} has bytes that are not text. Save it as UTF-8.")


def _stated_encoding(start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if re.match(rb"([\t-~]\0){4}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[\t-~]){4}", start) else "utf-8-sig"


def _check_size(text: Text) -> None:
    room, line = max(_ANY_RATIO, GZIP_RATIO * text.path.stat().st_size), 0
    with text.open() as file:
        while chunk := file.read(_CHUNK):
            first, last = chunk.find("\n"), chunk.rfind("\n")
            line += len(chunk) if first < 0 else first
            if (room := room - len(chunk)) < 0:
                raise FeedrateError(
                    f"{quoted(text.path)} unpacks past the limit of {GZIP_RATIO} times its size. "
                    "If it is a real table, unpack it first."
                )
            # A JSON array is often one line, and is read an item at a time.
            if line > ROW_CHARACTERS and not is_json_array(text):
                raise too_long(text.path, "a line")
            line = line if first < 0 else len(chunk) - last - 1


def is_json_array(text: Text) -> bool:
    with text.open() as file:
        return ".json" in text.path.name.lower() and file.read(4096).lstrip().startswith("[")


@contextmanager
def _bytes_of(path: Path) -> Iterator[Any]:
    try:
        with open(path, "rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise FeedrateError(
            f"{quoted(path)} is a gzip file that is cut short or damaged. Copy it again."
        ) from None
    except OSError as error:
        raise FeedrateError(f"{quoted(path)} cannot be read: {error.strerror}.") from None
