"""Files with a header and then contiguous values, compressed or not: `.npy`, `.npz` and IDX."""

import gzip
import io
import math
import struct
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.media import signatures
from feedrate.media.signatures import wrong_file_type
from feedrate.records.tiling import ArrayPlace
from feedrate.sources.kinds.arrays.array import Array, Read, Rows, check_count

_MOST_DEFLATED = 1032  # no stream of deflate grows more than this many times
_STEP = 1 << 20
NPY_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 18
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 32
_LLM_C_HEADER, _LLM_C_TYPES = 1024, {20240520: "uint16", 20240801: "uint32"}  # by magic number


@dataclass(frozen=True)
class ByteStream:
    where: str  # for messages
    open: Callable[[], AbstractContextManager[Any]]
    size: int | None  # None where only reading it all would tell
    most: int  # an upper bound on its bytes
    stored_at: tuple[str, int] | None = None  # file and offset, if it is not compressed
    checked: bool = False  # reading it to its end checks a CRC


def stream_of(path: Path) -> ByteStream:
    size = path.stat().st_size
    with open(path, "rb") as file:
        if file.read(3) == b"\x1f\x8b\x08":
            opener = partial(gzip.open, path)
            return ByteStream(str(path), opener, None, size * _MOST_DEFLATED, checked=True)
    return ByteStream(str(path), partial(open, path, "rb"), size, size, (str(path), 0))


def _mismatch(stream: ByteStream, promised: int, held: str) -> FeedrateError:
    return FeedrateError(
        f"{quoted(stream.where)}: its header promises {promised:,} bytes in all, but it holds "
        f"{held}. It is cut short, damaged, or holds more than one array."
    )


