"""Where values lie in a file with no filters, so that our reader can do without the library.

A tile is a count of chunks, then the chunks. A chunk has three sizes, then its data.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

from feedrate.formats.spec import Span
from feedrate.records.spans import ABSENT, NO_FILE

CHUNK_HEADER, _TILE_HEADER = 12, 8
DENSE_FILE = "a0.tdb"
# For a dense field's row that crosses chunks, the span's offset says which of the shard's fragments
# holds it, counted by name, and where it starts in that fragment's file.
FRAGMENT_SHIFT = 40
BY_LIBRARY = -1  # as an offset


def _chunks(file: int) -> Iterator[tuple[int, int]]:
    """Offsets and lengths."""
    position = 0
    while len(count := os.pread(file, _TILE_HEADER, position)) == _TILE_HEADER:
        position += _TILE_HEADER
        for _ in range(int.from_bytes(count, "little")):
            if len(sizes := os.pread(file, CHUNK_HEADER, position)) < CHUNK_HEADER:
                return
            _, length, metadata = struct.unpack("<III", sizes)
            yield position + CHUNK_HEADER + metadata, length
            position += CHUNK_HEADER + metadata + length


def blob_spans(path: Path, number: int, values: list[bytes | None], skip: int) -> Iterator[Span]:
    """The library keeps each blob in one piece.

    The first tile starts with `skip` fill values of one byte. A value that is not where we expect
    it gets no span, and is read through the library.
    """
    with open(path, "rb", buffering=0) as file:
        chunks, offset, left = _chunks(file.fileno()), 0, -skip
        for value in values:
            if not value:
                yield ABSENT if value is None else (NO_FILE, 0, 0)
                continue
            while left <= 0 and (chunk := next(chunks, None)):
                offset, left = chunk[0] - left, chunk[1] + left
            found = os.pread(file.fileno(), len(value), offset) == value
            yield (number, offset, len(value)) if found else (NO_FILE, 0, len(value))
            offset, left = offset + len(value), left - len(value)


def row_offsets(path: Path, rows: range, tile: int, size: int, chunk: int) -> list[int] | None:
    """Where each row of a dense field starts. None, if the file is not framed as we expect."""
    a_tile = tile * size
    framed = _TILE_HEADER + a_tile + CHUNK_HEADER * -(-a_tile // chunk)

    def offset(position: int) -> int:
        tiles, inside = divmod(position, a_tile)
        return tiles * framed + _TILE_HEADER + inside + CHUNK_HEADER * (inside // chunk + 1)

    first = rows.start - rows.start % tile
    expected = [
        (offset(start + inside), min(chunk, a_tile - inside))
        for start in range(0, (rows.stop - first) * size, a_tile)
        for inside in range(0, a_tile, chunk)
    ]
    with open(path, "rb", buffering=0) as file:
        if [*_chunks(file.fileno())] != expected:
            return None
    return [offset((row - first) * size) for row in rows]


def pieces(row: int, tile: int, size: int, chunk: int) -> list[slice]:
    """A row's bytes between the chunks' headers, counted from its first byte."""
    found, at, room = [], 0, chunk - row % tile * size % chunk
    while size > 0:
        found.append(slice(at, at + min(room, size)))
        at, size, room = at + room + CHUNK_HEADER, size - room, chunk
    return found
