"""Records as a plugin gets them, and the check of those that it gives back."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import checksum
from feedrate.errors import FeedrateError, quoted
from feedrate.plugins import interface
from feedrate.plugins.registry import Plugin
from feedrate.records.fields import DETECTION, Field, Schema
from feedrate.records.roles import PICTURES, subject_of
from feedrate.records.shards import Shard
from feedrate.records.spans import Bytes
from feedrate.records.table import Origin, Split, Table, columns_of, same_scalar

INDEX = interface.Field("index", "int")


def fields_in_split(table: Table, split: Split) -> dict[str, bool]:
    """The fields that occur in the split, and whether some record lacks each."""
    found = {}
    for field in table.schema.fields:
        blocks = table.blocks(split.start, split.stop, columns_of(field)[:1])
        absent = sum(block.column(0).null_count for block in blocks) if field.optional else 0
        if absent < split.stop - split.start:
            found[field.name] = bool(absent)
    return found


def plugin_field(field: Field, optional: bool, stored_as: Sequence[str] = ()) -> interface.Field:
    """The field as a plugin sees it."""
    if field.kind == "array" and field.shape is None:
        return interface.Field(
            field.key, "bytes", ("npy",), optional=optional, stored_as=tuple(stored_as)
        )
    dtype = None if field.shape is None else field.stored_dtype.name
    return interface.Field(
        name=field.key,
        kind=field.kind,
        media=field.media,
        dtype=dtype,
        shape=field.shape,
        optional=optional,
        stored_as=tuple(stored_as),
    )


def image_of(schema: Schema) -> Field | None:
    subject, decoded = subject_of(schema, schema.payloads)
    return decoded[0] if subject in (PICTURES, DETECTION) else None


def _read(
    table: Table, start: int, fields: Sequence[Field], numbers: range
) -> Iterator[interface.Record]:
    rows = table.records(start + numbers.start, start + numbers.stop)
    for index, (_, values) in zip(numbers, rows, strict=True):
        record = {field.key: values.get(field.name) for field in fields}
        for field in fields:
            if field.shape is not None and field.name in values:
                record[field.key] = field.from_bytes(values[field.name])
        yield record | {INDEX.name: index}


def records_of(
    table: Table, shards: Sequence[Shard], optional: dict[str, bool]
) -> interface.Records:
    """`shards` are one split's, and `optional` is what `fields_in_split` gave for it."""
    start, stop, image = shards[0].start, shards[-1].stop, image_of(table.schema)
    fields = {
        field: plugin_field(field, optional[field.name])
        for field in table.schema.fields
        if field.name in optional
    }
    sizes = (s for f in fields if f.payload for s in table.integers(f"{f.key}.size", start, stop))
    return interface.Records(
        (*fields.values(), INDEX),
        fields.get(image) if image else None,
        tuple(range(shard.start - start, shard.stop - start) for shard in shards),
        sum(int(np.maximum(block, 0).sum()) for block in sizes),
        partial(_read, table, start, [*fields]),
    )


def is_pixels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 3


def pixel_checksum(pixels: Bytes) -> str:
    return checksum(f"{pixels.dtype}{pixels.shape}".encode() + pixels.tobytes())


def _same(field: Field, expected: Any, found: Any) -> bool:
    if expected is None or found is None:
        return expected is found
    if isinstance(expected, Origin):
        if field.shape is not None and not isinstance(found, bytes | bytearray | memoryview):
            found = np.asarray(found)
            if (found.shape, found.dtype) != (field.shape, field.stored_dtype):
                return False
        return expected.matches(found.tobytes() if isinstance(found, np.ndarray) else bytes(found))
    return same_scalar(expected, found.item() if isinstance(found, np.generic) else found)


def read_back(
    plugin: Plugin, table: Table, split: Split, fields: Sequence[interface.Field], folder: Path
) -> NDArray[np.uint64]:
    """Raise unless it holds the split. Gives the checksums of images kept as pixels, or 0."""
    count, image = split.stop - split.start, image_of(table.schema)
    pixels, keys = np.zeros(count, np.uint64), {field.name for field in fields}
    rows, records = table.rows(split.start, split.stop), plugin.module.read(folder, fields)
    for index, (row, record) in enumerate(zip_longest(rows, records)):
        if row is None or record is None:
            raise FeedrateError(f"the split {quoted(split.name)} does not hold {count:,} records")
        if record.get(INDEX.name) != index:
            raise FeedrateError(f"{quoted(row.name)} is not in its place")
        for field in (field for field in table.schema.fields if field.key in keys):
            expected, found = row.values.get(field.name), record.get(field.key)
            if field == image and expected and is_pixels(found):
                digest = pixel_checksum(interface.picture(table.fetch(expected)))
                same, pixels[index] = digest == pixel_checksum(found), int(digest, 16)
            else:
                same = _same(field, expected, found)
            if not same:
                what = f"the {field.name} of {quoted(row.name)}"
                raise FeedrateError(f"{what} differs from the source's")
    return pixels
