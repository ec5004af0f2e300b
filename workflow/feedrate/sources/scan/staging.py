"""Gives each payload a place that can be read by offset: its own file, or the staging file."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.media import audio, images, video
from feedrate.sources.reading import EMPTY, IMAGE, Blob, Block, Incoming, Part, Value
from feedrate.sources.scan.external_sort import ITEM_BYTES, VALUE_BYTES

NO_DTYPE = "?empty"  # of an empty list


class PayloadRef(NamedTuple):
    """Where a payload is, and what it should be. JSON gives it back as a list."""

    path: str  # "" for the staging file
    offset: int | None
    size: int | None
    expect: str = ""
    media: str = ""
    dimensions: tuple[int, int] | None = None
    dtype: str = ""  # of an array, whose offset and size are those of its bare values
    shape: tuple[int, ...] = ()


def values_of(record: Incoming) -> dict[str, Value]:
    """Those that are present, with every function called."""
    values = record.values() if callable(record.values) else record.values
    called = ((name, value() if callable(value) else value) for name, value in values.items())
    return {name: value for name, value in called if value is not None}


def memory_of(values: dict[str, Any]) -> int:
    """About what a listed record takes."""
    text = sum(len(value) for value in values.values() if isinstance(value, str))
    return ITEM_BYTES + VALUE_BYTES * len(values) + text


def read_part(path: str | Path, offset: int | None, size: int | None) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if offset is None:
                limits.check_sample(os.fstat(file.fileno()).st_size)
                return file.readall()
            limits.check_sample(size := size or 0)
            if len(data := os.pread(file.fileno(), size, offset)) < size:
                raise FeedrateError(f"{quoted(path)} is cut short: it ends before {offset + size}.")
            return data
    except OSError as error:
        raise BadSample(f"cannot be read: {error.strerror}") from None


def check_media(data: bytes, expect: str, stated: str, dimensions: Any = None) -> tuple[str, str]:
    """The media type, and an image's `rgb_issue`. Raises `BadSample` unless it is as expected."""
    if not expect:
        sound = audio.media_of(data)  # two bytes are too few to tell an MP3 by
        known = images.media_of(data) or (sound != "mp3" and sound) or video.container_of(data)
        return stated or known or "bin", ""
    defect, rgb_issue = images.check(data) if expect == IMAGE else (audio.defect(data), "")
    if defect:
        raise BadSample(defect)
    if dimensions and (found := images.upright_size(data)) != tuple(dimensions):
        raise BadSample(
            "{} × {} when upright, but annotated as {} × {}".format(*found, *dimensions)
        )
    return (images.media_of(data) if expect == IMAGE else audio.media_of(data)) or "", rgb_issue


class Staging:
    def __init__(self, file: BinaryIO, watch: Callable[[str], None]) -> None:
        self._file, self._watch, self.size = file, watch, 0
        self.root: str | None = None  # the deepest folder that holds all files left in place

    def _write(self, data: Any) -> int:
        offset = self.size
        self.size += self._file.write(data)
        return offset

    def place(self, value: Value) -> Any:
        """A `PayloadRef`, or a number or text as it is."""
        if value is EMPTY:
            return PayloadRef(
                "", self._write(value.data), len(value.data), media="json", dtype=NO_DTYPE
            )
        if isinstance(value, Block):
            self._add_file(value.part.path)
            return PayloadRef(*value.part, dtype=np.dtype(value.dtype).str, shape=value.shape)
        if isinstance(value, np.ndarray):
            return self._place_array(value)
        if isinstance(value, bytes | bytearray | memoryview):
            value = Blob(bytes(value))
        if not isinstance(value, Blob):
            return _scalar(value)
        # The media type becomes the end of a file's name.
        plain = len(value.media) <= 32 and re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", value.media)
        if isinstance(value.data, Part):
            self._add_file(value.data.path)
            path, offset, size = value.data
        else:
            limits.check_sample(size := len(value.data))
            path, offset = "", self._write(value.data)
        media = value.media if plain else ""
        return PayloadRef(path, offset, size, value.expect, media, value.dimensions)

    def _place_array(self, array: Any) -> PayloadRef:
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise FeedrateError(f"is an array of {array.dtype}, and must be one of plain numbers")
        limits.check_sample(array.nbytes)
        little = array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)
        offset = self._write(little.reshape(-1).view(np.uint8).data)
        return PayloadRef("", offset, array.nbytes, dtype=little.dtype.str, shape=array.shape)

    def _add_file(self, path: str) -> None:
        self._watch(path)
        if self.root is None or not path.startswith(self.root + "/"):
            folder = os.path.dirname(path)
            self.root = os.path.commonpath([self.root or folder, folder])


def _scalar(value: Any) -> int | float | str:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise BadSample("its text is not valid Unicode")
        return str(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise FeedrateError(f"is {value}, which exceeds 64 bits")
        return int(value)
    if isinstance(value, float):
        return value
    raise FeedrateError(f"is a {type(value).__name__}, which cannot be stored")
