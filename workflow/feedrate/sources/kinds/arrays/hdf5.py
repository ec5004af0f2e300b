"""HDF5. Nothing outside the file is read."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import floordiv
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5z

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.media.signatures import wrong_file_type
from feedrate.records.tiling import ArrayPlace
from feedrate.sources.kinds.arrays import chunks
from feedrate.sources.kinds.arrays.array import Array, Read, check_count, packing_in, vlen_kind
from feedrate.sources.kinds.arrays.chunks import ChunkGrid, Codec, Position

_INTERNAL = re.compile(r"CLASS|NAME|(DIMENSION|REFERENCE)_L\w+|_Netcdf4\w+|_nc3_strict")
_USUAL_VALUE = 1 << 18  # of varying length, which only reading it would tell


def _file(path: Path) -> Any:
    # Locks fail on some network file systems.
    return h5py.File(path, "r", locking="best-effort")


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Read]:
    with _file(path) as file:
        dataset = file[name]
        if dataset.chunks and (filters := _filters(dataset)):
            grid = ChunkGrid(dataset.shape, dataset.chunks)
            yield chunks.checking(
                dataset.__getitem__, grid, partial(_check, dataset, grid, filters)
            )
        else:
            yield dataset.__getitem__


def _filters(dataset: Any) -> list[tuple[int, tuple[int, ...]]]:
    """Each one's number and settings, in the order of writing."""
    listed = dataset.id.get_create_plist()
    return [listed.get_filter(n)[::2] for n in range(listed.get_nfilters())]


def _check(
    dataset: Any, grid: ChunkGrid, filters: list[tuple[int, Any]], position: Position
) -> None:
    try:
        skipped, data = dataset.id.read_direct_chunk(grid.start(position))
    except (RuntimeError, OSError):  # it was never written, or the library will say what is wrong
        return
    most, codecs = chunks.most_unpacked(grid.chunk, dataset.dtype), list[Codec]()
    for bit, (number, settings) in reversed([*enumerate(filters)]):
        if skipped >> bit & 1:
            continue
        if number == h5z.FILTER_FLETCHER32 and not codecs:
            data = data[:-4]
        elif number == h5z.FILTER_DEFLATE:
            codecs.append({"id": "zlib"})
        elif number == h5z.FILTER_SHUFFLE:
            codecs.append({"id": "shuffle", "elementsize": settings[0]})
        elif number == h5z.FILTER_SZIP and not codecs:
            chunks.refuse_past(int.from_bytes(data[:4], "little"), most)
        else:  # such as LZF, which grows under 90 times
            break
    chunks.check_unpacked(data, codecs, most)


def _missing(dataset: Any, grid: ChunkGrid) -> tuple[float, str]:
    """The share of the chunks that is stored, and what is not, in words."""
    if (stored := dataset.id.get_num_chunks()) >= grid.total:
        return 1.0, ""
    return stored / grid.total, grid.gap(stored, grid.first_absent(_present(dataset)))


def _present(dataset: Any) -> set[Position]:
    found, chunk = set[Position](), dataset.chunks
    dataset.id.chunk_iter(lambda at: found.add(tuple(map(floordiv, at.chunk_offset, chunk))))
    return found


def _present_in(path: Path, name: str) -> set[Position]:
    with _file(path) as file:
        return _present(file[name])


def _attributes(path: Path, name: str) -> dict[str, Any]:
    """Without those by which netCDF keeps its dimensions."""
    with _file(path) as file:
        stated = file[name].attrs
        return {key: stated[key] for key in stated if not _INTERNAL.fullmatch(key)}


def read_hdf5(path: Path) -> list[Array]:
    if not h5py.is_hdf5(path):
        raise wrong_file_type(path, "an HDF5 file")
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
            problem = f"is a link to the file {quoted(link.filename)}, not followed"
            yield Array(name, problem=problem)
        elif isinstance(link, h5py.SoftLink):  # which may lead on to an external one
            yield Array(name, problem=f"is only a link to {quoted(link.path)}")
        elif isinstance(found := group[key], h5py.Dataset):
            yield _array(path, name, found)
        elif found.id in seen:
            yield Array(name, problem="is another name for a group")
        elif isinstance(found, h5py.Group):
            seen.add(found.id)
            yield from _walk(path, found, name + "/", seen)


def _axes(name: str, dataset: Any) -> tuple[str, ...]:
    """netCDF keeps each dimension as a scale."""
    if dataset.is_scale:
        return (name.rpartition("/")[2],) if dataset.ndim == 1 else ()
    return tuple(own[0].name.rpartition("/")[2] if len(own) else "" for own in dataset.dims)


def _array(path: Path, name: str, dataset: Any) -> Array:
    shape, dtype = dataset.shape, dataset.dtype
    if shape is None:
        return Array(name, problem="holds no values")
    if dataset.is_scale and "not a netCDF variable" in str(dataset.attrs.get("NAME")):
        return Array(name, shape, axes=_axes(name, dataset), problem="only names a dimension")
    array = Array(name, shape, dtype, partial(_opened, path, name), vlen=vlen_kind(dtype.base))
    array = replace(array, axes=_axes(name, dataset), packing=packing_in(dataset.attrs))
    place, attributes = ArrayPlace("h5py", str(path), name), partial(_attributes, path, name)
    array = replace(array, place=place, attributes=attributes)
    if dtype.hasobject:
        array = replace(array, row_cost=array.row_bytes + math.prod(shape[1:]) * _USUAL_VALUE)
    if dataset.is_virtual or dataset.external:
        return replace(array, problem="keeps its values in other files, which are not followed")
    if not math.prod(shape):
        return array
    if chunk := dataset.chunks:
        stored, gap = _missing(dataset, ChunkGrid(shape, chunk))
        problem = chunks.chunk_problem(chunk, dtype)
        present = partial(_present_in, path, name) if gap else None
        array = replace(array, chunk=chunk, present=present, fill=dataset.fillvalue)
        return replace(array, chunk_rows=chunk[0], stored=stored, gap=gap, problem=problem)
    if not dataset.id.get_storage_size():
        return replace(array, stored=0.0, gap="all its values")
    # A type may have padding bits, or a float another bias, than the NumPy type that it is read as.
    as_ours = dtype.kind in "biufc" and dtype == np.dtype(dtype).newbyteorder("<")
    if as_ours and dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True):
        offset = dataset.id.get_offset()
        return replace(array, stored_at=None if offset is None else (str(path), offset))
    return array
