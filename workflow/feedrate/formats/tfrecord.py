"""TFRecord shards of `tf.train.Example`, with true checksums and, unless gzipped, DALI indices."""

import struct
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import google_crc32c
import numpy as np

from feedrate.containers.example import read_varint, varint
from feedrate.containers.indices import number_pairs
from feedrate.containers.tfrecord import (
    HEAD,
    LABEL_ABSENT,
    LARGEST_RECORD,
    TAIL,
    mask_crc,
    masked_crc,
    read_data,
    read_length,
)
from feedrate.formats import shard_files
from feedrate.formats.info import DatasetInfo
from feedrate.formats.rows import Column, Rows, scatter, total
from feedrate.formats.spec import FormatSpec, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.records.blocks import RecordBlock, blocks
from feedrate.records.fields import LABEL, Field, Record, Schema
from feedrate.records.shards import Shard
from feedrate.records.spans import Bytes
from feedrate.storage import Location

# Protobuf tags of length-delimited fields 1, 2 and 3.
_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"
_DOUBLE = struct.Struct("<d")  # a FloatList has only 32 bits, so floats are stored as bytes


def feature_name(schema: Schema, field: Field) -> str:
    images = schema.main is not None and schema.main.name == "image"
    if field is schema.main:
        return f"{field.key}/encoded"
    return "image/class/label" if images and field is schema.label else field.key


@lru_cache(maxsize=4096)
def _feature_head(name: bytes, kind: bytes, size: int) -> bytes:
    """All of a map entry that comes before its one value, which is `size` bytes long."""
    if size < 0:
        return b""
    head = _FIRST + varint(size)  # the list's value
    head = kind + varint(len(head) + size) + head  # the Feature's list
    head = _FIRST + varint(len(name)) + name + _SECOND + varint(len(head) + size) + head
    return _FIRST + varint(len(head) + size) + head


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


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    limit = LARGEST_RECORD - 2**20
    shard_files.refuse_larger(plan.table, limit, "a tf.train.Example must be under 2 GiB")
    return {}


def _features(schema: Schema, block: RecordBlock) -> list[Column]:
    columns: list[Column] = []
    for field in schema.fields:
        values = Column.field(block, field, partial(_encode, field))
        if field is schema.label and values.sizes.min() < 0:
            mark = _feature_head(LABEL_ABSENT, _THIRD, 1) + varint(1)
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
    for part, data in rows.filled():
        view, tails = data.data, rows.sizes[part].cumsum() - TAIL
        bounds = zip((tails + TAIL + HEAD - rows.sizes[part]).tolist(), tails.tolist(), strict=True)
        crcs = np.array([google_crc32c.value(view[start:stop]) for start, stop in bounds])
        scatter(data, tails, mask_crc(crcs).astype("<u4")[:, None].view(np.uint8))
        yield part, data


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    with shard_files.writing(plan, shard, "tfrecord") as sink:
        for block in blocks(plan.table, shard.start, shard.stop):
            features = _features(plan.table.schema, block)
            heads = Column.mapped(_record_head, total(features).tolist())
            rows = Rows(block, [heads, *features, Column(np.full(len(block), TAIL))])
            starts = sink.write_rows(rows, _with_crcs(rows))[:, 0]
            sink.index.append(number_pairs(b"%d %d\n", starts, rows.sizes))
    return sink.written


def _inside(message: memoryview) -> list[memoryview]:
    """The values in a message whose fields are all length-delimited, as an Example's are."""
    values, position = [], 0
    while position < len(message):
        size, position = read_varint(message, position + 1)
        values.append(message[position : position + size])
        position += size
    return values


def shard_path(info: DatasetInfo, shard: Shard) -> Location:
    return info.path(shard_files.file_name(info.layout, shard, "tfrecord"))


def _examples(path: Location) -> Iterator[bytes]:
    with shard_files.open_shard(path) as file:
        while (length := read_length(file, path)) is not None:
            yield read_data(file, path, length)


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    fields = {feature_name(info.schema, f).encode(): f for f in info.schema.fields}
    for example in _examples(shard_path(info, shard)):
        record = {}
        entries = map(_inside, _inside(_inside(memoryview(example))[0]))
        features = {bytes(name): feature for name, feature in entries}
        unlabelled = features.pop(LABEL_ABSENT, None) is not None
        for name, feature in features.items():
            record[fields[name].name] = _decode(fields[name], _inside(_inside(feature)[0])[0])
        if unlabelled:
            del record[LABEL]
        yield record


SPEC = FormatSpec(
    name="tfrecord",
    display_name="TFRecord",
    choose_layout=choose_layout,
    footprint=partial(shard_files.footprint, extension="tfrecord"),
    write_shard=write_shard,
    row_blocks=lambda *_: [],
    read_shard=read_shard,
    fetcher=partial(shard_files.GzipFetcher, extension="tfrecord"),
    default=True,
    compressions=("gzip",),
    shard_extension="tfrecord",
)
