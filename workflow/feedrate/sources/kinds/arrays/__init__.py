"""Arrays: `.npy`, `.npz`, IDX, CIFAR's binary files, HDF5, Zarr and TileDB."""

from collections.abc import Iterator

from feedrate.sources.kinds.arrays.finding import find
from feedrate.sources.kinds.arrays.samples import read_samples
from feedrate.sources.kinds.arrays.signs import one_each
from feedrate.sources.kinds.arrays.stacks import read_stacks
from feedrate.sources.reading import Incoming, Reading, Skip


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    holders, skips = find(reading)
    if one_each(reading, holders):
        yield from read_samples(reading, holders, skips)
    else:
        yield from skips
        yield from read_stacks(reading, holders)
