"""The grid of a chunked array, and a bound on what its chunks unpack to.

Neither zarr nor HDF5 stops unpacking a chunk at its declared size, so each is measured first.
"""

import io
import lzma
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from feedrate import console, limits
from feedrate.sources.kinds.arrays.array import READ_BYTES, Oversized, Read, Rows

Position = tuple[int, ...]  # of a chunk, counted in chunks
Codec = Mapping[str, Any]  # as numcodecs takes it

_STEP = 1 << 20
_WIDENING = 16  # a filter may store each byte as a wider number


@dataclass(frozen=True)
class ChunkGrid:
    shape: tuple[int, ...]
    chunk: tuple[int, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        pairs = zip(self.shape, self.chunk, strict=True)
        return tuple(-(-size // max(chunk, 1)) for size, chunk in pairs)

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    def start(self, position: Position) -> tuple[int, ...]:
        return tuple(n * chunk for n, chunk in zip(position, self.chunk, strict=True))

    def positions(self, rows: Rows = ...) -> Iterator[Position]:
        """Of the chunks that hold these rows, in order. There may be too many for a list."""
        if isinstance(rows, tuple):
            each = zip(rows, self.chunk, strict=False)
            yield from product(*(range(own.start // n, -(-own.stop // n)) for own, n in each))
            return
        first, stop, counts = 0, self.total, self.counts
        if isinstance(rows, slice):
            across = math.prod(counts[1:])
            first = rows.start // self.chunk[0] * across
            stop = min(stop, -(-rows.stop // self.chunk[0]) * across)
        for number in range(first, stop):
            position = []
            for count in reversed(counts):
                number, rest = divmod(number, count)
                position.append(rest)
            yield tuple(reversed(position))

    def first_absent(self, present: Container[Position]) -> Position:
        return next(position for position in self.positions() if position not in present)

    def gap(self, stored: int, first: Position) -> str:
        """The missing chunks, for a message."""
        return (
            f"{self.total - stored:,} of its {self.total:,} chunks "
            f"(the first starts at {[*self.start(first)]})"
        )


def most_unpacked(chunk: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    declared = math.prod(chunk) * dtype.itemsize
    return min(_WIDENING * declared, limits.SAMPLE_BYTES) + _STEP


def refuse_past(size: int, most: int) -> None:
    if size > most:
        raise Oversized(
            f"has a chunk that unpacks past the limit of {console.size(most)}, which is far more "
            "than it should hold. Write the array again"
        )


def _streamed_size(codec: Codec, data: bytes, most: int) -> int:
    import pyarrow as pa

    stream: Any
    if (name := codec["id"]) == "lzma":
        form = codec.get("format", lzma.FORMAT_XZ)
        filters = codec.get("filters") if form == lzma.FORMAT_RAW else None
        stream = lzma.LZMAFile(io.BytesIO(data), format=form, filters=filters)  # noqa: SIM115
    else:  # Arrow's gzip takes zlib's header too
        stream = pa.input_stream(pa.py_buffer(data), name.replace("zlib", "gzip"))
    size = 0
    with stream:
        while size <= most and (block := stream.read(_STEP)):
            size += len(block)
    return size


def _stated_size(at: int, unit: int = 1) -> Callable[[Codec, bytes, int], int]:
    return lambda codec, data, most: unit * int.from_bytes(data[at : at + 4], "little")


_SIZES = dict.fromkeys(("gzip", "zlib", "zstd", "bz2", "lzma"), _streamed_size) | {
    "blosc": _stated_size(4),
    "lz4": _stated_size(0),
    "vlen-bytes": _stated_size(0, 8),  # a count of values, each of which gets a pointer
    "vlen-utf8": _stated_size(0, 8),
}


def check_unpacked(data: bytes, codecs: Sequence[Codec], most: int) -> None:
    """`codecs` are in the order of decoding."""
    import numcodecs

    last = max((n for n, codec in enumerate(codecs) if codec["id"] in _SIZES), default=-1)
    for number, codec in enumerate(codecs[: last + 1]):
        if measure := _SIZES.get(codec["id"]):
            refuse_past(measure(codec, data, most), most)
        if number < last:
            data = bytes(numcodecs.get_codec(dict(codec)).decode(data))


def checking(read: Read, grid: ChunkGrid, check: Callable[[Position], None]) -> Read:
    """A reader that calls `check` on each chunk before the library first meets it."""
    reached: Position | None = None

    def read_checked(rows: Rows) -> Any:
        nonlocal reached
        for position in grid.positions(rows):
            if reached is None or position > reached:
                check(reached := position)
        return read(rows)

    return read_checked


def chunk_problem(chunk: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    if (size := math.prod(chunk) * dtype.itemsize) <= limits.SAMPLE_BYTES:
        return ""
    most = console.size(limits.SAMPLE_BYTES)
    return f"has chunks of {console.size(size)}, past the limit of {most}"


def vlen_row_cost(chunk_rows: int) -> int:
    """A `row_cost` for values of varying length, whose size only unpacking them tells."""
    return max(1, READ_BYTES // max(chunk_rows, 1))
