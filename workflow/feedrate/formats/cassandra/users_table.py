"""The user's table as it stands, for the format `existing`. It is only read."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import UUID

from feedrate.durable import StoredFile, read_json
from feedrate.errors import Unsupported
from feedrate.formats.cassandra import rows
from feedrate.formats.spec import FormatSpec, Receipts, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.records.filenames import TABLE_LAYOUT
from feedrate.records.shards import Shard
from feedrate.records.table import Split


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    assert isinstance(plan.table.root, Path)
    if (layout := read_json(plan.table.root / TABLE_LAYOUT)) is None:
        raise Unsupported("your table does not hold what transforms make of it")
    fields = {field.name for field in plan.table.schema.fields}
    return layout | {"columns": {n: own for n, own in layout["columns"].items() if n in fields}}


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    written = WrittenShard()
    for row in plan.table.rows(shard.start, shard.stop):
        rows.note_spans(written, plan.table.schema.payloads, row)
    return written


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    def keys(split: Split) -> Iterator[bytes]:
        return (UUID(name).bytes for name in plan.table.column("name", split.start, split.stop))

    return [rows.store_keys(plan, split, keys(split)) for split in plan.table.splits]


def for_database(spec: FormatSpec) -> FormatSpec:
    return replace(
        spec,
        library="acsylla",
        choose_layout=choose_layout,
        footprint=rows.footprint,
        write_shard=write_shard,
        write_index=write_index,
        read_shard=rows.read_shard,
        fetcher=rows.RowFetcher,
        shard_path=None,
    )
