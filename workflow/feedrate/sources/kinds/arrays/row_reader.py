"""Turns an array's rows into a record's values, reading many rows at a time."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.media import audio, images
from feedrate.sources.kinds.arrays.array import NUMBERS, READ_BYTES, Array, Read, reported_at
from feedrate.sources.reading import AUDIO, IMAGE, Blob, Block, Part, Value

_FOR_WHOLE_CHUNKS = 1 << 29  # past this, a chunk is decompressed more than once instead
_MOST_ROWS = 1 << 16
_INSPECTED_ROWS = 16

# The forms that a row can take in a record, beside IMAGE and AUDIO.
ARRAY, NUMBER, TEXT, BYTES, LIST, CLASS = "array", "number", "text", "bytes", "list", "class"


def check_rows(array: Array) -> None:
    try:
        limits.check_sample(array.row_bytes)
    except BadSample as error:
        raise FeedrateError(f"{quoted(array.where)}: each row has {error}.") from None
    if array.vlen == NUMBERS and not array.is_column:
        raise FeedrateError(f"{quoted(array.where)} has several arrays of varying length in a row.")


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return value.tobytes() if isinstance(value, np.ndarray) else bytes(value)


def _text(value: Any) -> str:
    try:
        return str(value) if isinstance(value, str) else _bytes(value).decode()
    except UnicodeDecodeError:
        raise BadSample("its text is not UTF-8") from None


def form_of(array: Array, main: bool) -> str:
    """Strings often hold encoded files, which only their first values can tell."""
    if array.dtype.kind in "biufcMm":
        # The table's numbers have no room for these, and the main array keeps its type.
        exact = array.dtype.kind == "c" or array.dtype.name == "uint64" or main
        return NUMBER if len(array.shape) == 1 and not exact else ARRAY
    if not array.is_column:
        return LIST if array.is_text else ARRAY
    values = _first_values(array)
    if array.vlen == NUMBERS and any(value.dtype != np.uint8 for value in values):
        return ARRAY
    if array.dtype.kind == "U" or any(isinstance(value, str) for value in values):
        return TEXT
    filled = [data for data in map(_bytes, values) if data]
    with suppress(UnicodeDecodeError):
        if array.is_text and all(b"\0" not in data and data.decode() for data in filled):
            return TEXT
    if 2 * sum(bool(images.media_of(data)) for data in filled) > len(filled):
        return IMAGE
    if 2 * sum(audio.media_of(data) in ("wav", "flac", "ogg") for data in filled) > len(filled):
        return AUDIO
    return ARRAY if array.vlen == NUMBERS else BYTES


def _first_values(array: Array) -> list[Any]:
    rows = min(len(array), _INSPECTED_ROWS, max(1, READ_BYTES // max(array.row_bytes, 1)))
    with reported_at(array.where), array.open() as read:
        values = read(slice(0, rows)).reshape(-1).tolist() if rows else []
    return [value for value in values if value is not None]


def _step(array: Array, fields: int) -> int:
    cost, chunk = max(array.row_cost, array.row_bytes, 1), max(array.chunk_rows, 1)
    rows = max(1, min(READ_BYTES // fields // cost, _MOST_ROWS))
    if rows >= chunk:
        return rows - rows % chunk
    return max(rows, min(chunk, _FOR_WHOLE_CHUNKS // fields // cost))


class RowReader:
    def __init__(self, array: Array, form: str, read: Read, fields: int) -> None:
        self._array, self._form, self._read = array, form, read
        self._step = _step(array, fields)
        self._buffer: Any = ()
        self._start = 0
        self._in_place = form == ARRAY and array.dtype.kind in "biufc" and array.stored_at

    def at(self, row: int) -> Value:
        array = self._array
        if stored_at := self._in_place:
            part = Part(stored_at[0], stored_at[1] + row * array.row_bytes, array.row_bytes)
            return Block(part, array.dtype.str, array.shape[1:])
        if not 0 <= row - self._start < len(self._buffer):
            self._buffer, self._start = (), row - row % self._step
            with reported_at(self._array.where):
                self._buffer = self._rows(self._start, min(self._start + self._step, len(array)))
        return self._value(row - self._start)

    def _rows(self, start: int, stop: int) -> Any:
        values, array = self._read(slice(start, stop)), self._array
        if values.shape != (stop - start, *array.shape[1:]):
            # Given rows that happen to be alike, h5py lays them side by side.
            if array.vlen != NUMBERS or len(values) != stop - start:
                raise ValueError(f"rows {start:,} to {stop:,} have the shape {values.shape}")
            return [*values]
        if values.dtype.kind in "Mm":
            values = values.astype(np.int64)
        if self._form == LIST or (self._form == ARRAY and not array.vlen):
            return values
        return values.reshape(-1).tolist()

    def _value(self, position: int) -> Value:
        form, value = self._form, self._buffer[position]
        if value is None or form == NUMBER:
            return value
        if form == ARRAY:
            if np.ma.is_masked(value):
                if np.ma.getmaskarray(value).all():
                    return None
                raise BadSample("some of its values are null")
            return np.asarray(value if self._array.vlen else self._buffer[position, ...])
        if form == LIST:
            return Blob(json.dumps(value.tolist(), default=_text).encode(), media="json")
        if form == TEXT or (form == CLASS and isinstance(value, str | bytes)):
            return _text(value)
        if form == CLASS:
            if isinstance(value, float) and not value.is_integer():
                raise FeedrateError(
                    f"{quoted(self._array.where)} row {self._start + position:,}: a label must be "
                    f"a whole number, but this is {value}."
                )
            return int(value)
        return Blob(_bytes(value), "" if form == BYTES else form)


@contextmanager
def open_rows(array: Array, form: str, fields: int = 1) -> Iterator[RowReader]:
    """Only the library's errors are reported as the file's, and not the caller's."""
    with ExitStack() as stack:
        with reported_at(array.where):
            read = stack.enter_context(array.open())
        yield RowReader(array, form, read, fields)
        with reported_at(array.where):
            stack.close()
