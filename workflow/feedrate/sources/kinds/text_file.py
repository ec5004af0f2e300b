"""A user's text file in UTF-8, UTF-16 or Windows-1252, plain or compressed with gzip or zstd."""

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

import chardet

from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.media import signatures

ROW_CHARACTERS = 100_000_000
GZIP_RATIO = 300  # tables reach about 30, and gzip at most 1,030
GZIP_ALLOWANCE = 1 << 26  # up to this size, any ratio passes
WINDOWS = "cp1252"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", WINDOWS)
_BLOCK, _SAMPLE = 1 << 16, 1 << 17


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Every kind of line end comes as a line feed."""
        with _open_bytes(self.path) as file:
            yield io.TextIOWrapper(file, self.encoding)

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            yield from file

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, stripped, each with its number."""
        numbered = enumerate(map(str.strip, self.lines()), 1)
        return ((number, line) for number, line in numbered if line)

    def head(self, count: int = 100) -> list[str]:
        """The starts of the first lines that are not blank."""
        return [*islice((line[:10_000] for line in self.lines() if line.strip()), count)]

    def is_json_array(self) -> bool:
        with self.open() as file:
            return ".json" in self.path.name.lower() and file.read(4096).lstrip().startswith("[")


def too_long(path: Path, what: str) -> FeedrateError:
    return FeedrateError(
        f"{quoted(path)} has {what} past the limit of {ROW_CHARACTERS:,} characters. "
        "Keep large values in files of their own, and list their paths."
    )


def open_text(path: Path, expected: str, whole: bool = True) -> TextFile:
    """Checks the whole file, so that no later pass meets a bad byte or an endless line."""
    with _open_bytes(path) as file:
        start = file.read(_BLOCK)
        sample = _sample(start, file) if whole else start + file.read(_SAMPLE)
    encoding = _encoding(sample)
    found = signatures.describe_bytes(start[:4096])
    if not encoding or not start or re.search("HTML|LFS|zip|pickle", found):
        found = "not text in UTF-8, UTF-16 or Windows-1252" if found == "text" else found
        raise FeedrateError(f"{quoted(path)} should be {expected}, but is {found}.")
    try:
        text = TextFile(path, "utf-8" if encoding == "ascii" else encoding)
        if whole:
            _check_size(text)
    except UnicodeError:
        raise FeedrateError(
            f"{quoted(path)} has bytes that are not text. Save it as UTF-8."
        ) from None
    return text


def _encoding(sample: bytes) -> str | None:
    found = chardet.detect(
        sample, max_bytes=_SAMPLE, include_encodings=_ENCODINGS, compat_names=False
    )
    return found["encoding"]


def small_text(data: bytes) -> str:
    """One sample's own file, such as its caption."""
    # There may be millions, and chardet takes far longer than reading one.
    is_plain = data.isascii() and b"\0" not in data
    try:
        return io.TextIOWrapper(
            io.BytesIO(data), "ascii" if is_plain else _encoding(data) or "utf-8"
        ).read()
    except UnicodeError:
        raise BadSample("is not text in UTF-8, UTF-16 or Windows-1252") from None


def _sample(block: bytes, file: Any) -> bytes:
    """The bytes around the first that is not ASCII, which may be the only one in a large file."""
    before = b""
    while block.isascii() and (following := file.read(_BLOCK)):
        before, block = block[-4096:], following
    return before + block + file.read(_SAMPLE)


def _check_size(text: TextFile) -> None:
    room, line = max(GZIP_ALLOWANCE, GZIP_RATIO * text.path.stat().st_size), 0
    with text.open() as file:
        while block := file.read(_BLOCK):
            first, last = block.find("\n"), block.rfind("\n")
            line += len(block) if first < 0 else first
            if (room := room - len(block)) < 0:
                raise FeedrateError(
                    f"{quoted(text.path)} unpacks past the limit of {GZIP_RATIO} times its size. "
                    "If it is a real table, unpack it first."
                )
            # A JSON array is often one line, and is read an item at a time.
            if line > ROW_CHARACTERS and not text.is_json_array():
                raise too_long(text.path, "a line")
            line = line if first < 0 else len(block) - last - 1


@contextmanager
def _open_zstd(path: Path, file: Any) -> Iterator[Any]:
    import pyarrow as pa

    try:
        yield io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
    except OSError as error:
        raise FeedrateError(
            f"{quoted(path)} is a zstd file that is cut short or damaged ({error}). Copy it again."
        ) from None


@contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    try:
        with open(path, "rb") as file:
            if file.peek(4).startswith(signatures.ZSTD):
                with _open_zstd(path, file) as unpacked:
                    yield unpacked
            else:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise FeedrateError(
            f"{quoted(path)} is a gzip file that is cut short or damaged. Copy it again."
        ) from None
    except OSError as error:
        raise FeedrateError(f"{quoted(path)} cannot be read: {error.strerror}.") from None