def contiguous_array(
    name: str,
    stream: ByteStream,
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

    stored_at = None
    if stream.stored_at and not fortran and dtype == dtype.newbyteorder("<"):
        stored_at = stream.stored_at[0], stream.stored_at[1] + start
    return Array(name, shape, dtype, opened, stored_at)


@dataclass
class _Reader:
    stream: ByteStream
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
        """It grows as the bytes come, so a false header takes no memory."""
        data = bytearray()
        while len(data) < size:
            if not (block := self.file.read(min(size - len(data), _STEP))):
                raise _mismatch(self.stream, self.end, f"{self.file.tell():,}")
            data += block
        return data

    def rows(self, rows: Rows) -> Any:
        shape, row_bytes = self.shape, math.prod(self.shape[1:]) * self.dtype.itemsize
        first = 0
        if isinstance(rows, slice):
            first, shape = rows.start, (rows.stop - rows.start, *shape[1:])
        self._skip_to(self.start + first * row_bytes)
        return np.ndarray(shape, self.dtype, self._take(math.prod(shape) * self.dtype.itemsize))

    @contextmanager
    def mapped(self) -> Iterator[Read]:
        """In Fortran order a row is spread over the whole array."""

        def read(file: Any, offset: int, rows: Rows) -> Any:
            whole = np.memmap(file, self.dtype, "r", offset, self.shape, "F")
            return np.array(whole[rows], order="C")

        if stored_at := self.stream.stored_at:
            yield partial(read, stored_at[0], stored_at[1] + self.start)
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


def read_npy(path: Path) -> list[Array]:
    stream = stream_of(path)
    with stream.open() as file:
        place = ArrayPlace("numpy", str(path)) if stream.stored_at else None
        return [replace(_npy_array("", stream, file), place=place)]


def read_bare(path: Path, dtype: str) -> list[Array]:
    """Little-endian values with no header, or with that of llm.c's tokens."""
    kind, size = np.dtype(dtype).newbyteorder("<"), path.stat().st_size
    stream = ByteStream(str(path), partial(open, path, "rb"), size, size, (str(path), 0))
    with stream.open() as file:
        magic, _, stated = struct.unpack("<3i", file.read(12).ljust(12))
    start = _LLM_C_HEADER if magic in _LLM_C_TYPES else 0
    if start and (_LLM_C_TYPES[magic], size) != (dtype, start + stated * kind.itemsize):
        raise FeedrateError(
            f"{quoted(path)}: its header promises {stated:,} tokens of {_LLM_C_TYPES[magic]}, but "
            f"dtype is {dtype}, and it has {size:,} bytes."
        )
    if size % kind.itemsize:
        raise FeedrateError(
            f"{quoted(path)} has {size:,} bytes, which are no whole {dtype} values."
        )
    array = contiguous_array("", stream, start, ((size - start) // kind.itemsize,), kind)
    return [replace(array, place=ArrayPlace("bare", str(path), offset=start))]


def _npy_array(name: str, stream: ByteStream, file: IO[bytes]) -> Array:
    start, where = file.read(8), quoted(stream.where)
    if start[:6] != NPY_MAGIC:
        found = signatures.describe_bytes(start + file.read(512))
        raise FeedrateError(f"{where}: expected a NumPy array, but found {found}.")
    length = int.from_bytes(file.read(2 if start[6:7] == b"\1" else 4), "little")
    try:
        if length > _LONGEST_HEADER or start[6:] not in (b"\1\0", b"\2\0", b"\3\0"):
            raise ValueError
        # NumPy has no public reader for version 3, which differs from 2 only in being UTF-8.
        text = file.read(length).decode("utf-8" if start[6] == 3 else "latin-1")
        header = text.encode("ascii", "backslashreplace")
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(
                io.BytesIO(struct.pack("<I", len(header)) + header), len(header)
            )
        if min(shape, default=0) < 0 or max(shape, default=0) >= 2**63:
            raise ValueError
    except Exception:  # it is parsed as a Python literal, which can fail in many ways
        raise FeedrateError(f"{where}: its NumPy header is damaged or cut short.") from None
    if dtype.hasobject:
        problem = "holds pickled Python objects, which we never open"
        return Array(name, shape, np.dtype(object), problem=problem)
    return contiguous_array(name, stream, file.tell(), shape, dtype, fortran)


@contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def read_npz(path: Path) -> list[Array]:
    arrays, size = [], path.stat().st_size
    with zipfile.ZipFile(path) as archive, open(path, "rb") as raw:
        members = [member for member in archive.infolist() if not member.is_dir()]
        check_count(path, len(members))
        for member in members:
            name, where = member.filename.removesuffix(".npy"), f"{path}/{member.filename}"
            if name == member.filename or name.startswith("__MACOSX/"):
                arrays.append(Array(name, problem="is not a NumPy array"))
                continue
            if member.compress_type == zipfile.ZIP_STORED:
                raw.seek(member.header_offset + 26)
                offset = member.header_offset + 30 + sum(struct.unpack("<2H", raw.read(4)))
                most, stored_at = size - offset, (str(path), offset)
            elif member.compress_type == zipfile.ZIP_DEFLATED:
                most, stored_at = min(member.compress_size, size) * _MOST_DEFLATED, None
            else:
                raise FeedrateError(
                    f"{quoted(where)} is compressed with other than deflate. Unpack the file."
                )
            opener = partial(_open_member, path, member)
            stream = ByteStream(where, opener, member.file_size, most, stored_at, checked=True)
            with archive.open(member) as file:
                arrays.append(_npy_array(name, stream, file))
    return arrays


def is_idx(start: bytes) -> bool:
    if len(start) < 4 or start[:2] != b"\0\0":
        return False
    return start[2] in _IDX_TYPES and 0 < start[3] <= _MOST_AXES


def read_idx(path: Path) -> list[Array]:
    """Two zeros, the type, the number of axes, their sizes, then big-endian values."""
    stream = stream_of(path)
    with stream.open() as file:
        if not is_idx(start := file.read(4)):
            raise wrong_file_type(path, "an IDX file")
        if len(sizes := file.read(4 * start[3])) < 4 * start[3]:
            raise FeedrateError(f"{quoted(path)} is cut short inside its IDX header.")
    shape = struct.unpack(f">{start[3]}I", sizes)
    return [contiguous_array("", stream, 4 + len(sizes), shape, np.dtype(_IDX_TYPES[start[2]]))]
