"""Puts one shard's chunks into a directory, sharded or zip store.

A file of a sharded store has chunks, then an index of each one's offset and size, then a CRC.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import google_crc32c

from feedrate.durable import Buffer, Sink, store, storing
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.spec import WritePlan, WrittenShard
from feedrate.formats.zarr import archive
from feedrate.formats.zarr.layout import ARCHIVE, CODECS, Grid, is_zipped, piece_name
from feedrate.records.shards import Shard
from feedrate.storage import Location, read_range, size_of

INDEX_ENTRY = struct.Struct("<QQ")
_NO_CHUNK = b"\xff" * INDEX_ENTRY.size
_GZIP = 31  # zlib's `wbits` for a gzip header, which it writes with time 0


@cache
def _codec(compression: str) -> Any:
    import numcodecs

    settings = CODECS[compression]["configuration"]
    if compression == "zstd":
        return numcodecs.Zstd(**settings)
    numcodecs.blosc.use_threads = False  # its threads would write the blocks in any order
    return numcodecs.Blosc(settings["cname"], settings["clevel"], numcodecs.Blosc.NOSHUFFLE)


def compress(compression: str | None, data: Buffer) -> Buffer:
    if compression is None:
        return data
    if compression == "gzip":
        return zlib.compress(data, CODECS["gzip"]["configuration"]["level"], _GZIP)
    return _codec(compression).encode(data)


def _crc(entries: bytes) -> bytes:
    return google_crc32c.value(entries).to_bytes(4, "little")


def read_index(path: Location, per_file: int) -> bytes:
    """Of a file in a sharded store."""
    size = per_file * INDEX_ENTRY.size + 4
    index = read_range(path, max(0, size_of(path) - size), size)
    if len(index) != size or index[-4:] != _crc(index[:-4]):
        raise FeedrateError(f"{quoted(path)} is damaged or cut short: its index fails its CRC")
    return index


class Store:
    """The directory store, with a file for each chunk. The others differ in `_write`."""

    def __init__(self, plan: WritePlan) -> None:
        self._folder, self.compression = plan.folder, plan.layout.get("compression")
        self.written = WrittenShard()

    def put(self, grid: Grid, number: int, data: Buffer) -> None:
        """A grid's chunks come in order."""
        self._write(grid, number, compress(self.compression, data))

    def _write(self, grid: Grid, number: int, data: Buffer) -> None:
        self.written.files.append(store(self._folder, grid.key(number), data))

    def find(self, grid: Grid, number: int) -> tuple[str, int] | None:
        """The file and offset of an uncompressed chunk, if this shard can know them."""
        return grid.key(number), number % grid.per_file * grid.chunk


class _Sharded(Store):
    def __init__(self, plan: WritePlan, stack: ExitStack) -> None:
        super().__init__(plan)
        self._stack = stack
        self._open: dict[Grid, tuple[ExitStack, Sink, list[bytes]]] = {}

    def _write(self, grid: Grid, number: int, data: Buffer) -> None:
        if grid not in self._open:
            file = self._stack.enter_context(ExitStack())
            self._open[grid] = file, file.enter_context(storing(self._folder, grid.key(number))), []
        _, sink, entries = self._open[grid]
        entries.append(INDEX_ENTRY.pack(sink.offset, len(data)))
        sink.write(data)
        if len(entries) == grid.per_file:
            self._close(grid)

    def _close(self, grid: Grid) -> None:
        file, sink, entries = self._open.pop(grid)
        index = b"".join(entries) + _NO_CHUNK * (grid.per_file - len(entries))
        with file:
            sink.write(index + _crc(index))
        self.written.files.append(sink.stored)

    def finish(self) -> None:
        for grid in list(self._open):
            self._close(grid)


class _Zip(Store):
    def __init__(self, plan: WritePlan, piece: Sink) -> None:
        super().__init__(plan)
        self._piece, self._places = piece, dict[str, tuple[str, int]]()

    def _write(self, grid: Grid, number: int, data: Buffer) -> None:
        self.written.members.append(archive.write_member(self._piece, grid.key(number), data))
        self._places[grid.key(number)] = ARCHIVE, self._piece.offset - len(data)

    def find(self, grid: Grid, number: int) -> tuple[str, int] | None:
        return self._places.get(grid.key(number))


@contextmanager
def open_store(plan: WritePlan, shard: Shard) -> Iterator[Store]:
    if is_zipped(plan.layout):
        with storing(plan.folder, piece_name(shard)) as piece:
            yield (zipped := _Zip(plan, piece))
        zipped.written.files.append(piece.stored)
    elif plan.layout.get("store") == "sharded":
        with ExitStack() as stack:
            yield (sharded := _Sharded(plan, stack))
            sharded.finish()
    else:
        yield Store(plan)
