"""A TIFF's first series as an array, whose chunks are its tiles or strips."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import compress
from pathlib import Path

from feedrate.containers.array_libraries import open_tiff
from feedrate.media import tiff
from feedrate.records.tiling import ArrayPlace
from feedrate.sources.kinds.arrays.array import Array, Read
from feedrate.sources.kinds.arrays.chunks import ChunkGrid, chunk_problem


def read_tiff(path: Path, in_chunks: bool) -> Array:
    """Unless `in_chunks`, it is read whole, as one sample."""
    with tiff.first_series(path) as series:
        array = Array(
            "", series.shape, series.dtype, lambda: nullcontext(tiff.read_array(path).__getitem__)
        )
        if not in_chunks:
            return array
        tiff.check_whole(series, path.stat().st_size)
        axes = tuple("band" if letter == "S" else letter.lower() for letter in series.axes)
        sizes = [size for page in series.pages for size in page.databytecounts]

    @contextmanager
    def opened() -> Iterator[Read]:
        with (values := open_tiff(str(path))).store:
            yield values.__getitem__

    with (values := open_tiff(str(path))).store:
        grid = ChunkGrid(array.shape, values.chunks)
    array = replace(
        array,
        open=opened,
        axes=axes,
        chunk=grid.chunk,
        fill=values.fill_value,
        place=ArrayPlace("tifffile", str(path)),
        problem=chunk_problem(grid.chunk, array.dtype),
    )
    if all(sizes) or len(sizes) != grid.total:
        return array
    present = {*compress(grid.positions(), sizes)}
    gap = grid.gap(len(present), grid.first_absent(present))
    return replace(array, stored=len(present) / grid.total, gap=gap, present=lambda: present)
