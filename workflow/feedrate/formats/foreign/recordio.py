"""The records of a user's RecordIO file."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedrate.formats.foreign.found import Found, Parse, Piece, Unread, stored
from feedrate.formats.foreign.stream import Stream
from feedrate.formats.recordio import FRAME, HEADER, LONGEST, MAGIC, UNLABELLED, read_record, unpack
from feedrate.records.fields import LABEL, Field, Schema

INTEGER, NUMBER, VECTOR = "integer", "number", "vector"
LABELS = "labels"
_GLANCE = 64


@dataclass(frozen=True)
class Rules:
    payload: str  # its field
    label: str = ""  # INTEGER, NUMBER or VECTOR
    raw: list[str] = field(default_factory=list)  # files whose records have no IRHeader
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


class Glimpse(NamedTuple):
    start: int
    size: int  # once its pieces are joined
    first: int  # the size of its first piece
    head: bytes  # its header, its labels and the start of its payload


def is_start(head: bytes) -> bool:
    return head[:4] == MAGIC.to_bytes(4, "little")


def header_of(data: bytes) -> Header | None:
    if len(data) < HEADER.size:
        return None
    count, label, number, mark = HEADER.unpack_from(data)
    if (size := HEADER.size + 4 * count) > len(data):
        return None
    if (count, label, mark) == (0, -1, UNLABELLED):
        return Header(size, b"", number, 0)
    return Header(size, data[HEADER.size : size] if count else data[4:8], number, mark)


def glimpses(stream: Stream) -> Iterator[Glimpse]:
    start = 0
    while data := stream.at(start, FRAME.size + HEADER.size + _GLANCE):
        word, head = int.from_bytes(data[4:8], "little"), data[FRAME.size :]
        end, count = start + FRAME.size + word + -word % 4, int.from_bytes(head[:4], "little")
        if (
            is_start(data)
            and word <= LONGEST
            and not stream.compression
            and end <= stream.stored_size
        ):
            if 1 < count <= word // 4:
                head = stream.at(start + FRAME.size, HEADER.size + 4 * count + _GLANCE)
            yield Glimpse(start, word, word, head[:word])
        else:
            stream.seek(start)
            whole, end = read_record(stream), stream.tell()
            yield Glimpse(start, len(whole), word & LONGEST, whole)
        start = end


def is_table(glimpse: Glimpse, header: Header) -> bool:
    """InsightFace keeps the range of each person's pictures in such records."""
    return HEADER.size < header.size == glimpse.size


def records(stream: Stream, rules: Rules) -> Iterator[Found | Unread]:
    for number, glimpse in enumerate(glimpses(stream)):
        name, header = f"#{number}", None if stream.name in rules.raw else header_of(glimpse.head)
        if header and (header.id, header.id2) != (number, 0):
            name += f" id={header.id}" + f" id2={header.id2}" * bool(header.id2)
        if header and rules.tables and is_table(glimpse, header):
            yield Unread(name, "a record of labels, with no image")
        else:
            yield Found(name, glimpse.start, partial(_in_place, stream, rules, glimpse))


def _in_place(stream: Stream, rules: Rules, glimpse: Glimpse) -> dict[str, Any]:
    if glimpse.first < glimpse.size or rules.schema:
        return values_at(stream, rules, glimpse.start)
    values = _values(stream, rules, glimpse.start, glimpse.head)
    before = len(glimpse.head) - len(values[rules.payload])
    place = (glimpse.start + FRAME.size + before, glimpse.size - before)
    return values | {rules.payload: Piece(*place, partial(stream.exactly, *place))}


def values_at(stream: Stream, rules: Rules, start: int) -> dict[str, Any]:
    stream.seek(start)
    return _values(stream, rules, start, read_record(stream))


def _values(stream: Stream, rules: Rules, start: int, data: bytes) -> dict[str, Any]:
    try:
        return {rules.payload: data} if stream.name in rules.raw else _unpacked(rules, data)
    except (ValueError, OverflowError, EOFError, struct.error):
        raise stream.error(f"the record at offset {start} is damaged") from None


def _unpacked(rules: Rules, data: bytes) -> dict[str, Any]:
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


def parser(rules: Rules, fields: Sequence[Field], path: str) -> Parse:
    if path in rules.raw:
        return lambda data: ([data for _ in fields], -1)
    labelled = bool(rules.schema.label) if rules.schema else rules.label == INTEGER

    def parse(data: bytes) -> tuple[list[bytes | None], int]:
        values = _unpacked(rules, data)
        payloads = [stored(f, values[f.name]) if f.name in values else None for f in fields]
        return payloads, values.get(LABEL, -1) if labelled else -1

    return parse
