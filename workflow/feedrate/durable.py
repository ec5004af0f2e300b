"""Files that appear whole or not at all, and the checksum that proves them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

Buffer = bytes | bytearray | memoryview
UNFINISHED = ".partial"


def checksum(data: Buffer) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def fingerprint(*values: Any) -> str:
    """A short, stable name for some JSON values."""
    return checksum(json.dumps(values, sort_keys=True, default=str).encode())


@dataclass(frozen=True)
class Stored:
    """A file that we wrote. `name` is relative to the dataset's folder."""

    name: str
    size: int
    checksum: str


def measure(folder: Path, name: str) -> Stored:
    digest, size = xxhash.xxh3_64(), 0
    with open(folder / name, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
            size += len(block)
    return Stored(name, size, digest.hexdigest())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, flush to the device, then rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}{UNFINISHED}")
    try:
        with open(temporary, "wb", buffering=1 << 20) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        temporary.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise


class Sink:
    """Counts and hashes what passes into a file, so that neither needs a second pass."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._digest = file, name, xxhash.xxh3_64()
        self.offset = 0

    def write(self, data: Buffer) -> None:
        self._digest.update(data)
        self.offset += self._file.write(data)

    @property
    def stored(self) -> Stored:
        return Stored(self._name, self.offset, self._digest.hexdigest())


@contextmanager
def storing(folder: Path, name: str) -> Iterator[Sink]:
    with replacing(folder / name) as file:
        yield Sink(file, name)


def store(folder: Path, name: str, data: Buffer) -> Stored:
    with storing(folder, name) as sink:
        sink.write(data)
    return sink.stored


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The file's value, or None when it is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
