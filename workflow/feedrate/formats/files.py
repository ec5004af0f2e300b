"""The baseline: loose files. The source's own where they serve, or else a copy."""

import os
from collections.abc import Iterator
from typing import Any

from feedrate.durable import StoredFile, store, storing
from feedrate.formats import coco_index, side_files
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.side_files import BESIDE
from feedrate.formats.spec import FormatSpec, Receipts, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.records.fields import LABEL, Field, Record, Schema, extension, safe_key, stored_key
from feedrate.records.shards import Shard
from feedrate.records.table import Origin, Row, Split, Table
from feedrate.sequences import in_order
from feedrate.storage import alike, concurrency


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    table = plan.table
    assert table.root is not None
    # On other storage the source would be no baseline for the formats in this one.
    if table.borrowed or not alike(plan.folder, table.root):
        return {}
    rest = [
        field
        for field in table.schema.payloads
        if any(offset is not None for offset in table.column(f"{field.key}.offset"))
    ]
    if not rest:
        return {"source": str(table.root)}
    if side_files.are_annotations(table, rest):
        return {"source": str(table.root), BESIDE: [field.name for field in rest]}
    return {}


def loose_fields(schema: Schema, layout: dict[str, Any]) -> list[Field]:
    """Those with a file for each value."""
    return [field for field in schema.payloads if field.name not in layout.get(BESIDE, ())]


def footprint(plan: WritePlan) -> Footprint:
    schema, splits = plan.table.schema, plan.table.splits
    lists = [coco_index.coco_name(s.name) for s in splits if coco_index.applies(schema)]
    if "source" in plan.layout:
        return Footprint(
            lists + [side_files.side_name(s) for s in plan.shards if BESIDE in plan.layout]
        )
    lists += [f"{safe_key(split.name)}.txt" for split in splits]
    endings = "|".join(_ending(schema, f, media) for f in schema.payloads for media in f.media)
    pattern = r"\d{9,}\.(" + endings.replace(".", r"\.") + ")"
    return Footprint(lists, {shard.name: pattern for shard in plan.shards})


def _ending(schema: Schema, field: Field, media: str) -> str:
    # A bare "txt.gz" could also be the field txt, of the type gz.
    prefix = "" if field is schema.main and "." not in media else f"{field.key}."
    return prefix + ("bin" if field.shape is not None else extension(media))


def _copy_name(schema: Schema, shard: Shard, number: int, field: Field, origin: Origin) -> str:
    return f"{shard.name}/{stored_key(number)}.{_ending(schema, field, origin.media)}"


def _ids(table: Table, shard: Shard) -> list[int]:
    return table.ids(shard.start, shard.stop).tolist()


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    schema, written = plan.table.schema, WrittenShard()
    in_place, loose = "source" in plan.layout, loose_fields(schema, plan.layout)
    rows = plan.table.rows(shard.start, shard.stop)
    pairs = ((row, {}) for row in rows) if in_place else plan.table.records(shard.start, shard.stop)

    def put(item: tuple[int, tuple[Row, Record]]) -> dict[str, StoredFile]:
        (number, (row, record)), found = item, {}
        for field in loose:
            if not (origin := row.values.get(field.name)):
                continue
            if in_place:
                found[field.name] = StoredFile(
                    os.fsdecode(origin.path), origin.size, origin.checksum
                )
            else:
                name = _copy_name(schema, shard, number, field, origin)
                found[field.name] = store(plan.folder, name, record[field.name])
        return found

    threads = 1 if in_place else concurrency(plan.folder)
    for found in in_order(put, zip(_ids(plan.table, shard), pairs, strict=True), threads):
        numbered = enumerate(found.items(), len(written.paths))
        written.add(loose, {name: (n, 0, file.size) for n, (name, file) in numbered})
        written.paths += (file.name for file in found.values())
        written.samples += () if in_place else found.values()
    if BESIDE in plan.layout:
        side_files.write(plan, shard, written)
    return written


def _named(plan: WritePlan, split: Split, field: Field) -> Iterator[tuple[str, Row]]:
    """The records that have the field, each with the path of its file from the root."""
    for shard in plan.shards_in(split):
        rows = plan.table.rows(shard.start, shard.stop)
        for number, row in zip(_ids(plan.table, shard), rows, strict=True):
            if origin := row.values.get(field.name):
                if "source" in plan.layout:
                    yield os.fsdecode(origin.path), row
                else:
                    yield _copy_name(plan.table.schema, shard, number, field, origin), row


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    """For each split: a COCO file where there are boxes, and for a copy a "path label" list."""
    schema, lists = plan.table.schema, []
    image = next((f for f in loose_fields(schema, plan.layout) if f.name == "image"), None)
    for split in plan.table.splits:
        if image and coco_index.applies(schema):
            lists += coco_index.write(plan, split, (name for name, _ in _named(plan, split, image)))
        if "source" not in plan.layout and schema.main:
            with storing(plan.folder, f"{safe_key(split.name)}.txt") as sink:
                for name, row in _named(plan, split, schema.main):
                    label = row.values.get(LABEL, -1) if schema.label else -1
                    sink.write(f"{name} {label}\n".encode())
            lists.append(sink.stored)
    return lists


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    schema, root = info.schema, info.root
    loose = loose_fields(schema, info.layout)

    def read(item: tuple[int, tuple[Row, dict[str, bytes]]]) -> Record:
        number, (row, beside) = item
        record = row.values | beside
        for field in loose:
            if origin := row.values.get(field.name):
                name = os.fsdecode(origin.path)
                if "source" not in info.layout:
                    name = info.place(_copy_name(schema, shard, number, field, origin))
                record[field.name] = (root / name).read_bytes()
        return record

    rows = info.table.rows(shard.start, shard.stop)
    pairs = zip(rows, side_files.read(info, shard), strict=True)
    return in_order(read, zip(_ids(info.table, shard), pairs, strict=True), concurrency(root))


SPEC = FormatSpec(
    name="files",
    display_name="loose files",
    choose_layout=choose_layout,
    footprint=footprint,
    write_shard=write_shard,
    write_index=write_index,
    row_blocks=lambda *_: [],
    read_shard=read_shard,
    fetcher=side_files.SideFileFetcher,
    default=True,
    baseline=True,
    file_per_payload=True,
    direct_reads=False,
    record_overhead=2048,  # the rest of a disk block
)
