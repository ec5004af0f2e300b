"""The span index: for each record and payload field, `(file, offset, length)`."""

import ctypes
import io
import os
import resource
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from feedrate import native
from feedrate.durable import StoredFile, checksum, measure, storing
from feedrate.errors import FeedrateError, quoted
from feedrate.storage import Location, S3Path

SPAN = np.dtype([("file", "<i8"), ("offset", "<i8"), ("length", "<i8")])
Spans = NDArray[np.void]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Checksums = NDArray[np.uint64]

# A length of -1: the record lacks the field. A file of -1: the bytes are not in one piece in a
# file, so the format's fetcher reads them, and gives `offset` a meaning of its own.
ABSENT = (-1, 0, -1)
NO_FILE = -1

_KEPT = (-1, 0, 0, 0)  # a file that the kernel has yet to open
_SECRET_WORDS = 24


def _kept_open() -> int:
    """A dataset's share of the descriptors that a process may have."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 4096 if limit == resource.RLIM_INFINITY else min(limit // 8, 4096)


def npy_header(dtype: DTypeLike, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    description = np.lib.format.dtype_to_descr(np.dtype(dtype))
    header = {"descr": description, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def store_array(
    folder: Location, name: str, dtype: DTypeLike, length: int, pieces: Iterable[Any]
) -> StoredFile:
    """Write a .npy file piece by piece, so that the whole is never in memory."""
    with storing(folder, name) as sink:
        sink.write(npy_header(dtype, (length,)))
        for piece in pieces:
            sink.write(np.asarray(piece, dtype).tobytes())
    return sink.stored


def load_array(
    path: Location, start: int = 0, stop: int | None = None, written: StoredFile | None = None
) -> NDArray[Any]:
    """With `written`, the whole file is read, and must be as it says."""
    try:
        if isinstance(path, S3Path):
            return _download_array(path, start, stop, written)
        if written and measure(path.parent, path.name).checksum != written.checksum:
            raise ValueError
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))[start:stop]
    except FileNotFoundError:
        raise FeedrateError(f"{quoted(path)} is missing") from None
    except (OSError, ValueError, EOFError):
        raise FeedrateError(f"{quoted(path)} is damaged") from None


def _download_array(
    path: S3Path, start: int, stop: int | None, written: StoredFile | None
) -> NDArray[Any]:
    if written and checksum(data := path.read_bytes()) != written.checksum:
        raise ValueError
    with io.BytesIO(data) if written else path.open() as file:
        np.lib.format.read_magic(file)
        (length,), _, dtype = np.lib.format.read_array_header_1_0(file)
        count = len(range(length)[start:stop])
        file.seek(start * dtype.itemsize, os.SEEK_CUR)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)


def read_at(descriptor: int, offset: int, target: memoryview) -> int:
    """Gives the bytes read, which are fewer than `target` holds only where the file ends."""
    done = os.preadv(descriptor, [target], offset)
    while done < len(target) and (count := os.preadv(descriptor, [target[done:]], offset + done)):
        done += count
    return done


@cache
def _xxhash() -> NDArray[np.uint64]:
    """What native/checksum.h needs of the xxhash library: its function, and its default secret."""
    loaded = ctypes.CDLL(xxhash._xxhash.__file__)  # type: ignore[attr-defined]
    table = np.zeros(1 + _SECRET_WORDS, np.uint64)
    table[0] = ctypes.cast(loaded.XXH3_64bits, ctypes.c_void_p).value or 0
    loaded.XXH3_generateSecret_fromSeed(native.argument(table[1:]), ctypes.c_uint64(0))
    return table


def first_damaged(
    memory: Bytes, starts: Integers, lengths: Integers, checksums: Checksums
) -> int | None:
    """The position of the first piece of `memory` that does not have its checksum."""
    pieces = map(np.ascontiguousarray, (starts, lengths, checksums))
    found = native.load("spans").first_damaged(memory, len(memory), *pieces, len(starts), _xxhash())
    return None if found < 0 else found


class SpanFiles:
    """Reads spans from the files that they name. Safe to share between threads and after fork."""

    def __init__(self, root: Location, paths: Bytes, ends: Integers) -> None:
        """`paths` holds the files' paths from `root` back to back, and `ends` where each ends."""
        self._open: dict[int, int] = {}
        self._kept = np.full((min(len(ends), _kept_open()), len(_KEPT)), _KEPT, np.int64)
        self.may_map = False  # see native/mapped.h
        self._root = os.fsencode(f"{root}/")
        self._files = [*map(native.argument, (self._root, paths, ends, len(ends)))]
        self._files += map(native.argument, (self._kept, len(self._kept)))
        self._paths, self._ends = paths.data, ends.data

    def __len__(self) -> int:
        return len(self._ends)

    def path(self, file: int) -> bytes:
        return self._root + self._paths[self._ends[file - 1] if file else 0 : self._ends[file]]

    def read_many(
        self,
        spans: Spans,
        places: Integers,
        target: Bytes,
        whole: bool,
        checksums: Checksums | None = None,
    ) -> int:
        """Read each span to its place in `target`, passing over those that have no file.

        Gives how many it got through, and found to have their `checksums`. The next is left for
        `read_into`, or for `read_whole` if the spans are `whole` files, which say what is wrong.
        """
        checking = (None, None) if checksums is None else (checksums, _xxhash())
        how = (*self._files, whole, self.may_map, *checking)
        return native.load("spans").read_spans(spans, places, len(spans), target, len(target), *how)

    def read_into(self, file: int, offset: int, target: memoryview) -> None:
        descriptor = self._open.get(file)
        keep = True
        if descriptor is None:
            descriptor = os.open(self.path(file), os.O_RDONLY)
            keep = file < len(self._kept) and self._open.setdefault(file, descriptor) == descriptor
        try:
            if read_at(descriptor, offset, target) < len(target):
                raise FeedrateError(f"{quoted(os.fsdecode(self.path(file)))} is cut short")
        finally:
            if not keep:
                os.close(descriptor)

    def read_direct(self, file: int, offset: int, target: memoryview) -> int:
        """Whole blocks, past the page cache. Gives the bytes read, or 0 if that fails."""
        with suppress(OSError, AttributeError):
            descriptor = os.open(self.path(file), os.O_RDONLY | os.O_DIRECT)
            try:
                return os.preadv(descriptor, [target], offset)
            finally:
                os.close(descriptor)
        return 0

    def read_whole(self, file: int, target: memoryview) -> None:
        """Read a file that is one span. The user may have edited it, so check its size too."""
        descriptor = os.open(self.path(file), os.O_RDONLY)
        try:
            count = os.preadv(descriptor, [target, bytearray(1)], 0)
        finally:
            os.close(descriptor)
        if count > len(target):
            raise FeedrateError(f"{quoted(os.fsdecode(self.path(file)))} has grown since the scan")
        if count < len(target):
            self.read_into(file, count, target[count:])

    def close(self) -> None:
        if not sys or sys.is_finalizing():  # the kernel and this module's names may be gone
            return
        while self._open:
            os.close(self._open.popitem()[1])
        if self._kept[:, 0].max(initial=-1) >= 0:
            native.load("spans").close_files(self._kept, len(self._kept))

    __del__ = close


class SpanObjects(SpanFiles):
    """The same on S3, with a request for each read."""

    def __init__(self, root: S3Path, paths: Bytes, ends: Integers) -> None:
        super().__init__(root, paths, ends)
        self._prefix = root

    def object(self, file: int) -> S3Path:
        return self._prefix / os.fsdecode(self.path(file)[len(self._root) :])

    def _read(self, file: int, offset: int, target: memoryview) -> int:
        count, size = self.object(file).read_into(offset, target)
        if count < len(target):
            raise FeedrateError(f"{quoted(self.object(file))} is cut short")
        return size

    def read_many(self, *_: Any, **__: Any) -> int:
        return 0  # the kernel reads only files

    def read_into(self, file: int, offset: int, target: memoryview) -> None:
        self._read(file, offset, target)

    def read_whole(self, file: int, target: memoryview) -> None:
        if self._read(file, 0, target) > len(target):
            raise FeedrateError(f"{quoted(self.object(file))} has grown since the scan")
