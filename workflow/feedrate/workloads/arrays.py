"""Fields that no decoder takes: arrays become tensors as they are, and bytes stay bytes."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.spec import Input


@lru_cache(4096)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file, npy = io.BytesIO(header), np.lib.format
    version = npy.read_magic(file)
    return (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)


def from_npy(data: Buffer) -> NDArray[Any]:
    """A view. `np.load` would parse the same few headers again for each sample."""
    start = 10 if data[6] == 1 else 12
    start += int.from_bytes(data[8:start], "little")
    shape, fortran, dtype = _npy_header(bytes(data[:start]))
    values = np.frombuffer(data, dtype, math.prod(shape), start)
    return values.reshape(shape, order="F" if fortran else "C")


def stored_array(field: Input, data: Buffer) -> NDArray[Any]:
    """A view."""
    if field.shape is None:
        return from_npy(data)
    return np.frombuffer(data, field.dtype).reshape(field.shape)


def value_of(field: Input, data: Any) -> Any:
    """A copy of one's own. A clip's field is a list, and so is its value."""
    if data is None:
        return None
    if isinstance(data, list):
        return [value_of(field, frame) for frame in data]
    if isinstance(data, np.ndarray):  # a library has parsed it
        return np.array(data if field.shape is None else data.reshape(field.shape))
    if field.kind == "bytes":
        return bytes(data)
    array = stored_array(field, data)
    return array.astype(array.dtype.newbyteorder("="), order="C")


def pass_on(field: Input, column: Sequence[Any], first: int, frames: int, out: Assembly) -> None:
    """One field of some samples, from position `first` of the batch on."""
    if not field.stacks or (not isinstance(column, Blobs) and isinstance(column[0], np.ndarray)):
        for position, data in enumerate(column, first):
            value = value_of(field, data)
            if field.stacks:
                out.slot(field.name, position, value.shape, value.dtype)[...] = value
            else:
                out.put(field.name, position, value)
        return
    shape = field.shape or ()
    rows = out.rows(field.name, (frames, *shape) if frames else shape, field.dtype)
    target = rows[first : first + len(column)].reshape(-1).view(np.uint8)
    if isinstance(column, Blobs):
        column.copy_to(target)
    else:
        joined = b"".join(map(b"".join, column) if frames else column)
        target[:] = np.frombuffer(joined, np.uint8)
