"""RecordIO files: their framing, and the records of a user's own."""

import dataclasses
import struct
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedrate.containers.records import ByteRange, Container, Ignored, ShardRecord
from feedrate.containers.stream import Stream
from feedrate.durable import Buffer
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import LABEL, Record, Schema

MAGIC = 0xCED7230A
FRAME = struct.Struct("<II")  # the magic; then 3 bits of kind and 29 of length
WHOLE, OPENING, MIDDLE, CLOSING = range(4)
LONGEST = 2**29 - 1
HEADER = struct.Struct("<IfQQ")  # MXNet's IRHeader: flag, label, id, id2
UNLABELLED = 1  # in id2, which MXNet leaves unused: the label of -1 stands for none
NUMBERS = {"int": struct.Struct("<q"), "float": struct.Struct("<d")}

INTEGER, NUMBER, VECTOR = "integer", "number", "vector"
LABELS = "labels"
_PEEK_BYTES = 64


@dataclasses.dataclass(frozen=True)
class Rules:
    payload: str  # its field
    label: str = ""  # INTEGER, NUMBER or VECTOR
    raw: list[str] = dataclasses.field(default_factory=list)  # files whose records have no IRHeader
    tables: bool = False  # among pictures, a record of labels alone is a table of contents
    packed: dict[str, Any] | None = None  # the schema, of records that we packed

    @cached_property
    def schema(self) -> Schema | None:
        return Schema.from_json(self.packed) if self.packed else None


class Header(NamedTuple):
    size: int  # with the labels that follow it
    labels: bytes  # float32; none for a record that we wrote without a label
    id: int
    id2: int


class RecordHead(NamedTuple):
    start: int
    size: int  # once its pieces are joined
    first: int  # the size of its first piece
    head: bytes  # its header, its labels and the start of its payload


def is_start(head: bytes) -> bool:
    return head[:4] == MAGIC.to_bytes(4, "little")


def read_record(file: Any) -> bytes:
    """The record at the file's position, joined again if it was cut."""
    pieces: list[bytes] = []
    start, size = file.tell(), 0
    while len(frame := file.read(FRAME.size)) == FRAME.size:
        magic, word = FRAME.unpack(frame)
        kind, length = word >> 29, word & LONGEST
        if magic != MAGIC or kind not in ((MIDDLE, CLOSING) if pieces else (WHOLE, OPENING)):
            break
        if (size := size + length + 4) > LONGEST + 4:
            raise FeedrateError(
                f"{quoted(file.name)}: the record at offset {start} is past the limit of 512 MiB "
                "for a RecordIO record"
            )
        pieces.append(file.read(length))
        if len(pieces[-1]) != length:
            break
        if kind in (WHOLE, CLOSING):
            if len(file.read(-length % 4)) != -length % 4:
                break
            return MAGIC.to_bytes(4, "little").join(pieces)
    raise FeedrateError(
        f"{quoted(file.name)}: the record at offset {start} is damaged or cut short"
    )


def is_plain(schema: Schema) -> bool:
    """One payload and a label are stored as MXNet does. Any other record is packed."""
    if schema.main is None or schema.main.optional:
        return False
    return all(field is schema.main or field is schema.label for field in schema.fields)


def unpack(schema: Schema, packed: bool, data: Buffer) -> Record:
    _, label, _, mark = HEADER.unpack_from(data)
    body = memoryview(data)[HEADER.size :]
    if not packed:
        assert schema.main is not None
        return {schema.main.name: body} | ({} if mark == UNLABELLED else {LABEL: int(label)})
    record: Record = {}
    position = 8 * len(schema.fields)
    lengths = struct.unpack_from(f"<{len(schema.fields)}q", body)
    for field, length in zip(schema.fields, lengths, strict=True):
        if length >= 0:
            value, position = body[position : position + length], position + length
            if field.kind in NUMBERS:
                record[field.name] = NUMBERS[field.kind].unpack(value)[0]
            else:
                record[field.name] = str(value, "utf-8") if field.kind == "text" else value
    return record


