"""WebDataset: USTAR shards. Unless gzipped, each has a DALI index, and each split a wids index."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from feedrate.containers.indices import wids_index
from feedrate.containers.tar_headers import BLOCK
from feedrate.durable import StoredFile, store
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import shard_files
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.rows import Column, Rows
from feedrate.formats.spec import (
    FormatSpec,
    Receipts,
    WritePlan,
    WrittenShard,
)
from feedrate.formats.ustar import Members, header, index_lines, keys_of
from feedrate.formats.variants import Options
from feedrate.records.blocks import RecordBlock, blocks
from feedrate.records.fields import Field, Record, Schema, extension, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import npy_header
from feedrate.records.table import Table
from feedrate.storage import Location

_ZEROS = bytes(10240)  # tar files end with two empty blocks, padded to a multiple of this
_NO_FIELDS = "empty"  # without a member, a record whose fields are all absent would vanish


def _preferred_ending(schema: Schema, field: Field, media: str) -> str:
    kind = {"int": "cls", "float": "txt", "text": "txt"}.get(field.kind) or extension(media)
    if field.kind == "bytes":  # a member of another tar file gets its own ending again
        if field.name.rstrip("_") == media:
            return media
        if field.name.endswith(f".{kind}") and re.fullmatch(
            r"[a-z0-9][a-z0-9_.-]{,63}", field.name
        ):
            return field.name
    return kind if field is schema.main or field is schema.label else f"{field.key}.{kind}"


@lru_cache(maxsize=8)
def _endings(schema: Schema) -> dict[tuple[str, str], str]:
    """By field name and media type. The first field to want an ending has it alone."""
    owners: dict[str, str | None] = {_NO_FIELDS: None}
    endings = {}
    for field in sorted(schema.fields, key=lambda field: field is not schema.label):
        for media in field.media if field.payload else [""]:
            ending, count = _preferred_ending(schema, field, media), 1
            while owners.setdefault(ending, field.name) != field.name:
                count += 1
                ending = f"{field.key}-{count}.{ending.rpartition('.')[2]}"
            endings[field.name, media] = ending
    return endings


def suffix(schema: Schema, field: Field, media: str = "") -> str:
    """What follows the key in a member's name. It tells `webdataset` how to decode the member."""
    return _endings(schema).get((field.name, media)) or _preferred_ending(schema, field, media)


def suffixes(schema: Schema, field: Field) -> list[str]:
    return [*dict.fromkeys(suffix(schema, field, media) for media in field.media or [""])]


@cache
def _npy_header(field: Field) -> bytes:
    """An array of fixed shape becomes a .npy member. Its span starts after this header."""
    if field.shape is None:
        return b""
    return npy_header(field.stored_dtype, field.shape)


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    shard_files.refuse_larger(plan.table, 8**11 - 4096, "a USTAR member must be under 8 GiB")
    return {}


def row_blocks(live: DatasetInfo, table: Table) -> list[int] | None:
    """A new media type may take an ending that another field had."""
    old, new = _endings(live.schema), _endings(table.schema)
    return [] if all(new.get(key, ending) == ending for key, ending in old.items()) else None


def wids_name(split: str) -> str:
    return f"{safe_key(split)}.json"


def footprint(plan: WritePlan) -> Footprint:
    return shard_files.footprint(plan, "tar", (wids_name(s.name) for s in plan.table.splits))


def _members_of(schema: Schema, block: RecordBlock) -> Iterator[tuple[Column, Column, bytes]]:
    """For each field: its members' endings, their values and their preamble."""
    bare = np.ones(len(block), bool)
    for field in schema.fields:
        known = {media: suffix(schema, field, media).encode() for media in field.media or [""]}
        if len(known) > 1:
            endings = Column.mapped(known.get, block.media(field))
        else:
            endings = Column.from_array(np.array([*known.values()]).repeat(len(block)))
        values = Column.field(block, field, lambda value: str(value).encode())
        bare &= values.sizes < 0
        yield endings, values, _npy_header(field)
    if bare.any():
        endings = Column.from_array(np.full(len(block), _NO_FIELDS.encode()))
        yield endings, Column(np.where(bare, 0, -1)), b""


def _write_block(schema: Schema, block: RecordBlock, tar: shard_files.ShardSink) -> None:
    keys, columns, members = keys_of(block.ids), list[Column](), []
    for endings, values, preamble in _members_of(schema, block):
        assert isinstance(endings.content, np.ndarray)
        sizes = np.where(values.sizes < 0, -1, values.sizes + len(preamble))
        members.append(field_members := Members(keys, endings.content, sizes))
        columns += (field_members.headers(preamble), values, Column(-np.maximum(sizes, 0) % BLOCK))
    rows = Rows(block, columns)
    tar.index.append(index_lines(members, tar.write_rows(rows, rows.filled())[:, ::3] + BLOCK))


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    with shard_files.writing(plan, shard, "tar") as tar:
        tar.index.append(b"v1.2 %d\n" % len(shard))
        for block in blocks(plan.table, shard.start, shard.stop):
            _write_block(plan.table.schema, block, tar)
        tar.write(_ZEROS[: 2 * BLOCK])
        tar.write(_ZEROS[: -tar.offset % len(_ZEROS)])
    return tar.written


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    if "compression" in plan.layout:
        return []  # wids, like DALI, must seek in a shard
    indices = []
    for split, shards in groupby(plan.shards, lambda shard: shard.split):
        files = [(f"{s.name}.tar", len(s), written(s).files[0].size) for s in shards]
        indices.append(store(plan.folder, wids_name(split), wids_index(files)))
    return indices


def shard_path(info: DatasetInfo, shard: Shard) -> Location:
    return info.path(shard_files.file_name(info.layout, shard, "tar"))


def _members(path: Location) -> Iterator[tuple[str, bytes]]:
    with shard_files.open_shard(path) as file:
        while (found := file.read(BLOCK)) != _ZEROS[:BLOCK]:
            name, size = found[:100].rstrip(b"\0"), int(found[124:135] or b"0", 8)
            if found != header(name, size):
                raise FeedrateError(f"{quoted(path)} has a damaged header before {file.tell()}")
            yield name.decode(), file.read(size)
            file.read(-size % BLOCK)
        file.read()  # gzip checks its CRC at the end


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    schema = info.schema
    named = {field.name: field for field in schema.fields}
    fields = {ending: named[name] for (name, _), ending in _endings(schema).items()}
    parsers: dict[str, Callable[[bytes], Any]] = {"int": int, "float": float, "text": bytes.decode}
    members = _members(shard_path(info, shard))
    for _, sample in groupby(members, lambda member: member[0].partition(".")[0]):
        record = {}
        for name, data in sample:
            if (ending := name.partition(".")[2]) != _NO_FIELDS:
                field = fields[ending]
                value = (
                    data[len(_npy_header(field)) :] if field.payload else parsers[field.kind](data)
                )
                record[field.name] = value
        yield record


SPEC = FormatSpec(
    name="tar",
    display_name="WebDataset tar",
    choose_layout=choose_layout,
    footprint=footprint,
    write_shard=write_shard,
    write_index=write_index,
    row_blocks=row_blocks,
    read_shard=read_shard,
    fetcher=partial(shard_files.GzipFetcher, extension="tar"),
    default=True,
    compressions=("gzip",),
    shard_extension="tar",
    record_overhead=1900,
)
