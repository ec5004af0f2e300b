"""MXNet RecordIO: an IRHeader before each payload, an index for each shard and one for DALI."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.containers import recordio
from feedrate.containers.indices import number_pairs
from feedrate.containers.recordio import FRAME, MAGIC, is_plain, read_record, unpack
from feedrate.durable import Buffer, StoredFile, storing
from feedrate.errors import Unsupported, quoted
from feedrate.formats import shard_files
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.rows import Column, Rows, total
from feedrate.formats.shard_files import ShardSink
from feedrate.formats.spec import (
    Fetcher,
    FormatSpec,
    Receipts,
    WritePlan,
    WrittenShard,
)
from feedrate.formats.variants import Options
from feedrate.records.blocks import RecordBlock, blocks
from feedrate.records.fields import LABEL, Field, Record, Schema, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Integers, Spans
from feedrate.storage import Location, reading


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    table = plan.table
    shard_files.refuse_larger(table, 2**29 - 2**20, "a RecordIO record must be under 512 MiB")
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


def footprint(plan: WritePlan) -> Footprint:
    indices = (combined_index_name(split.name) for split in plan.table.splits)
    return shard_files.footprint(plan, "rec", indices)


def _encode(field: Field, value: Any) -> bytes:
    return value.encode() if field.kind == "text" else recordio.NUMBERS[field.kind].pack(value)


def _headers(block: RecordBlock, labels: ArrayLike, marks: ArrayLike) -> Column:
    headers = np.zeros(len(block), "<u4,<f4,<u8,<u8")  # as HEADER
    headers["f1"], headers["f2"], headers["f3"] = labels, block.ids, marks
    return Column.from_array(headers)


def _pack(schema: Schema, block: RecordBlock) -> list[Column]:
    """Every field's length (-1 if absent), then their bytes."""
    columns = [Column.field(block, field, partial(_encode, field)) for field in schema.fields]
    lengths = np.stack([column.sizes for column in columns], axis=1, dtype="<i8")
    return [_headers(block, 0, 0), Column.from_array(lengths), *columns]


def _plain(schema: Schema, block: RecordBlock) -> list[Column]:
    assert schema.main is not None
    labels = np.array(block.values(schema.label) if schema.label else None, np.float64)
    absent = np.isnan(labels)
    headers = _headers(block, np.where(absent, -1, labels), recordio.UNLABELLED * absent)
    return [headers, Column(block.sizes[schema.main.name], schema.main)]


def _write_record(sink: ShardSink, data: memoryview) -> bool:
    """Readers find records by the magic, so cut it out where it is aligned. True if it was not."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    cuts = [4 * word for word in (words == MAGIC).nonzero()[0].tolist()]
    middles = [recordio.MIDDLE] * (len(cuts) - 1)
    kinds = [recordio.OPENING, *middles, recordio.CLOSING] if cuts else [recordio.WHOLE]
    start = 0
    for kind, stop in zip(kinds, [*cuts, len(data)], strict=True):
        sink.write(FRAME.pack(MAGIC, kind << 29 | stop - start))
        sink.write(data[start:stop])
        start = stop + 4
    sink.write(bytes(-len(data) % 4))
    return not cuts


def _write_block(sink: ShardSink, block: RecordBlock, columns: list[Column]) -> Integers:
    """Gives where the records start."""
    sizes = total(columns)
    frames = Column.from_array(np.stack([np.full(len(sizes), MAGIC), sizes], axis=1).astype("<u4"))
    rows = Rows(block, [frames, *columns, Column(-sizes % 4)])
    starts, whole = np.empty(len(block), np.int64), np.ones(len(block), bool)
    for part, data in rows.filled():
        inside = rows.starts[part, 0] - rows.starts[part.start, 0]
        if np.count_nonzero(data.view("<u4") == MAGIC) == len(inside):  # only in the frames
            starts[part] = sink.offset + inside
            sink.write(data.data)
            continue
        for row, start in enumerate((inside + FRAME.size).tolist(), part.start):
            starts[row] = sink.offset
            whole[row] = _write_record(sink, data.data[start : start + sizes[row]])
    offsets = starts[:, None] + (rows.starts - rows.starts[:, :1]) * whole[:, None]
    rows.add_spans(sink.written, np.where(whole, 0, NO_FILE), offsets)
    return starts


def _index(plan: WritePlan, shard: Shard, starts: ArrayLike) -> bytes:
    return number_pairs(b"%d\t%d\n", plan.table.ids(shard.start, shard.stop), starts)


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    encode = _pack if plan.layout["packed"] else _plain
    with shard_files.writing(plan, shard, "rec") as sink:
        for block in blocks(plan.table, shard.start, shard.stop):
            starts = _write_block(sink, block, encode(plan.table.schema, block))
            sink.written.starts += starts.tolist()
        sink.index.append(_index(plan, shard, sink.written.starts))
    return sink.written


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    """DALI takes one index for all .rec files, with offsets as if they were joined in order."""
    indices = []
    for split, shards in groupby(plan.shards, lambda shard: shard.split):
        with storing(plan.folder, combined_index_name(split)) as sink:
            before = 0
            for shard in shards:
                one = written(shard)
                sink.write(_index(plan, shard, np.add(one.starts, before)))
                before += one.files[0].size
        indices.append(sink.stored)
    return indices


def shard_path(info: DatasetInfo, shard: Shard) -> Location:
    return info.path(f"{shard.name}.rec")


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    with reading(shard_path(info, shard)) as file:
        while file.peek(1):  # type: ignore[attr-defined,unused-ignore]
            yield unpack(info.schema, info.layout["packed"], read_record(file))


class _CutRecordFetcher(Fetcher):
    """For a record that was cut, the span's offset is where the record starts."""

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        return [f"{shard.name}.rec" for shard in self.info.shards_of(numbers)]

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> list[Buffer]:
        info, values = self.info, []
        shards = info.shard_numbers(numbers).tolist()
        for shard, offset in zip(shards, spans["offset"].tolist(), strict=True):
            with reading(shard_path(info, info.shards[shard])) as file:
                file.seek(offset)
                data = read_record(file)
            values.append(unpack(info.schema, info.layout["packed"], data)[field.name])
        return values


SPEC = FormatSpec(
    name="recordio",
    display_name="RecordIO",
    choose_layout=choose_layout,
    footprint=footprint,
    write_shard=write_shard,
    write_index=write_index,
    row_blocks=lambda *_: [],
    read_shard=read_shard,
    fetcher=_CutRecordFetcher,
    default=True,
    shard_extension="rec",
)
