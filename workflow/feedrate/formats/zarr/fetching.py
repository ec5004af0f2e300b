"""Reads the payloads that have no span, without the library. Their offsets count in the grid."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import decompression
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Fetcher
from feedrate.formats.zarr import archive
from feedrate.formats.zarr.layout import ARCHIVE, CODECS, Grid, is_zipped
from feedrate.formats.zarr.stores import INDEX_ENTRY, read_index
from feedrate.records import ranges
from feedrate.records.fields import Field
from feedrate.records.spans import Bytes, Integers, Spans


class ChunkFetcher(Fetcher):
    """Keeps no file open, so forks too can share it."""

    def __init__(self, info: DatasetInfo, split: str) -> None:
        super().__init__(info, split)
        self._archive = info.path(ARCHIVE) if is_zipped(info.layout) else None
        self._members: dict[str, tuple[int, int]] = {}  # of the archive
        self._indices: dict[str, bytes] = {}  # of a sharded store's files

    def _grid(self, field: Field) -> Grid:
        return Grid.of(self.info.layout, self.split, field)

    def chunk_bytes(self, field: Field) -> int:
        return self._grid(field).chunk

    def chunk_numbers(self, field: Field, numbers: Integers, spans: Spans) -> Integers:
        return spans["offset"] // self.chunk_bytes(field)

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        if self._archive:
            return [ARCHIVE]
        grid, starts = self._grid(field), spans["offset"]
        a_file = grid.chunk * grid.per_file
        firsts, lasts = starts // a_file, (starts + spans["length"] - 1) // a_file
        owners, nth = ranges.repeats(lasts - firsts + 1)
        return [grid.key(file * grid.per_file) for file in np.unique(firsts[owners] + nth).tolist()]

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {file.name: file.size for file in self.info.files}

    def _find(self, grid: Grid, number: int) -> decompression.FileRange:
        folder, key = self.info.folder, grid.key(number)
        if self._archive:
            with self.lock:
                self._members = self._members or archive.read_directory(str(self._archive))
            if key not in self._members:
                raise FeedrateError(f"{quoted(self._archive)} lacks {key}")
            return self._archive, *self._members[key]
        # Joining a `Path` takes as long as reading a small chunk.
        path = self.info.path(key) if self.info.remote else f"{folder}/{self.info.place(key)}"
        if self.info.layout.get("store") != "sharded":
            return path, 0, self._sizes[key]
        if key not in self._indices:
            self._indices[key] = read_index(self.info.path(key), grid.per_file)
        entry = number % grid.per_file * INDEX_ENTRY.size
        offset, size = INDEX_ENTRY.unpack_from(self._indices[key], entry)
        return path, offset, size

    def _inflate(self, grid: Grid, numbers: Sequence[int], target: Bytes) -> None:
        pieces = [self._find(grid, number) for number in numbers]
        bounds = pairwise(accumulate((size for *_, size in pieces), initial=0))
        frames = [(start, stop, grid.chunk) for start, stop in bounds]
        codec = CODECS[self.info.layout["compression"]]["name"]
        try:
            decompression.inflate(codec, decompression.read(pieces), frames, target)
        except ValueError as error:
            for number in numbers if len(numbers) > 1 else ():  # find the file to blame
                self._inflate(grid, [number], target[: grid.chunk])
            path = pieces[0][0]
            raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None

    def fill(
        self, field: Field, numbers: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None:
        grid = self._grid(field)
        chunks, starts, lengths, places = parts = _parts(spans, places, grid.chunk)
        if not self.info.compressed:
            for chunk, start, length, place in np.column_stack(parts).tolist():
                path, offset, _ = self._find(grid, chunk)
                decompression.read_into(path, offset + start, target[place : place + length])
            return
        wanted = chunks[np.append(True, chunks[1:] != chunks[:-1])]
        filled = np.frombuffer(target, np.uint8)
        for first in range(0, len(wanted), step := max(1, decompression.AT_A_TIME // grid.chunk)):
            batch = wanted[first : first + step]
            part = slice(*chunks.searchsorted((batch[0], batch[-1] + 1)))
            size, place = len(batch) * grid.chunk, places[part.start]
            at = batch.searchsorted(chunks[part]) * grid.chunk + starts[part]
            if (lengths[part] == grid.chunk).all() and (places[part] - at == place).all():
                self._inflate(grid, batch.tolist(), filled[place : place + size])
            else:
                scratch = decompression.scratch_buffer("inflated", size)
                self._inflate(grid, batch.tolist(), scratch)
                ranges.copy(scratch, at, lengths[part], filled, places[part])


def _parts(
    spans: Spans, places: Integers, chunk: int
) -> tuple[Integers, Integers, Integers, Integers]:
    """Payloads cut where chunks end, in the chunks' order: chunk, start in it, length and place."""
    order = spans["offset"].argsort(kind="stable")
    starts, lengths, places = spans["offset"][order], spans["length"][order], places[order]
    chunks = starts // chunk
    starts -= chunks * chunk
    if (starts + lengths).max() <= chunk:
        return chunks, starts, lengths, places
    owners, nth = ranges.repeats(-(-(starts + lengths) // chunk))
    order = (chunks[owners] + nth).argsort(kind="stable")  # a payload may be wanted twice
    owners, nth = owners[order], nth[order]
    starts = starts[owners] - nth * chunk
    skipped, stops = np.maximum(-starts, 0), np.minimum(starts + lengths[owners], chunk)
    starts += skipped
    return chunks[owners] + nth, starts, stops - starts, places[owners] + skipped
