"""A dense TileDB array, as far as it was written: one array for each attribute."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tiledb

from feedrate.sources.kinds.arrays.array import BYTES, NUMBERS, TEXT, Array, Read, chunk_problem

Box = tuple[tuple[int, int], ...]  # for each dimension, the first and last coordinate


def read_tiledb(folder: Path, name: str) -> list[Array]:
    with tiledb.open(str(folder)) as array:
        schema = array.schema
        if schema.sparse:
            problem = "is a sparse TileDB array, and only dense ones have rows to take as records"
            return [Array(name, problem=problem)]
        if any(dimension.dtype.kind not in "iu" for dimension in schema.domain):
            return [Array(name, problem="has a dimension that is not of integers")]
        if not (written := array.nonempty_domain()):
            return [Array(name, problem="holds no values")]
        box = tuple((int(first), int(last)) for first, last in written)
        shape, tile = _shape(box), tuple(int(dimension.tile) for dimension in schema.domain)
        stored, arrays = _stored(folder, box), []
        for attribute in schema:
            dtype = (
                array.enum(attribute.enum_label).dtype if attribute.enum_label else attribute.dtype
            )
            holds = ""
            if attribute.isvar or (attribute.enum_label and dtype.kind in "SU"):
                text = dtype.kind == "U" or attribute.isascii
                holds = TEXT if text else BYTES if dtype.kind == "S" else NUMBERS
                dtype = np.dtype(object)
            elif dtype.names:  # several values a cell, such as a pixel's colours
                dtype = np.dtype((dtype[0], (len(dtype.names),)))
            found = Array(
                name if schema.nattr == 1 else f"{name}/{attribute.name}".lstrip("/"),
                shape,
                dtype,
                partial(_opened, folder, attribute.name, box),
                holds=holds,
                chunk_rows=tile[0],
                stored=stored,
                problem=chunk_problem(tile, dtype),
            )
            arrays.append(replace(found, row_cost=1 << 18) if holds in (BYTES, NUMBERS) else found)
    return arrays


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(last - first + 1 for first, last in box)


def _stored(folder: Path, box: Box) -> float:
    """At most this share lies in a fragment."""
    boxes = sorted(
        {
            tuple((int(a), int(b)) for a, b in f.nonempty_domain)
            for f in tiledb.array_fragments(str(folder))
        }
    )
    rows, reached = 0, box[0][0] - 1
    for (first, last), *_ in boxes:
        rows, reached = rows + max(0, last - max(reached, first - 1)), max(reached, last)
    cells = sum(math.prod(_shape(each)) for each in boxes)
    return min(rows / _shape(box)[0], cells / math.prod(_shape(box)))


@contextmanager
def _opened(folder: Path, attribute: str, box: Box) -> Iterator[Read]:
    with tiledb.open(str(folder)) as array:
        query = array.query(attrs=[attribute], dims=[])

        def read(rows: Any) -> Any:
            first, last = box[0]
            if isinstance(rows, slice):
                first, last = first + rows.start, first + rows.stop - 1
            ranges = (slice(first, last), *(slice(*ends) for ends in box[1:]))
            (values,) = query.multi_index[ranges].values()
            if names := values.dtype.names:
                values = np.stack([values[name] for name in names], -1)
            if not array.attr(attribute).isnullable:
                return values
            # multi_index gives a null as a value. Plain slices tell, but cannot be negative.
            if min(ends.start for ends in ranges) < 0:
                raise ValueError("it may hold nulls, and has negative coordinates")
            cells = tuple(slice(ends.start, ends.stop + 1) for ends in ranges)
            found = array.subarray(cells, attrs=[attribute])
            mask = np.ma.getmaskarray(found[attribute] if isinstance(found, dict) else found)
            return np.ma.array(
                values, mask=np.stack([mask[n] for n in names], -1) if names else mask
            )

        yield read
