"""The baseline: loose files. The source's own where they serve, or else a copy."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from feedrate.durable import Stored, store, storing
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Plan, Written
from feedrate.formats.manifest import TABLE, Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import LABEL, Field, Record, Schema, extension, safe_key, stored_key
from feedrate.records.shards import Shard
from feedrate.records.table import Origin, Table


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Path, options: Options
) -> dict[str, Any]:
    assert table.root is not None
    offsets = (table.column(f"{field.key}.offset") for field in table.schema.payloads)
    loose = all(offset is None for column in offsets for offset in column)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    # On other storage the source would be no baseline for the formats in this one.
    if loose and nearest.stat().st_dev == table.root.stat().st_dev:
        return {"source": str(table.root)}
    return {}


def footprint(plan: Plan) -> Footprint:
    if "source" in plan.layout:
        return Footprint()
    lists = [f"{safe_key(split.name)}.txt" for split in plan.table.splits]
    schema = plan.table.schema
    endings = "|".join(_ending(schema, f, media) for f in schema.payloads for media in f.media)
    pattern = r"\d{9,}\.(" + endings.replace(".", r"\.") + ")"
    return Footprint(lists, {shard.name: pattern for shard in plan.shards})


def _ending(schema: Schema, field: Field, media: str) -> str:
    prefix = "" if field is schema.main else f"{field.key}."
    return prefix + ("bin" if field.shape is not None else extension(media))


def _copy_name(schema: Schema, shard: Shard, number: int, field: Field, origin: Origin) -> str:
    return f"{shard.name}/{stored_key(number)}.{_ending(schema, field, origin.media)}"


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written = plan.table.schema, Written()
    in_place = "source" in plan.layout
    rows = plan.table.rows(shard.start, shard.stop)
    pairs = ((row, {}) for row in rows) if in_place else plan.table.records(shard.start, shard.stop)
    for number, (row, record) in enumerate(pairs, shard.start):
        spans = {}
        for field in schema.payloads:
            if origin := row.values.get(field.name):
                if in_place:
                    name = os.fsdecode(origin.path)
                else:
                    name = _copy_name(schema, shard, number, field, origin)
                    written.samples.append(store(plan.folder, name, record[field.name]))
                spans[field.name] = (len(written.paths), 0, origin.size)
                written.paths.append(name)
        written.add(schema.payloads, spans)
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    """For a copy, a "path label" list of each split."""
    schema, lists = plan.table.schema, []
    if "source" in plan.layout or schema.main is None:
        return []
    for split in plan.table.splits:
        with storing(plan.folder, f"{safe_key(split.name)}.txt") as sink:
            for shard in (shard for shard in plan.shards if shard.split == split.name):
                for number, row in enumerate(plan.table.rows(shard.start, shard.stop), shard.start):
                    if origin := row.values.get(schema.main.name):
                        name = _copy_name(schema, shard, number, schema.main, origin)
                        label = row.values.get(LABEL, -1) if schema.label else -1
                        sink.write(f"{name} {label}\n".encode())
        lists.append(sink.stored)
    return lists


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    schema, rows = manifest.schema, Table(manifest.folder / TABLE).rows(shard.start, shard.stop)
    for number, row in enumerate(rows, shard.start):
        record = dict(row.values)
        for field in schema.payloads:
            if origin := row.values.get(field.name):
                name = os.fsdecode(origin.path)
                if "source" not in manifest.layout:
                    name = _copy_name(schema, shard, number, field, origin)
                record[field.name] = (manifest.root / name).read_bytes()
        yield record
