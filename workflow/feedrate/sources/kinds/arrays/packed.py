"""Values that lie back to back after a header, in a plain file or in a compressed stream."""

import gzip
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import IO, Any

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.arrays.array import Array, Read

MOST_DEFLATED = 1032  # no stream of deflate grows more than this many times
_STEP = 1 << 20


@dataclass(frozen=True)
class Stream:
    where: str  # for messages
    open: Callable[[], AbstractContextManager[Any]]
    size: int | None  # None where only reading it all would tell
    most: int  # the bytes that it can hold at best
    place: tuple[str, int] | None = None  # file and offset, if it is not compressed
    checked: bool = False  # reading it to its end checks a CRC


def stream_of(path: Path) -> Stream:
    size = path.stat().st_size
    with open(path, "rb") as file:
        if file.read(3) == b"\x1f\x8b\x08":
            opener = partial(gzip.open, path)
            return Stream(str(path), opener, None, size * MOST_DEFLATED, checked=True)
    return Stream(str(path), partial(open, path, "rb"), size, size, (str(path), 0))


def _mismatch(stream: Stream, promised: int, held: str) -> FeedrateError:
    return FeedrateError(
        f"{quoted(stream.where)}: its header promises {promised:,} bytes in all, but it holds "
        f"{held}. It is cut short, damaged, or holds more than one array."
    )


def packed(
    name: str,
    stream: Stream,
    start: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    fortran: bool = False,
) -> Array:
    """The values fill the stream from `start` to its end."""
    end = start + math.prod(shape) * dtype.itemsize
    if stream.size not in (None, end):
        raise _mismatch(stream, end, f"{stream.size:,}")
    if end > stream.most:
        raise _mismatch(stream, end, f"at most {stream.most:,}")
    fortran = fortran and sum(n > 1 for n in shape) > 1 and end > start

    @contextmanager
    def opened() -> Iterator[Read]:
        with stream.open() as file:
            reader = _Reader(stream, file, start, end, shape, dtype)
            if fortran:
                with reader.mapped() as read:
                    yield read
            else:
                yield reader.rows
            reader.finish()

    place = None
    if stream.place and not fortran and dtype == dtype.newbyteorder("<"):
        place = stream.place[0], stream.place[1] + start
    return Array(name, shape, dtype, opened, place)


@dataclass
class _Reader:
    stream: Stream
    file: IO[bytes]
    start: int
    end: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def _skip_to(self, position: int) -> None:
        if not self.stream.checked or position < self.file.tell():
            self.file.seek(position)
        while (left := position - self.file.tell()) > 0:
            self._take(min(left, _STEP))

    def _take(self, size: int) -> bytearray:
        """It grows as the bytes come, so a header that lies takes no memory."""
        data = bytearray()
        while len(data) < size:
            if not (block := self.file.read(min(size - len(data), _STEP))):
                raise _mismatch(self.stream, self.end, f"{self.file.tell():,}")
            data += block
        return data

    def rows(self, rows: slice | EllipsisType) -> Any:
        shape, row_bytes = self.shape, math.prod(self.shape[1:]) * self.dtype.itemsize
        first = 0
        if isinstance(rows, slice):
            first, shape = rows.start, (rows.stop - rows.start, *shape[1:])
        self._skip_to(self.start + first * row_bytes)
        return np.ndarray(shape, self.dtype, self._take(math.prod(shape) * self.dtype.itemsize))

    @contextmanager
    def mapped(self) -> Iterator[Read]:
        """In Fortran order a row is spread over the whole array."""

        def read(file: Any, offset: int, rows: slice | EllipsisType) -> Any:
            whole = np.memmap(file, self.dtype, "r", offset, self.shape, "F")
            return np.array(whole[rows], order="C")

        if place := self.stream.place:
            yield partial(read, place[0], place[1] + self.start)
            return
        with tempfile.TemporaryFile(prefix="feedrate-") as copy:
            while (left := self.end - self.file.tell()) > 0:
                copy.write(self._take(min(left, _STEP)))
            copy.flush()
            yield partial(read, copy, self.start)

    def finish(self) -> None:
        self._skip_to(self.end)
        if self.file.read(1):
            raise _mismatch(self.stream, self.end, "more")
