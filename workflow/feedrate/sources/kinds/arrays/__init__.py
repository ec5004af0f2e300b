"""Arrays: `.npy`, `.npz`, IDX, CIFAR's binary files, bare values, TIFF, HDF5, Zarr and TileDB."""

from collections.abc import Iterator

from feedrate.sources.kinds.arrays.discovery import TIFF, find_files
from feedrate.sources.kinds.arrays.file_per_sample import read_files
from feedrate.sources.kinds.arrays.layout_detection import is_file_per_sample
from feedrate.sources.kinds.arrays.row_per_sample import read_rows
from feedrate.sources.kinds.arrays.tiles import read_tiles
from feedrate.sources.reading import Incoming, Reading, Skip
from feedrate.sources.shard_numbers import check_numbers


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    files, skips = find_files(reading)
    if "window" in reading.options:
        check_numbers(reading, [file.path for file in files], ids=files[0].kind == TIFF)
        yield from read_tiles(reading, files, skips)
        return
    one_per_file = is_file_per_sample(reading, files)
    check_numbers(reading, [file.path for file in files], ids=one_per_file)
    if one_per_file:
        yield from read_files(reading, files, skips)
    else:
        yield from skips
        yield from read_rows(reading, files)
