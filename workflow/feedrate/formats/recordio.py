"""MXNet RecordIO: an IRHeader before each payload, an index for each shard and one for DALI."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer, Sink, Stored, storing
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Fetch, Plan, Written, refuse_larger
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import LABEL, Field, Record, Schema, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Spans
from feedrate.records.table import Table
from feedrate.storage import Location, reading

MAGIC = 0xCED7230A
FRAME = struct.Struct("<II")  # the magic; then 3 bits of kind and 29 of length
_WHOLE, _OPENING, _MIDDLE, _CLOSING = range(4)
LONGEST = 2**29 - 1
HEADER = struct.Struct("<IfQQ")  # MXNet's IRHeader: flag, label, id, id2
UNLABELLED = 1  # in id2, which MXNet leaves unused: the label of -1 stands for none
_NUMBERS = {"int": struct.Struct("<q"), "float": struct.Struct("<d")}


def is_plain(schema: Schema) -> bool:
    """One payload and a label are stored as MXNet does. Any other record is packed."""
    if schema.main is None or schema.main.optional:
        return False
    return all(field is schema.main or field is schema.label for field in schema.fields)


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    refuse_larger(table, 2**29 - 2**20, "a RecordIO record must be under 512 MiB")
    if is_plain(table.schema) and table.schema.label:
        for number, label in enumerate(table.column(LABEL)):
            if label is not None and abs(label) > 2**24 and int(np.float32(label)) != label:
                raise Unsupported(
                    f"RecordIO stores labels as float32, which cannot hold the label {label} of "
                    f"{quoted(next(table.column('name', number)))}"
                )
    return {"packed": not is_plain(table.schema)}


def combined_index_name(split: str) -> str:
    return f"{safe_key(split)}.idx"


def footprint(plan: Plan) -> Footprint:
    shards = [f"{shard.name}.{kind}" for shard in plan.shards for kind in ("rec", "idx")]
    return Footprint(shards + [combined_index_name(split.name) for split in plan.table.splits])


def _pack(schema: Schema, number: int, record: Record) -> tuple[bytes, dict[str, int]]:
    """Every field's length (-1 if absent), then their bytes; and where each field starts."""
    values = []
    for field in schema.fields:
        value = record.get(field.name)
        if value is not None and not field.payload:
            value = value.encode() if field.kind == "text" else _NUMBERS[field.kind].pack(value)
        values.append(value)
    lengths = struct.pack(f"<{len(values)}q", *(-1 if v is None else len(v) for v in values))
    pieces, places = [HEADER.pack(0, 0, number, 0), lengths], {}
    position = HEADER.size + len(lengths)
    for field, value in zip(schema.fields, values, strict=True):
        if value is not None:
            places[field.name] = position
            pieces.append(value)
            position += len(value)
    return b"".join(pieces), places


def _plain(schema: Schema, number: int, record: Record) -> tuple[bytes, dict[str, int]]:
    assert schema.main is not None
    label = record.get(LABEL) if schema.label else None
    header = HEADER.pack(0, -1 if label is None else label, number, UNLABELLED * (label is None))
    return header + record[schema.main.name], {schema.main.name: HEADER.size}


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
            if field.kind in _NUMBERS:
                record[field.name] = _NUMBERS[field.kind].unpack(value)[0]
            else:
                record[field.name] = str(value, "utf-8") if field.kind == "text" else value
    return record


def _write_record(sink: Sink, data: bytes) -> bool:
    """Readers find records by the magic, so cut it out where it is aligned. True if it was not."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    cuts = [4 * word for word in (words == MAGIC).nonzero()[0].tolist()]
    kinds = [_OPENING, *[_MIDDLE] * (len(cuts) - 1), _CLOSING] if cuts else [_WHOLE]
    start = 0
    for kind, stop in zip(kinds, [*cuts, len(data)], strict=True):
        sink.write(FRAME.pack(MAGIC, kind << 29 | stop - start))
        sink.write(memoryview(data)[start:stop])
        start = stop + 4
    sink.write(bytes(-len(data) % 4))
    return not cuts


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written = plan.table.schema, Written(paths=[f"{shard.name}.rec"])
    encode = _pack if plan.layout["packed"] else _plain
    with (
        storing(plan.folder, f"{shard.name}.idx") as index,
        storing(plan.folder, f"{shard.name}.rec") as sink,
    ):
        records = plan.table.records(shard.start, shard.stop)
        for number, (_, record) in enumerate(records, shard.start):
            data, places = encode(schema, number, record)
            start = sink.offset
            whole = _write_record(sink, data)
            spans = {
                f.name: (0, start + FRAME.size + places[f.name], len(record[f.name]))
                if whole
                else (NO_FILE, start, len(record[f.name]))
                for f in schema.payloads
                if f.name in places
            }
            index.write(b"%d\t%d\n" % (number, start))
            written.starts.append(start)
            written.add(schema.payloads, spans)
    written.files += [sink.stored, index.stored]
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    """DALI takes one index for all .rec files, with offsets as if they were joined in order."""
    indices = []
    for split, shards in groupby(plan.shards, lambda shard: shard.split):
        with storing(plan.folder, combined_index_name(split)) as sink:
            before = 0
            for shard in shards:
                one = written(shard)
                for number, start in enumerate(one.starts, shard.start):
                    sink.write(b"%d\t%d\n" % (number, before + start))
                before += one.files[0].size
        indices.append(sink.stored)
    return indices


def read_record(file: Any) -> bytes:
    """The record at the file's position, joined again if it was cut."""
    pieces: list[bytes] = []
    start, size = file.tell(), 0
    while len(frame := file.read(FRAME.size)) == FRAME.size:
        magic, word = FRAME.unpack(frame)
        kind, length = word >> 29, word & LONGEST
        if magic != MAGIC or kind not in ((_MIDDLE, _CLOSING) if pieces else (_WHOLE, _OPENING)):
            break
        if (size := size + length + 4) > LONGEST + 4:
            raise FeedrateError(
                f"{quoted(file.name)}: the record at offset {start} is past the limit of 512 MiB "
                "for a RecordIO record"
            )
        pieces.append(file.read(length))
        if len(pieces[-1]) != length:
            break
        if kind in (_WHOLE, _CLOSING):
            if len(file.read(-length % 4)) != -length % 4:
                break
            return MAGIC.to_bytes(4, "little").join(pieces)
    raise FeedrateError(
        f"{quoted(file.name)}: the record at offset {start} is damaged or cut short"
    )


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    with reading(manifest.folder / f"{shard.name}.rec") as file:
        while file.peek(1):  # type: ignore[attr-defined,unused-ignore]
            yield unpack(manifest.schema, manifest.layout["packed"], read_record(file))


def fetcher(manifest: Manifest, split: str) -> Fetch:
    """For a record that was cut, the span's offset is where the record starts."""
    firsts = [shard.start for shard in manifest.shards]

    def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> list[Buffer]:
        values = []
        for number, offset in zip(numbers, spans["offset"].tolist(), strict=True):
            shard = manifest.shards[bisect_right(firsts, number) - 1]
            with reading(manifest.folder / f"{shard.name}.rec") as file:
                file.seek(offset)
                data = read_record(file)
            values.append(unpack(manifest.schema, manifest.layout["packed"], data)[field.name])
        return values

    return fetch


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    return [f"{shard.name}.rec" for shard in manifest.shards_of(numbers)]
