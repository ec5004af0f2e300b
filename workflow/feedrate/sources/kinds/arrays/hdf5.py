"""HDF5. Nothing outside the file is read."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.arrays.array import (
    Array,
    Read,
    check_count,
    chunk_problem,
    not_a,
    varying,
)

_USUAL_VALUE = 1 << 18  # of varying length, which only reading it would tell


def _file(path: Path) -> Any:
    # Locks fail on some network file systems.
    return h5py.File(path, "r", locking="best-effort")


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Read]:
    with _file(path) as file:
        yield file[name].__getitem__


def read_hdf5(path: Path) -> list[Array]:
    if not h5py.is_hdf5(path):
        raise not_a(path, "an HDF5 file")
    arrays = []
    with _file(path) as file:
        for array in _walk(path, file, "", {file["/"].id}):
            arrays.append(array)
            check_count(path, len(arrays))
    return arrays


def _walk(path: Path, group: Any, prefix: str, seen: set[Any]) -> Iterator[Array]:
    if prefix.count("/") > limits.NESTING:
        raise FeedrateError(f"{quoted(path)} has groups {limits.TOO_DEEP}.")
    for key in group:
        name, link = prefix + key, group.get(key, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            yield Array(
                name, problem=f"is a link to the file {quoted(link.filename)}, not followed"
            )
        elif isinstance(link, h5py.SoftLink):  # which may lead on to an external one
            yield Array(name, problem=f"is only a link to {quoted(link.path)}")
        elif isinstance(found := group[key], h5py.Dataset):
            yield _array(path, name, found)
        elif found.id in seen:
            yield Array(name, problem="is another name for a group")
        elif isinstance(found, h5py.Group):
            seen.add(found.id)
            yield from _walk(path, found, name + "/", seen)


def _array(path: Path, name: str, dataset: Any) -> Array:
    shape, dtype = dataset.shape, dataset.dtype
    if shape is None:
        return Array(name, problem="holds no values")
    array = Array(name, shape, dtype, partial(_opened, path, name), holds=varying(dtype.base))
    if dtype.hasobject:
        array = replace(array, row_cost=array.row_bytes + math.prod(shape[1:]) * _USUAL_VALUE)
    if dataset.is_virtual or dataset.external:
        return replace(array, problem="keeps its values in other files, which are not followed")
    if not math.prod(shape):
        return array
    if chunks := dataset.chunks:
        expected = math.prod(-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True))
        stored, problem = dataset.id.get_num_chunks() / expected, chunk_problem(chunks, dtype)
        return replace(array, chunk_rows=chunks[0], stored=stored, problem=problem)
    if not dataset.id.get_storage_size():
        return replace(array, stored=0.0)
    # A type may have padding bits, or a float another bias, than the NumPy type that it is read as.
    as_ours = dtype.kind in "biufc" and dtype == np.dtype(dtype).newbyteorder("<")
    if as_ours and dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True):
        offset = dataset.id.get_offset()
        return replace(array, place=None if offset is None else (str(path), offset))
    return array
