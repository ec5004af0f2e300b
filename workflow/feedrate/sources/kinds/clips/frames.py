"""Turns a frame's files or zip members into values, and a video's frames into records."""

import io
import math
import os
import stat
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, describe, quoted, some
from feedrate.media import images, signatures
from feedrate.sources.reading import IMAGE, Blob, Incoming, Part, Reading, Value
from feedrate.storage import read_range

_NPY_HEAD = 1 << 14  # NumPy itself reads no longer header
_ROLES = ("image", "depth", "flow", "seg", "pose")
_KEPT_OPEN = 32
_ENCRYPTED = 1
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Python unpacks the others with no bound
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError)


class Frame(NamedTuple):
    name: str
    values: dict[str, Value]
    after_gap: bool


def _blob_maker(name: str, size: int, head: Callable[[], bytes]) -> Callable[[bytes | Part], Blob]:
    """Raise `BadSample` now, while the frame can still go on without this modality."""
    limits.check_sample(size)
    if images.named_like_image(name):
        return partial(Blob, expect=IMAGE)
    if (media := os.path.splitext(name)[1][1:].lower()) == "npy":
        _check_npy(head(), size)
    return partial(Blob, media=media)


def file_blob(path: str) -> Blob:
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise BadSample("not a regular file")
        head = partial(read_range, Path(path), 0, _NPY_HEAD)
        return _blob_maker(path, status.st_size, head)(Part(path))
    except (FileNotFoundError, ValueError):
        raise BadSample("no such file") from None
    except OSError as error:
        raise BadSample(f"cannot be read: {error.strerror}") from None


def _check_npy(head: bytes, size: int) -> None:
    if not head.startswith(b"\x93NUMPY"):
        raise BadSample(f"expected a .npy file, and found {signatures.describe_bytes(head)}")
    file, npy = io.BytesIO(head), np.lib.format
    try:
        parse = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
        with warnings.catch_warnings(action="ignore"):
            shape, _, dtype = parse[npy.read_magic(file)](file)
    except Exception:  # the header is Python source, which can fail in many ways
        raise BadSample("a broken .npy file: its header cannot be read") from None
    if dtype.hasobject:
        raise BadSample("an array of pickled objects, which we never open")
    if dtype.kind not in "biufc" or min(shape, default=0) < 0:
        raise BadSample(f"an array of {dtype.name}{list(shape)}, and not one of plain numbers")
    if size != (stated := file.tell() + math.prod(shape) * dtype.itemsize):
        raise BadSample(f"a .npy file of {size:,} bytes, whose header says {stated:,}")


def _field_order(field: str) -> tuple[int, str]:
    """An image comes first, as formats put the first field where their readers look for one."""
    role = field.partition("_")[0]
    return _ROLES.index(role) if role in _ROLES else len(_ROLES), field


class FrameRecords:
    """Makes records of frames, and counts them."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._videos, self._frames = reading, 0, 0
        self._fields: Counter[str] = Counter()
        self._gaps: list[str] = []
        self._groups: set[str] = set()

    def records(self, video: str, split: str, frames: list[Frame]) -> Iterator[Incoming]:
        self._videos, self._frames = self._videos + 1, self._frames + len(frames)
        group = self._new_group(video)
        for name, values, after_gap in frames:
            if after_gap:
                self._gaps.append(name)
                group = self._new_group(name)
            self._fields.update(values.keys())
            yield Incoming(
                name, {f: values[f] for f in sorted(values, key=_field_order)}, split, group
            )

    def _new_group(self, name: str) -> str:
        while not name or name in self._groups:
            name += "/"
        self._groups.add(name)
        return name

    def summarise(self, what: str) -> None:
        counts = ", ".join(
            f"{quoted(field)[1:-1]} {self._fields[field]:,}"
            for field in sorted(self._fields, key=_field_order)
        )
        videos, frames = counted(self._videos, "video"), counted(self._frames, "frame")
        self._reading.found = f"{what}: {videos}, {frames} ({counts})"
        if self._gaps:
            self._reading.notes.append(
                f"Frames are missing before {some(self._gaps, 3)}. No window crosses such a gap."
            )


def _open(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise FeedrateError(
            f"{quoted(path)} cannot be read as a zip archive ({describe(error)}). Fetch it again."
        ) from None


class Archives:
    """Members of zip archives, as values that are inflated only when they are wanted.

    With `limit`, members are read after the last record. So an archive closes when dropped.
    """

    def __init__(self) -> None:
        self._open = lru_cache(_KEPT_OPEN)(_open)

    def members(self, path: str) -> list[str]:
        return [info.filename for info in self._open(path).infolist() if not info.is_dir()]

    def value(self, path: str, inner: str) -> Callable[[], Blob]:
        if not os.path.isfile(path):
            raise BadSample("no such archive")
        try:
            info = self._open(path).getinfo(inner)
        except KeyError:
            raise BadSample("not in the archive") from None
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
            raise FeedrateError(
                f"{quoted(inner)} in {quoted(path)} is encrypted, or compressed with other than "
                "deflate. Unpack the archive."
            )
        make = _blob_maker(inner, info.file_size, partial(self._read, path, info, _NPY_HEAD))
        return lambda: make(self._read(path, info, info.file_size + 1))

    def _read(self, path: str, info: zipfile.ZipInfo, most: int) -> bytes:
        """`zipfile` checks the CRC when it reaches the member's end."""
        try:
            with self._open(path).open(info) as member:
                data = member.read(most)
            if len(data) != min(most, info.file_size):
                raise EOFError("it is cut short")
        except _DAMAGE as error:
            raise FeedrateError(
                f"{quoted(path)} is damaged at {quoted(info.filename)}, offset "
                f"{info.header_offset:,} ({describe(error)}). Fetch it again."
            ) from None
        return data
