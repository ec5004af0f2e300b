"""Puts one shard's chunks into a directory, sharded or zip store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

from feedrate.durable import Buffer, Sink, store, storing
from feedrate.formats.contract import Plan, Written
from feedrate.formats.zarr import archive, sharding
from feedrate.formats.zarr.layout import ARCHIVE, Grid, piece_name
from feedrate.records.shards import Shard
from feedrate.storage import Location


class Store(Protocol):
    def put(self, grid: Grid, number: int, data: Buffer) -> None:
        """A grid's chunks come in order."""

    def find(self, grid: Grid, number: int) -> tuple[str, int] | None:
        """The file and offset of an uncompressed chunk, if this shard can know them."""


class _Directory:
    def __init__(self, folder: Location, written: Written) -> None:
        self._folder, self._written = folder, written

    def put(self, grid: Grid, number: int, data: Buffer) -> None:
        self._written.files.append(store(self._folder, grid.key(number), data))

    def find(self, grid: Grid, number: int) -> tuple[str, int]:
        return grid.key(number), 0


class _Sharded:
    def __init__(self, folder: Location, written: Written, stack: ExitStack) -> None:
        self._folder, self._written, self._stack = folder, written, stack
        self._open: dict[Grid, tuple[ExitStack, Sink, list[tuple[int, int]]]] = {}

    def put(self, grid: Grid, number: int, data: Buffer) -> None:
        if grid not in self._open:
            file = self._stack.enter_context(ExitStack())
            self._open[grid] = file, file.enter_context(storing(self._folder, grid.key(number))), []
        _, sink, places = self._open[grid]
        places.append((sink.offset, len(data)))
        sink.write(data)
        if len(places) == grid.per_file:
            self._close(grid)

    def _close(self, grid: Grid) -> None:
        file, sink, places = self._open.pop(grid)
        with file:
            sink.write(sharding.pack_index(places, grid.per_file))
        self._written.files.append(sink.stored)

    def finish(self) -> None:
        for grid in list(self._open):
            self._close(grid)

    def find(self, grid: Grid, number: int) -> tuple[str, int]:
        return grid.key(number), number % grid.per_file * grid.chunk


class _Zip:
    def __init__(self, piece: Sink, written: Written) -> None:
        self._piece, self._written = piece, written
        self._places: dict[str, tuple[str, int]] = {}

    def put(self, grid: Grid, number: int, data: Buffer) -> None:
        self._written.members.append(archive.write_member(self._piece, grid.key(number), data))
        self._places[grid.key(number)] = ARCHIVE, self._piece.offset - len(data)

    def find(self, grid: Grid, number: int) -> tuple[str, int] | None:
        return self._places.get(grid.key(number))


@contextmanager
def opened(plan: Plan, shard: Shard, written: Written) -> Iterator[Store]:
    if plan.layout.get("store") == "zip":
        with storing(plan.folder, piece_name(shard)) as piece:
            yield _Zip(piece, written)
        written.files.append(piece.stored)
    elif plan.layout.get("store") == "sharded":
        with ExitStack() as stack:
            sharded = _Sharded(plan.folder, written, stack)
            yield sharded
            sharded.finish()
    else:
        yield _Directory(plan.folder, written)
