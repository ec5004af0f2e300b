"""TFRecord shards of `tf.train.Example`, with true checksums and, unless gzipped, DALI indices."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import google_crc32c
import numpy as np

from feedrate.durable import Stored, store
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import gzipped
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Plan, Written, refuse_larger
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.formats.rows import Column, Rows, number_pairs, scatter, total
from feedrate.records.blocks import Block, Bytes, blocks
from feedrate.records.fields import LABEL, Field, Record, Schema
from feedrate.records.shards import Shard
from feedrate.records.table import Table
from feedrate.storage import Location

_SHARDS = gzipped.ShardFiles("tfrecord")
shard_path, fetcher, fetched_files = _SHARDS.path, _SHARDS.fetcher, _SHARDS.fetched_files

HEAD, TAIL = 12, 4  # around a record's data: its length with a CRC, and a CRC
_LARGEST = 2**31 - 2**20

# Protobuf tags of length-delimited fields 1, 2 and 3.
_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"
_DOUBLE = struct.Struct("<d")  # a FloatList has only 32 bits, so floats are stored as bytes


# DALI fails on, or invents, a feature that only some records have. So a record with no label
# gets -1, and this feature to tell it from a true -1.
UNLABELLED = b"label-absent"


def feature_name(schema: Schema, field: Field) -> str:
    images = schema.main is not None and schema.main.name == "image"
    if field is schema.main:
        return f"{field.key}/encoded"
    return "image/class/label" if images and field is schema.label else field.key


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


@lru_cache(maxsize=4096)
def _feature_head(name: bytes, kind: bytes, size: int) -> bytes:
    """All of a map entry that comes before its one value, which is `size` bytes long."""
    if size < 0:
        return b""
    head = _FIRST + varint(size)  # the list's value
    head = kind + varint(len(head) + size) + head  # the Feature's list
    head = _FIRST + varint(len(name)) + name + _SECOND + varint(len(head) + size) + head
    return _FIRST + varint(len(head) + size) + head


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> bytes:
    return _masked(google_crc32c.value(data)).to_bytes(4, "little")


def _encode(field: Field, value: Any) -> bytes:
    if field.kind == "int":
        return varint(value % 2**64)
    return _DOUBLE.pack(value) if field.kind == "float" else value.encode()


def _decode(field: Field, data: memoryview) -> Any:
    if field.kind == "int":
        value = read_varint(data, 0)[0]
        return value - 2**64 if value >= 2**63 else value
    if field.kind == "float":
        return _DOUBLE.unpack(data)[0]
    return str(data, "utf-8") if field.kind == "text" else data


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    refuse_larger(table, _LARGEST, "a tf.train.Example must be under 2 GiB")
    return {}


def footprint(plan: Plan) -> Footprint:
    if gzipped.is_compressed(plan.layout):
        return Footprint([_SHARDS.name(plan.layout, shard) for shard in plan.shards])
    return Footprint([f"{s.name}.{kind}" for s in plan.shards for kind in ("tfrecord", "idx")])


def _features(schema: Schema, block: Block) -> list[Column]:
    columns: list[Column] = []
    for field in schema.fields:
        values = Column.field(block, field, partial(_encode, field))
        if field is schema.label and values.sizes.min() < 0:
            mark = _feature_head(UNLABELLED, _THIRD, 1) + varint(1)
            columns.insert(0, Column.mapped({-1: mark}.get, values.sizes.tolist()))
            labels = [-1 if label is None else label for label in block.values(field)]
            values = Column.mapped(partial(_encode, field), labels)
        name, kind = feature_name(schema, field), _THIRD if field.kind == "int" else _FIRST
        head = partial(_feature_head, name.encode(), kind)
        columns += (Column.mapped(head, values.sizes.tolist()), values)
    return columns


@lru_cache(maxsize=4096)
def _record_head(size: int) -> bytes:
    """All that comes before features of this size."""
    example = _FIRST + varint(size)
    length = (len(example) + size).to_bytes(8, "little")
    return length + masked_crc(length) + example


def _with_crcs(rows: Rows) -> Iterator[tuple[slice, Bytes]]:
    for own, data in rows.filled():
        view, tails = data.data, rows.sizes[own].cumsum() - TAIL
        bounds = zip((tails + TAIL + HEAD - rows.sizes[own]).tolist(), tails.tolist(), strict=True)
        crcs = np.array([google_crc32c.value(view[start:stop]) for start, stop in bounds])
        scatter(data, tails, _masked(crcs).astype("<u4")[:, None].view(np.uint8))
        yield own, data


def write_shard(plan: Plan, shard: Shard) -> Written:
    written = Written(paths=[_SHARDS.name(plan.layout, shard)])
    compressed, index = gzipped.is_compressed(plan.layout), []
    with gzipped.storing_shard(plan.folder, written.paths[0], compressed) as sink:
        for block in blocks(plan.table, shard.start, shard.stop):
            features = _features(plan.table.schema, block)
            heads = Column.mapped(_record_head, total(features).tolist())
            rows = Rows(block, [heads, *features, Column(np.full(len(block), TAIL))])
            starts = sink.write_rows(rows, _with_crcs(rows), written)[:, 0]
            index.append(number_pairs(b"%d %d\n", starts, rows.sizes))
    written.files.append(sink.stored)
    if not compressed:
        written.files.append(store(plan.folder, f"{shard.name}.idx", b"".join(index)))
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    return []  # each shard's index was written with it


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = data[position], position + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position


def _inside(message: memoryview) -> list[memoryview]:
    """The values in a message whose fields are all length-delimited, as an Example's are."""
    values, position = [], 0
    while position < len(message):
        size, position = read_varint(message, position + 1)
        values.append(message[position : position + size])
        position += size
    return values


def read_length(file: Any, path: object) -> int | None:
    """Of the record at the file's position, which then moves to its data. None at the end."""
    if not (head := file.read(HEAD)):
        return None
    length, problem = int.from_bytes(head[:8], "little"), ""
    if len(head) < HEAD:
        problem = "is cut short"
    elif head[8:] != masked_crc(head[:8]):
        problem = "fails its CRC"
    elif length > _LARGEST + 2**20:
        problem = f"states {length:,} bytes, past the limit of 2 GiB for a TFRecord"
    if problem:
        start = file.tell() - len(head)
        raise FeedrateError(f"{quoted(path)}: the record at offset {start} {problem}")
    return length


def read_data(file: Any, path: object, length: int) -> bytes:
    start, data, crc = file.tell() - HEAD, file.read(length), file.read(TAIL)
    if crc != masked_crc(data):
        problem = "fails its CRC" if len(crc) == TAIL else "is cut short"
        raise FeedrateError(f"{quoted(path)}: the record at offset {start} {problem}")
    return data


def _examples(path: Location) -> Iterator[bytes]:
    with gzipped.open_shard(path) as file:
        while (length := read_length(file, path)) is not None:
            yield read_data(file, path, length)


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    fields = {feature_name(manifest.schema, f).encode(): f for f in manifest.schema.fields}
    for example in _examples(shard_path(manifest, shard)):
        record = {}
        entries = map(_inside, _inside(_inside(memoryview(example))[0]))
        features = {bytes(name): feature for name, feature in entries}
        unlabelled = features.pop(UNLABELLED, None) is not None
        for name, feature in features.items():
            record[fields[name].name] = _decode(fields[name], _inside(_inside(feature)[0])[0])
        if unlabelled:
            del record[LABEL]
        yield record
