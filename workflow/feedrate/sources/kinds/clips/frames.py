"""What the two ways to describe clips share: a frame's files as values, and frames as groups."""

import io
import math
import os
import stat
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, quoted, some
from feedrate.sources import images, signatures
from feedrate.sources.reading import IMAGE, Blob, Incoming, Part, Reading, Value
from feedrate.storage import read_range

NPY_HEAD = 1 << 14  # NumPy itself reads no longer header
_ROLES = ("image", "depth", "flow", "seg", "pose")


class Frame(NamedTuple):
    name: str
    values: dict[str, Value]
    after_gap: bool


def blob_maker(name: str, size: int, head: Callable[[], bytes]) -> Callable[[bytes | Part], Blob]:
    """Raise `BadSample` now, while the frame can still go on without this modality."""
    limits.check_sample(size)
    if images.named_like_image(name):
        return partial(Blob, expect=IMAGE)
    if (media := os.path.splitext(name)[1][1:].lower()) == "npy":
        _check_npy(head(), size)
    return partial(Blob, media=media)


def loose(path: str) -> Blob:
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise BadSample("not a regular file")
        head = partial(read_range, Path(path), 0, NPY_HEAD)
        return blob_maker(path, status.st_size, head)(Part(path))
    except (FileNotFoundError, ValueError):
        raise BadSample("no such file") from None
    except OSError as error:
        raise BadSample(f"cannot be read: {error.strerror}") from None


def _check_npy(head: bytes, size: int) -> None:
    if not head.startswith(b"\x93NUMPY"):
        raise BadSample(f"expected a .npy file, and found {signatures.in_words(head)}")
    file, npy = io.BytesIO(head), np.lib.format
    try:
        parse = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
        with warnings.catch_warnings(action="ignore"):
            shape, _, dtype = parse[npy.read_magic(file)](file)
    except Exception:  # the header is Python source, and fails in all of a parser's ways
        raise BadSample("a broken .npy file: its header cannot be read") from None
    if dtype.hasobject:
        raise BadSample("an array of pickled objects, which we never open")
    if dtype.kind not in "biufc" or min(shape, default=0) < 0:
        raise BadSample(f"an array of {dtype.name}{list(shape)}, and not one of plain numbers")
    if size != (stated := file.tell() + math.prod(shape) * dtype.itemsize):
        raise BadSample(f"a .npy file of {size:,} bytes, whose header says {stated:,}")


def _rank(field: str) -> tuple[int, str]:
    """An image comes first, as formats put the first field where their readers look for one."""
    role = field.partition("_")[0]
    return _ROLES.index(role) if role in _ROLES else len(_ROLES), field


class Videos:
    """Makes records of frames, and counts them."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._videos, self._frames = reading, 0, 0
        self._fields: dict[str, int] = {}
        self._gaps: list[str] = []
        self._groups: set[str] = set()

    def records(self, video: str, split: str, frames: list[Frame]) -> Iterator[Incoming]:
        self._videos, self._frames = self._videos + 1, self._frames + len(frames)
        group = self._new_group(video)
        for name, values, after_gap in frames:
            if after_gap:
                self._gaps.append(name)
                group = self._new_group(name)
            for field in values:
                self._fields[field] = self._fields.get(field, 0) + 1
            yield Incoming(name, {f: values[f] for f in sorted(values, key=_rank)}, split, group)

    def _new_group(self, name: str) -> str:
        while not name or name in self._groups:
            name += "/"
        self._groups.add(name)
        return name

    def conclude(self, what: str) -> None:
        counts = ", ".join(
            f"{quoted(field)[1:-1]} {self._fields[field]:,}"
            for field in sorted(self._fields, key=_rank)
        )
        videos, frames = counted(self._videos, "video"), counted(self._frames, "frame")
        self._reading.found = f"{what}: {videos}, {frames} ({counts})"
        if self._gaps:
            self._reading.notes.append(
                f"Frames are missing before {some(self._gaps, 3)}. No window crosses such a gap."
            )
