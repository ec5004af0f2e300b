"""MXNet RecordIO: an IRHeader before each payload, an index for each shard and one for DALI."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer, Sink, Stored, store, storing
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Fetch, Plan, Written, refuse_larger
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.formats.rows import Column, Rows, number_pairs, total
from feedrate.records.blocks import Block, Integers, blocks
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
        first = 0
        for labels in table.integers(LABEL):
            for row in np.flatnonzero((labels > 2**24) | (labels < -(2**24))).tolist():
                if int(np.float32(label := int(labels[row]))) != label:
                    raise Unsupported(
                        f"RecordIO stores labels as float32, which cannot hold the label {label} "
                        f"of {quoted(next(table.column('name', first + row)))}"
                    )
            first += len(labels)
    return {"packed": not is_plain(table.schema)}


def combined_index_name(split: str) -> str:
    return f"{safe_key(split)}.idx"


def footprint(plan: Plan) -> Footprint:
    shards = [f"{shard.name}.{kind}" for shard in plan.shards for kind in ("rec", "idx")]
    return Footprint(shards + [combined_index_name(split.name) for split in plan.table.splits])


def _encode(field: Field, value: Any) -> bytes:
    return value.encode() if field.kind == "text" else _NUMBERS[field.kind].pack(value)


def _headers(block: Block, labels: ArrayLike, marks: ArrayLike) -> Column:
    headers = np.zeros(len(block), "<u4,<f4,<u8,<u8")  # as HEADER
    numbers = np.arange(block.numbers.start, block.numbers.stop)
    headers["f1"], headers["f2"], headers["f3"] = labels, numbers, marks
    return Column.alike(headers)


def _pack(schema: Schema, block: Block) -> list[Column]:
    """Every field's length (-1 if absent), then their bytes."""
    columns = [Column.field(block, field, partial(_encode, field)) for field in schema.fields]
    lengths = np.stack([column.sizes for column in columns], axis=1, dtype="<i8")
    return [_headers(block, 0, 0), Column.alike(lengths), *columns]


def _plain(schema: Schema, block: Block) -> list[Column]:
    assert schema.main is not None
    labels = np.array(block.values(schema.label) if schema.label else None, np.float64)
    absent = np.isnan(labels)
    headers = _headers(block, np.where(absent, -1, labels), UNLABELLED * absent)
    return [headers, Column(block.sizes[schema.main.name], schema.main)]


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


def _write_record(sink: Sink, data: memoryview) -> bool:
    """Readers find records by the magic, so cut it out where it is aligned. True if it was not."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    cuts = [4 * word for word in (words == MAGIC).nonzero()[0].tolist()]
    kinds = [_OPENING, *[_MIDDLE] * (len(cuts) - 1), _CLOSING] if cuts else [_WHOLE]
    start = 0
    for kind, stop in zip(kinds, [*cuts, len(data)], strict=True):
        sink.write(FRAME.pack(MAGIC, kind << 29 | stop - start))
        sink.write(data[start:stop])
        start = stop + 4
    sink.write(bytes(-len(data) % 4))
    return not cuts


def _write_block(sink: Sink, block: Block, columns: list[Column], written: Written) -> Integers:
    """Gives where the records start."""
    sizes = total(columns)
    frames = Column.alike(np.stack([np.full(len(sizes), MAGIC), sizes], axis=1).astype("<u4"))
    rows = Rows(block, [frames, *columns, Column(-sizes % 4)])
    starts, whole = np.empty(len(block), np.int64), np.ones(len(block), bool)
    for own, data in rows.filled():
        inside = rows.starts[own, 0] - rows.starts[own.start, 0]
        if np.count_nonzero(data.view("<u4") == MAGIC) == len(inside):  # only in the frames
            starts[own] = sink.offset + inside
            sink.write(data.data)
            continue
        for row, start in enumerate((inside + FRAME.size).tolist(), own.start):
            starts[row] = sink.offset
            whole[row] = _write_record(sink, data.data[start : start + sizes[row]])
    offsets = starts[:, None] + (rows.starts - rows.starts[:, :1]) * whole[:, None]
    rows.note(written, np.where(whole, 0, NO_FILE), offsets)
    return starts


def _index(shard: Shard, starts: ArrayLike) -> bytes:
    return number_pairs(b"%d\t%d\n", np.arange(shard.start, shard.stop), starts)


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written = plan.table.schema, Written(paths=[f"{shard.name}.rec"])
    encode = _pack if plan.layout["packed"] else _plain
    with storing(plan.folder, f"{shard.name}.rec") as sink:
        for block in blocks(plan.table, shard.start, shard.stop):
            written.starts += _write_block(sink, block, encode(schema, block), written).tolist()
    written.files += [
        sink.stored,
        store(plan.folder, f"{shard.name}.idx", _index(shard, written.starts)),
    ]
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    """DALI takes one index for all .rec files, with offsets as if they were joined in order."""
    indices = []
    for split, shards in groupby(plan.shards, lambda shard: shard.split):
        with storing(plan.folder, combined_index_name(split)) as sink:
            before = 0
            for shard in shards:
                one = written(shard)
                sink.write(_index(shard, np.add(one.starts, before)))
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
