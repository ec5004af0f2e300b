"""What a container's parser finds in a file, and the stored form of it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from feedrate.formats.foreign.stream import Stream
from feedrate.records.fields import Field
from feedrate.records.spans import npy_header

Parse = Callable[[Any], tuple[list[bytes | None], int]]


class Piece(NamedTuple):
    """Bytes that lie together in a stream. With a shape, they are float32."""

    offset: int
    size: int
    read: Callable[[], bytes]
    shape: tuple[int, ...] | None = None

    def value(self) -> Any:
        data = self.read()
        return data if self.shape is None else np.frombuffer(data, "<f4").reshape(self.shape)


class Found(NamedTuple):
    name: str  # follows the file's name
    start: int
    # By field name: a Piece, bytes, an array, a number or text. It serves until the next record.
    values: Callable[[], dict[str, Any]]
    split: str = ""  # where the file does not decide it


class Unread(NamedTuple):
    name: str
    reason: str
    bad: bool = False


class Container(Protocol):
    # A dataclass of JSON values, which says how the records of a whole source become fields.
    Rules: Callable[..., Any]

    def is_start(self, head: bytes) -> bool:
        """Whether a file of this container can start with these bytes."""

    def records(self, stream: Stream, rules: Any) -> Iterator[Found | Unread]: ...

    def parser(self, rules: Any, fields: Sequence[Field], path: str) -> Parse:
        """For samples as the ecosystem's library gives them, from files like the one at `path`."""

    # Unless every payload is a Piece:
    #   values_at(stream, rules, start), the values of one record.


def stored(field: Field, value: Any) -> Any:
    """A value as the table holds it, or has the checksum of."""
    if isinstance(value, Piece):
        value = value.value()
    if not field.payload:
        return value
    if field.kind == "bytes":
        return value.encode() if isinstance(value, str) else value
    if field.shape is None:
        return npy_header(value.dtype, value.shape) + value.tobytes()
    return np.asarray(value, field.stored_dtype).tobytes()
