"""TFRecord shards of `tf.train.Example`, with true checksums and, unless gzipped, DALI indices."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import google_crc32c

from feedrate.durable import Stored, store
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import gzipped
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Plan, Written, refuse_larger
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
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


def _feature_head(name: bytes, kind: bytes, size: int) -> bytes:
    """All of a map entry that comes before its one value, which is `size` bytes long."""
    head = _FIRST + varint(size)  # the list's value
    head = kind + varint(len(head) + size) + head  # the Feature's list
    head = _FIRST + varint(len(name)) + name + _SECOND + varint(len(head) + size) + head
    return _FIRST + varint(len(head) + size) + head


def masked_crc(*pieces: bytes) -> bytes:
    crc = 0
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _encode(field: Field, value: Any) -> bytes:
    if field.kind == "int":
        return varint(value % 2**64)
    if field.kind == "float":
        return _DOUBLE.pack(value)
    return value.encode() if field.kind == "text" else value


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


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written = plan.table.schema, Written(paths=[_SHARDS.name(plan.layout, shard)])
    features = [
        (field, feature_name(schema, field).encode(), _THIRD if field.kind == "int" else _FIRST)
        for field in schema.fields
    ]
    compressed, index = gzipped.is_compressed(plan.layout), []
    with gzipped.storing_shard(plan.folder, written.paths[0], compressed) as sink:
        for _, record in plan.table.records(shard.start, shard.stop):
            pieces: list[bytes] = []
            if schema.label and LABEL not in record:
                record[LABEL] = -1
                pieces.append(_feature_head(UNLABELLED, _THIRD, 1) + varint(1))
            payloads, spans = {}, {}
            for field, name, kind in features:
                if (value := record.get(field.name)) is not None:
                    data = _encode(field, value)
                    pieces += (_feature_head(name, kind, len(data)), data)
                    if field.payload:
                        payloads[len(pieces) - 1] = field.name
            size = sum(map(len, pieces))
            start, example = sink.offset, _FIRST + varint(size)
            length = (len(example) + size).to_bytes(8, "little")
            sink.write(length + masked_crc(length) + example)
            for position, piece in enumerate(pieces):
                if position in payloads:
                    spans[payloads[position]] = sink.write_payload(piece)
                else:
                    sink.write(piece)
            sink.write(masked_crc(example, *pieces))
            index.append(b"%d %d\n" % (start, sink.offset - start))
            written.add(schema.payloads, spans)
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
