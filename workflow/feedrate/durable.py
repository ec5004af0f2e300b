"""Files that appear whole or not at all, and the checksum that proves them."""

import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from feedrate.errors import FeedrateError, quoted
from feedrate.storage import Location, S3Path, reading
from feedrate.storage.uploads import uploading

Buffer = bytes | bytearray | memoryview
UNFINISHED = ".partial"
_MOST_PENDING = 32  # steps that a `BackgroundFlusher` may lag by. Each can hold a descriptor.


checksum: Callable[[Buffer], str] = xxhash.xxh3_64_hexdigest


def fingerprint(*values: Any) -> str:
    """A short, stable name for some JSON values."""
    return checksum(json.dumps(values, sort_keys=True, default=str).encode())


@dataclass(frozen=True)
class StoredFile:
    """A file that we wrote. `name` is relative to the dataset's folder."""

    name: str
    size: int
    checksum: str


def read_blocks(path: Location, offset: int = 0, size: int = sys.maxsize) -> Iterator[bytes]:
    """The file, or a range of it, a block at a time."""
    with reading(path) as file:
        file.seek(offset)
        while block := file.read(min(size, 1 << 20)):
            size -= len(block)
            yield block


def measure(folder: Location, name: str, offset: int = 0, size: int = sys.maxsize) -> StoredFile:
    digest, found = xxhash.xxh3_64(), 0
    for block in read_blocks(folder / name, offset, size):
        digest.update(block)
        found += len(block)
    return StoredFile(name, found, digest.hexdigest())


def is_intact(folder: Location, written: StoredFile, offset: int | None = None) -> bool:
    """With `offset`, what was written is only the part of the file that starts there."""
    part = () if offset is None else (offset, written.size)
    try:
        return measure(folder, written.name, *part) == written
    except FileNotFoundError:
        return False


def damage_of(folder: Location, expected: StoredFile) -> str:
    """What is wrong with a file that we wrote, or ""."""
    path = quoted(folder / expected.name)
    try:
        found = measure(folder, expected.name)
    except FileNotFoundError:
        return f"{path} is missing"
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    if found.size != expected.size:
        return f"{path} has {found.size:,} bytes, but {expected.size:,} were written"
    return "" if found == expected else f"{path} differs from what was written"


class BackgroundFlusher:
    """While it is entered, this thread's files are flushed and renamed by another thread, in order.

    The device then works while the next file is written. Once a step fails, no later one is taken.
    """

    def __init__(self) -> None:
        self._pool, self._steps = ThreadPoolExecutor(1), deque[Future[None]]()
        self._failure: BaseException | None = None

    def __enter__(self) -> "BackgroundFlusher":
        self._token = _flusher.set(self)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        _flusher.reset(self._token)
        self._pool.shutdown()
        if self._failure and not kind:
            raise self._failure

    def then(self, step: Callable[[], None], held: ExitStack | None = None) -> None:
        """Take the step after all before it. `held` is closed after it, or told why it failed."""

        def take() -> None:
            try:
                with held or ExitStack():
                    if self._failure:
                        raise FeedrateError("an earlier file could not be finished")
                    step()
            except BaseException as error:
                self._failure = self._failure or error

        self._steps.append(self._pool.submit(take))
        if len(self._steps) > _MOST_PENDING:
            self._steps.popleft().result()
        if self._failure:
            raise self._failure


_flusher: ContextVar[BackgroundFlusher | None] = ContextVar("flusher", default=None)


def replacing(path: Location) -> AbstractContextManager[BinaryIO]:
    return uploading(path) if isinstance(path, S3Path) else _flushing(path)


@contextmanager
def _flushing(path: Path) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        yield (file := stack.enter_context(_renaming(path)))
        if flusher := _flusher.get():
            flusher.then(file.flush, stack.pop_all())


@contextmanager
def _renaming(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, flush to the device, then rename."""
    if not os.path.isdir(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}{UNFINISHED}")
    try:
        with open(temporary, "wb", buffering=1 << 16) as file:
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
    def stored(self) -> StoredFile:
        return StoredFile(self._name, self.offset, self._digest.hexdigest())


@contextmanager
def storing(folder: Location, name: str) -> Iterator[Sink]:
    with replacing(folder / name) as file:
        yield Sink(file, name)


def store(folder: Location, name: str, data: Buffer) -> StoredFile:
    with storing(folder, name) as sink:
        sink.write(data)
    return sink.stored


def copy(path: Location, folder: Location, name: str) -> StoredFile:
    with storing(folder, name) as sink:
        for block in read_blocks(path):
            sink.write(block)
    return sink.stored


def write_text(path: Location, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Location, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Location) -> Any:
    """The file's value, or None when it is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