def header_of(data: bytes) -> Header | None:
    if len(data) < HEADER.size:
        return None
    count, label, number, mark = HEADER.unpack_from(data)
    if (size := HEADER.size + 4 * count) > len(data):
        return None
    if (count, label, mark) == (0, -1, UNLABELLED):
        return Header(size, b"", number, 0)
    return Header(size, data[HEADER.size : size] if count else data[4:8], number, mark)


def record_heads(stream: Stream) -> Iterator[RecordHead]:
    start = 0
    while data := stream.at(start, FRAME.size + HEADER.size + _PEEK_BYTES):
        word, head = int.from_bytes(data[4:8], "little"), data[FRAME.size :]
        end, count = start + FRAME.size + word + -word % 4, int.from_bytes(head[:4], "little")
        in_one_piece = is_start(data) and word <= LONGEST
        if in_one_piece and not stream.compression and end <= stream.stored_size:
            if 1 < count <= word // 4:
                head = stream.at(start + FRAME.size, HEADER.size + 4 * count + _PEEK_BYTES)
            yield RecordHead(start, word, word, head[:word])
        else:
            stream.seek(start)
            whole, end = read_record(stream), stream.tell()
            yield RecordHead(start, len(whole), word & LONGEST, whole)
        start = end


def dali_misreads(record: RecordHead) -> str:
    if record.first < HEADER.size or not header_of(record.head):
        return f"the record at offset {record.start} does not start with a whole IRHeader"
    return ""


def is_table(record: RecordHead, header: Header) -> bool:
    """InsightFace keeps the range of each person's pictures in such records."""
    return HEADER.size < header.size == record.size


def records(stream: Stream, rules: Rules) -> Iterator[ShardRecord | Ignored]:
    for number, record in enumerate(record_heads(stream)):
        name, header = f"#{number}", None if stream.name in rules.raw else header_of(record.head)
        if header and (header.id, header.id2) != (number, 0):
            name += f" id={header.id}" + (f" id2={header.id2}" if header.id2 else "")
        if header and rules.tables and is_table(record, header):
            yield Ignored(name, "a record of labels, with no image")
        else:
            yield ShardRecord(name, record.start, partial(_in_place, stream, rules, record))


def _in_place(stream: Stream, rules: Rules, record: RecordHead) -> dict[str, Any]:
    if record.first < record.size or rules.schema:
        return values_at(stream, rules, record.start)
    values = _values(stream, rules, record.start, record.head)
    before = len(record.head) - len(values[rules.payload])
    place = (record.start + FRAME.size + before, record.size - before)
    return values | {rules.payload: ByteRange(*place, partial(stream.exactly, *place))}


def values_at(stream: Stream, rules: Rules, start: int) -> dict[str, Any]:
    stream.seek(start)
    return _values(stream, rules, start, read_record(stream))


def _values(stream: Stream, rules: Rules, start: int, data: bytes) -> dict[str, Any]:
    try:
        return {rules.payload: data} if stream.name in rules.raw else values_in(rules, data)
    except (ValueError, OverflowError, EOFError, struct.error):
        raise stream.error(f"the record at offset {start} is damaged") from None


def values_in(rules: Rules, data: bytes) -> dict[str, Any]:
    if rules.schema:
        values = unpack(rules.schema, True, data)
        payloads = (f for f in rules.schema.payloads if f.name in values)
        return values | {f.name: f.from_bytes(values[f.name]) for f in payloads}
    if not (header := header_of(data)):
        raise ValueError
    values = {rules.payload: data[header.size :]}
    if header.labels and rules.label == VECTOR:
        values[LABELS] = np.frombuffer(header.labels, "<f4")
    elif header.labels:
        (label,) = struct.unpack("<f", header.labels)
        values[LABEL] = int(label) if rules.label == INTEGER else label
    return values


CONTAINER = Container("RecordIO", Rules, is_start, records, values_at)
