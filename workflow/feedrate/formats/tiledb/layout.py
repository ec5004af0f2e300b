"""How long the tiles are, and which array holds which field."""

from itertools import count
from typing import Any

import numpy as np

from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Kept, WritePlan
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, Schema, safe_key
from feedrate.records.shards import Shard
from feedrate.records.table import Table

FRAGMENT_BYTES = 1 << 26  # bounds memory; many smaller fragments would slow reads
FRAGMENT_ROWS = 1 << 17
FILES = r"__schema/__[0-9a-f_]+|__commits/__\w+\.wrt|__fragments/__\w+/\w+\.tdb"
_CHUNK, _CHANNELS = 1 << 16, 4
_TILE_BYTES = 1 << 16  # a read takes whole tiles


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    table = plan.table
    rows = (options.chunk_size or _TILE_BYTES) * len(table) // max(table.bytes, 1)
    # A fragment is padded to whole tiles, so a tile longer than a shard would only add padding.
    longest = max(map(len, plan.shards))
    most = min(longest, FRAGMENT_ROWS) if options.chunk_size else 1024
    # A dimension cannot be empty, so arrays with no values stay blobs.
    if dense := [field for field in table.schema.payloads if field.fixed_size]:
        # An absent value takes its room too.
        room = sum((f.fixed_size or 0) * len(table) - table.field_bytes[f.name] for f in dense)
        rows = rows * table.bytes // max(table.bytes + room, 1)
        return {"tile": max(1, min(most, rows, longest)), "dense": [field.key for field in dense]}
    return {"tile": max(1, min(most, rows))}


def footprint(plan: WritePlan) -> Footprint:
    return Footprint(trees=dict.fromkeys(array_names(plan), FILES))


def is_number(field: Field) -> bool:
    return field.kind in ("int", "float")


def is_dense(layout: dict[str, Any], field: Field) -> bool:
    return field.key in layout.get("dense", ())


def array_fields(layout: dict[str, Any], schema: Schema) -> list[Field | None]:
    """A split's arrays, each by its dense field. None is the one for the other fields."""
    dense: list[Field | None] = [field for field in schema.fields if is_dense(layout, field)]
    needed = len(dense) < len(schema.fields) or any(field.optional for field in schema.fields)
    return [None, *dense] if needed else dense


def array_name(split: str, dense: Field | None = None) -> str:
    return f"{safe_key(split)}.{dense.key}" if dense else safe_key(split)


def array_names(plan: WritePlan) -> list[str]:
    each = array_fields(plan.layout, plan.table.schema)
    return [array_name(split.name, dense) for split in plan.table.splits for dense in each]


def flag(field: Field) -> str:
    """The attribute that says whether a record has the field. No field's key has a hyphen."""
    return f"{field.key}-present"


def cell(field: Field) -> tuple[str, np.dtype[Any]]:
    """A dense field's attribute. With no name, TileDB gives its values and not a dict of them."""
    name, dtype = "", field.stored_dtype
    if dtype == np.float16:  # which TileDB lacks
        name, dtype = "float16-bits", np.dtype("<u2")
    if field.shape and len(axes(field)) < len(field.shape):
        dtype = np.dtype([("", dtype)] * field.shape[-1])
    return name, dtype


def axes(field: Field) -> tuple[int, ...]:
    """A few channels share a cell. As an axis, the library would copy them a pixel at a time."""
    shape = field.shape or ()
    if len(shape) < 2 or field.stored_dtype.kind not in "iuf":
        return shape
    # The library takes a cell of two floats for a complex number.
    channels = 1 + (field.stored_dtype.kind == "f") < shape[-1] <= _CHANNELS
    return shape[:-1] if channels else shape


def chunk(field: Field) -> int:
    """Where the library cuts a tile of numbers, whatever the schema asks for."""
    return _CHUNK - _CHUNK % cell(field)[1].itemsize


def timestamp(layout: dict[str, Any], shard: Shard) -> int:
    """Fragments have random names that start with their timestamp, so this tells whose they are."""
    return layout["timestamps"][shard.number] if "timestamps" in layout else shard.number + 1


def name_start(layout: dict[str, Any], shard: Shard) -> str:
    return "__{0}_{0}_".format(timestamp(layout, shard))


def row_blocks(live: DatasetInfo, table: Table) -> list[int] | None:
    """A tile is no longer than its array, so in a short array it changes with the length."""
    tile = live.layout["tile"]
    lengths = ((live.splits.get(split.name), split.stop - split.start) for split in table.splits)
    return [1] if all(not old or min(tile, old) == min(tile, new) for old, new in lengths) else None


def extend_layout(plan: WritePlan, live: DatasetInfo, kept: Kept) -> dict[str, Any]:
    unused = count(max(timestamp(live.layout, shard) for shard in live.shards) + 1)
    olds = (kept.get(shard.number) for shard in plan.shards)
    stamps = [next(unused) if old is None else timestamp(live.layout, old) for old in olds]
    return live.layout | {"timestamps": stamps}
