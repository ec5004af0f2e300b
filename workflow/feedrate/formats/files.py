"""The baseline: loose files. The source's own where they serve, or else a copy."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from feedrate.durable import Stored, store, storing
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Plan, Written
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import LABEL, Field, Record, Schema, extension, safe_key, stored_key
from feedrate.records.shards import Shard
from feedrate.records.table import Origin, Row, Table
from feedrate.sequences import in_order
from feedrate.storage import Location, alike, concurrency


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    assert table.root is not None
    offsets = (table.column(f"{field.key}.offset") for field in table.schema.payloads)
    loose = all(offset is None for column in offsets for offset in column)
    # On other storage the source would be no baseline for the formats in this one.
    if loose and alike(folder, table.root):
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

    def put(item: tuple[int, tuple[Row, Record]]) -> dict[str, Stored]:
        (number, (row, record)), found = item, {}
        for field in schema.payloads:
            if not (origin := row.values.get(field.name)):
                continue
            if in_place:
                found[field.name] = Stored(os.fsdecode(origin.path), origin.size, origin.checksum)
            else:
                name = _copy_name(schema, shard, number, field, origin)
                found[field.name] = store(plan.folder, name, record[field.name])
        return found

    threads = 1 if in_place else concurrency(plan.folder)
    for found in in_order(put, enumerate(pairs, shard.start), threads):
        numbered = enumerate(found.items(), len(written.paths))
        written.add(schema.payloads, {name: (n, 0, file.size) for n, (name, file) in numbered})
        written.paths += (file.name for file in found.values())
        written.samples += () if in_place else found.values()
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
    schema, root = manifest.schema, manifest.root

    def read(item: tuple[int, Row]) -> Record:
        number, row = item
        record = dict(row.values)
        for field in schema.payloads:
            if origin := row.values.get(field.name):
                name = os.fsdecode(origin.path)
                if "source" not in manifest.layout:
                    name = _copy_name(schema, shard, number, field, origin)
                record[field.name] = (root / name).read_bytes()
        return record

    rows = enumerate(manifest.table.rows(shard.start, shard.stop), shard.start)
    return in_order(read, rows, concurrency(root))
