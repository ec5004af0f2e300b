"""A dense TileDB array, as far as it was written: one array for each attribute."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import tiledb

from feedrate import console, limits
from feedrate.records.tiling import ArrayPlace
from feedrate.sources.kinds.arrays.array import BYTES, NUMBERS, TEXT, Array, Oversized, Read
from feedrate.sources.kinds.arrays.chunks import chunk_problem, vlen_row_cost

Box = tuple[tuple[int, int], ...]  # for each dimension, the first and last coordinate
_SPARE = 1 << 20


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
        (stored, gap), arrays = _missing(folder, box), []
        for attribute in schema:
            enum, vlen = attribute.enum_label, ""
            dtype = array.enum(enum).dtype if enum else attribute.dtype
            if attribute.isvar or (enum and dtype.kind in "SU"):
                text = dtype.kind == "U" or attribute.isascii
                vlen = TEXT if text else BYTES if dtype.kind == "S" else NUMBERS
                dtype = np.dtype(object)
            elif dtype.names:  # several values a cell, such as a pixel's colours
                dtype = np.dtype((dtype[0], (len(dtype.names),)))
            found = Array(
                name if schema.nattr == 1 else f"{name}/{attribute.name}".lstrip("/"),
                shape,
                dtype,
                partial(_opened, folder, attribute.name, box),
                vlen=vlen,
                chunk_rows=tile[0],
                row_cost=vlen_row_cost(tile[0]) if vlen else 0,
                stored=stored,
                gap=gap,
                axes=(*(own.name for own in schema.domain), *("channel" for _ in dtype.shape)),
                chunk=(*tile, *dtype.shape),
                present=partial(_present, folder, box, tile, len(dtype.shape)) if gap else None,
                fill=np.ravel(attribute.fill).view(dtype.base)[0] if gap and not vlen else 0,
                place=None
                if attribute.isnullable
                else ArrayPlace("tiledb", str(folder), attribute.name),
                problem=chunk_problem(tile, dtype),
            )
            arrays.append(found)
    return arrays


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(last - first + 1 for first, last in box)


def _unwritten(box: Box, written: Sequence[Box]) -> Iterator[Box]:
    """The parts of `box` that lie in none of `written`, in order."""
    if not written:
        yield box
    elif box:
        (first, last), waiting, open_ = box[0], sorted(written, reverse=True), list[Box]()
        edges = {first, last + 1, *(n for (a, b), *_ in written for n in (a, b + 1))}
        for start, stop in pairwise(sorted(edges)):
            while waiting and waiting[-1][0][0] <= start:
                open_.append(waiting.pop())
            open_ = [each for each in open_ if each[0][1] >= start]
            for rest in _unwritten(box[1:], [each[1:] for each in open_]):
                yield ((start, stop - 1), *rest)


def _written(folder: Path) -> set[Box]:
    fragments = tiledb.array_fragments(str(folder))
    return {tuple((int(a), int(b)) for a, b in f.nonempty_domain) for f in fragments}


def _present(folder: Path, box: Box, tile: tuple[int, ...], cell_axes: int) -> set[tuple[int, ...]]:
    """The tiles that a fragment has a part of, counted from the corner of `box`."""
    found: set[tuple[int, ...]] = set()
    for own in _written(folder):
        each = zip(own, box, tile, strict=True)
        spans = [range((a - at) // n, (b - at) // n + 1) for (a, b), (at, _), n in each]
        found.update(product(*spans, *[[0]] * cell_axes))
    return found


def _missing(folder: Path, box: Box) -> tuple[float, str]:
    """The share of the cells that lies in a fragment, and what does not, in words."""
    if not (gaps := [*_unwritten(box, [*_written(folder)])]):
        return 1.0, ""
    cells, total = sum(math.prod(_shape(gap)) for gap in gaps), math.prod(_shape(box))
    start = [first for first, _ in gaps[0]]
    return 1 - cells / total, f"{cells:,} of its {total:,} cells (the first is at {start})"


@contextmanager
def _opened(folder: Path, attribute: str, box: Box) -> Iterator[Read]:
    # No schema states the size of a tile whose values vary in length. TileDB tests it against this.
    budget = tiledb.Ctx({"sm.mem.total_budget": str(limits.SAMPLE_BYTES + _SPARE)})
    with tiledb.open(str(folder), ctx=budget) as array:
        query = array.query(attrs=[attribute], dims=[])

        def read(rows: Any) -> Any:
            asked = rows if isinstance(rows, tuple) else (rows,) if isinstance(rows, slice) else ()
            each = zip(box, asked, strict=False)
            ranges = tuple(slice(at + own.start, at + own.stop - 1) for (at, _), own in each)
            ranges += tuple(slice(*ends) for ends in box[len(ranges) :])
            try:
                (values,) = query.multi_index[ranges].values()
            except tiledb.TileDBError as error:
                if "memory budget" not in str(error):
                    raise
                most = console.size(limits.SAMPLE_BYTES)
                raise Oversized(f"has a tile that unpacks past the limit of {most}") from None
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
            if names:
                mask = np.stack([mask[name] for name in names], -1)
            return np.ma.array(values, mask=mask)

        yield read
