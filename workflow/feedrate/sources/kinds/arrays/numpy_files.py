"""`.npy` and `.npz`."""

import io
import struct
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.sources import signatures
from feedrate.sources.kinds.arrays.array import Array, check_count
from feedrate.sources.kinds.arrays.packed import MOST_DEFLATED, Stream, packed, stream_of

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 18


def read_npy(path: Path) -> list[Array]:
    stream = stream_of(path)
    with stream.open() as file:
        return [_array("", stream, file)]


def _array(name: str, stream: Stream, file: IO[bytes]) -> Array:
    start, where = file.read(8), quoted(stream.where)
    if start[:6] != MAGIC:
        found = signatures.in_words(start + file.read(512))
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
    return packed(name, stream, file.tell(), shape, dtype, fortran)


@contextmanager
def _member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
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
                most, place = size - offset, (str(path), offset)
            elif member.compress_type == zipfile.ZIP_DEFLATED:
                most, place = min(member.compress_size, size) * MOST_DEFLATED, None
            else:
                raise FeedrateError(
                    f"{quoted(where)} is compressed with other than deflate. Unpack the file."
                )
            opener = partial(_member, path, member)
            stream = Stream(where, opener, member.file_size, most, place, checked=True)
            with archive.open(member) as file:
                arrays.append(_array(name, stream, file))
    return arrays
