"""A block of records as a shard holds them: each a row of pieces, given column by column."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedrate.formats.spec import WrittenShard
from feedrate.records.blocks import RecordBlock, buffer_slices
from feedrate.records.fields import Field
from feedrate.records.spans import Bytes, Integers


class Column(NamedTuple):
    sizes: Integers  # -1 where a row has no such piece
    # The pieces: a matrix with a row for each, a list or a payload. What this leaves out is zeros.
    content: Bytes | list[bytes | None] | Field | None = None

    @classmethod
    def from_pieces(cls, pieces: list[bytes | None]) -> "Column":
        return cls(np.array([-1 if piece is None else len(piece) for piece in pieces]), pieces)

    @classmethod
    def from_array(cls, pieces: NDArray[Any]) -> "Column":
        """From an array with a row for each piece."""
        matrix = pieces.reshape(len(pieces), -1).view(np.uint8)
        return cls(np.full(len(matrix), matrix.shape[1]), matrix)

    @classmethod
    def mapped(cls, make: Callable[[Any], bytes | None], keys: list[Any]) -> "Column":
        """Short pieces, each made only once for equal keys."""
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        pieces = [*map(make, numbers)]
        rows = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
        matrix = np.array([piece or b"" for piece in pieces], "S")[:, None].view(np.uint8)
        return cls(cls.from_pieces(pieces).sizes[rows], matrix[rows])

    @classmethod
    def field(cls, block: RecordBlock, field: Field, encode: Callable[[Any], bytes]) -> "Column":
        """`encode` is for values that are no payloads."""
        if field.payload:
            return cls(block.sizes[field.name], field)
        values = block.values(field)
        if field.kind == "int":  # floats that are equal may differ, and text may be long
            return cls.mapped(lambda value: None if value is None else encode(value), values)
        return cls.from_pieces([None if value is None else encode(value) for value in values])


def total(columns: Sequence[Column]) -> Integers:
    """The bytes of each row."""
    return np.maximum([column.sizes for column in columns], 0).sum(axis=0)


def scatter(target: Bytes, places: Integers, pieces: Bytes) -> None:
    """Each row of `pieces` to its place, or its only row to every place."""
    size = pieces.shape[1]
    everywhere = np.ndarray((len(target) - size + 1, size), np.uint8, target, strides=(1, 1))
    everywhere[places] = pieces


class Rows:
    def __init__(self, block: RecordBlock, columns: Sequence[Column]) -> None:
        self._block, self.columns = block, columns
        sizes = np.maximum(np.stack([column.sizes for column in columns], axis=1), 0)
        self.sizes = sizes.sum(axis=1)
        self.starts = sizes.cumsum().reshape(sizes.shape) - sizes  # by row and column

    def filled(self) -> Iterator[tuple[slice, Bytes]]:
        """Some rows, and their bytes. Those serve until the next are asked for."""
        # Zeros go first, so they may as well be as long as the column's longest, and overrun.
        zeros = {
            number: np.zeros((1, max(sizes.max(), 0)), np.uint8)
            for number, (sizes, content) in enumerate(self.columns)
            if content is None
            or (isinstance(content, np.ndarray) and content.shape[1] < sizes.max())
        }
        overrun = max((padding.size for padding in zeros.values()), default=0)
        extents = [(rows, self.sizes[rows].sum()) for rows in buffer_slices(self.sizes)]
        buffer = np.empty(max(extent for _, extent in extents) + overrun, np.uint8)
        for rows, extent in extents:
            data, payloads = buffer[:extent], {}
            starts = self.starts[rows] - self.starts[rows.start, 0]
            for number, padding in zeros.items():
                scatter(buffer, starts[:, number], padding)
            for (sizes, content), places in zip(self.columns, starts.T, strict=True):
                if isinstance(content, Field):
                    payloads[content.name] = data, places
                elif isinstance(content, list):
                    view = data.data
                    for place, piece in zip(places.tolist(), content[rows], strict=True):
                        view[place : place + len(piece or b"")] = piece or b""
                elif content is not None:
                    for size in (found := {*sizes[rows].tolist()}) - {-1, 0}:
                        same_size = sizes[rows] == size if len(found) > 1 else slice(None)
                        scatter(data, places[same_size], content[rows][same_size, :size])
            self._block.read(rows, payloads)
            yield rows, data

    def add_spans(self, written: WrittenShard, files: ArrayLike, offsets: Integers) -> None:
        """`offsets` are by row and column."""
        for (sizes, content), column_offsets in zip(self.columns, offsets.T, strict=True):
            if isinstance(content, Field):
                written.extend(content, files, column_offsets, sizes)
