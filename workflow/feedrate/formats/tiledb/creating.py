"""Makes the empty arrays."""

from itertools import product
from typing import Any

import numpy as np

from feedrate.formats.claim import clear_tree
from feedrate.formats.contract import Plan
from feedrate.formats.tiledb import layout
from feedrate.formats.tiledb.workshop import keep, workshop
from feedrate.records.fields import Field

_FILTERS = {"gzip": ("GzipFilter", 6), "lz4": ("LZ4Filter", 1), "zstd": ("ZstdFilter", 3)}
_DIMENSION = "record-number"  # no field's key has a hyphen


def _schema(plan: Plan, count: int, dense: Field | None) -> Any:
    import tiledb

    attributes, filters = [], None
    if compression := plan.layout.get("compression"):
        name, level = _FILTERS[compression]
        filters = tiledb.FilterList([getattr(tiledb, name)(level=level)])
    tile = min(plan.layout["tile"], count)
    dimensions = [tiledb.Dim(_DIMENSION, (0, count - 1), tile, dtype=np.int64)]
    if dense:
        # A tile spans these axes, which keeps a record's values together and in C order.
        for axis, size in enumerate(layout.axes(dense)):
            dimensions.append(tiledb.Dim(f"axis-{axis}", (0, size - 1), size, dtype=np.int64))
        attributes.append(tiledb.Attr(*layout.cell(dense), filters=filters))
    for field in () if dense else plan.table.schema.fields:
        if layout.is_number(field):
            attributes.append(tiledb.Attr(field.key, field.stored_dtype, filters=filters))
        elif not layout.is_dense(plan.layout, field):
            # "blob", since TileDB's string types lose a value that is a single NUL.
            attributes.append(tiledb.Attr(field.key, "blob", var=True, filters=filters))
        if field.optional:
            attributes.append(tiledb.Attr(layout.flag(field), np.uint8))
    return tiledb.ArraySchema(tiledb.Domain(*dimensions), attributes)


def create(plan: Plan) -> None:
    import tiledb

    for split, dense in product(plan.table.splits, layout.holders(plan.layout, plan.table.schema)):
        name = layout.array_name(split.name, dense)
        with workshop(plan.folder / name) as local:
            try:
                tiledb.ArraySchema.load(str(local))
            except tiledb.TileDBError:  # not made yet, or made in part
                clear_tree(plan.folder / name, layout.FILES)
                clear_tree(local, layout.FILES)
                tiledb.Array.create(str(local), _schema(plan, split.stop - split.start, dense))
                keep(plan.folder, name, local, "__schema/__*")
