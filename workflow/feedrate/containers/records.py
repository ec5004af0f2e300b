"""What a container's parser finds in a file, and the form in which we store it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedrate.containers.stream import Stream
from feedrate.records.fields import Field
from feedrate.records.spans import npy_header

LONGEST_LABEL = 256  # bytes, of one that is written as text


class ByteRange(NamedTuple):
    """Bytes that lie together in a stream. With a shape, they are float32."""

    offset: int
    size: int
    read: Callable[[], bytes]
    shape: tuple[int, ...] | None = None

    def value(self) -> Any:
        data = self.read()
        return data if self.shape is None else np.frombuffer(data, "<f4").reshape(self.shape)


class ShardRecord(NamedTuple):
    name: str  # follows the file's name
    start: int
    # By field name: a ByteRange, bytes, an array, a number or text. Valid until the next record.
    values: Callable[[], dict[str, Any]]
    split: str = ""  # where the file does not decide it


class Ignored(NamedTuple):
    name: str
    reason: str
    bad: bool = False


@dataclass(frozen=True)
class Container:
    title: str
    # A dataclass of JSON values, which says how the records of a whole source become fields.
    rules: Callable[..., Any]
    is_start: Callable[[bytes], bool]  # whether a file can start with these bytes
    records: Callable[[Stream, Any], Iterator[ShardRecord | Ignored]]
    # The values of the record at an offset. None if every payload lies in one piece.
    values_at: Callable[[Stream, Any, int], dict[str, Any]] | None = None


def stored_form(field: Field, value: Any) -> Any:
    """A value as the table holds it, or has the checksum of."""
    if isinstance(value, ByteRange):
        value = value.value()
    if not field.payload:
        return value
    if field.kind == "bytes":
        return value.encode() if isinstance(value, str) else value
    if field.shape is None:
        return npy_header(value.dtype, value.shape) + value.tobytes()
    return np.asarray(value, field.stored_dtype).tobytes()
