"""WebDataset: USTAR shards. Unless gzipped, each has a DALI index, and each split a wids index."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from feedrate.durable import Stored, store
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import gzipped
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Plan, Span, Written, refuse_larger
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import Field, Record, Schema, extension, safe_key, stored_key
from feedrate.records.shards import Shard
from feedrate.records.spans import npy_header
from feedrate.records.table import Table
from feedrate.storage import Location

_SHARDS = gzipped.ShardFiles("tar")
shard_path, fetcher, fetched_files = _SHARDS.path, _SHARDS.fetcher, _SHARDS.fetched_files

_BLOCK = 512
_ZEROS = bytes(10240)  # tar files end with two empty blocks, padded to a multiple of this
_NO_FIELDS = "empty"  # without a member, a record whose fields are all absent would vanish

# Everything but name, size and checksum is the same in all headers: mode 644, owner 0, time 0.
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_TAIL = (b"0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _TAIL)


def _header(name: bytes, size: int) -> bytes:
    octal = b"%011o\0" % size
    check = b"%06o\0 " % (_FIXED_SUM + sum(name) + sum(octal))
    return b"".join((name.ljust(100, b"\0"), _MODE_AND_OWNER, octal, _TIME, check, _TAIL))


def _wanted_ending(schema: Schema, field: Field, media: str) -> str:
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
            ending, count = _wanted_ending(schema, field, media), 1
            while owners.setdefault(ending, field.name) != field.name:
                count += 1
                ending = f"{field.key}-{count}.{ending.rpartition('.')[2]}"
            endings[field.name, media] = ending
    return endings


def suffix(schema: Schema, field: Field, media: str = "") -> str:
    """What follows the key in a member's name. It tells `webdataset` how to decode the member."""
    return _endings(schema).get((field.name, media)) or _wanted_ending(schema, field, media)


def suffixes(schema: Schema, field: Field) -> list[str]:
    return [*dict.fromkeys(suffix(schema, field, media) for media in field.media or [""])]


@cache
def _preamble(field: Field) -> bytes:
    """An array of fixed shape becomes a .npy member. Its span starts after this header."""
    if field.shape is None:
        return b""
    return npy_header(field.stored_dtype, field.shape)


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    refuse_larger(table, 8**11 - 4096, "a USTAR member must be under 8 GiB")
    return {}


def wids_name(split: str) -> str:
    return f"{safe_key(split)}.json"


def wids_index(files: Sequence[tuple[str, int, int]]) -> bytes:
    """From each file's name, samples and size."""
    entries = [{"url": name, "nsamples": count, "filesize": size} for name, count, size in files]
    content = {"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": entries}
    return json.dumps(content, indent=1).encode()


def footprint(plan: Plan) -> Footprint:
    if gzipped.is_compressed(plan.layout):
        return Footprint([_SHARDS.name(plan.layout, shard) for shard in plan.shards])
    shards = [f"{shard.name}.{kind}" for shard in plan.shards for kind in ("tar", "idx")]
    return Footprint(shards + [wids_name(split.name) for split in plan.table.splits])


def write_shard(plan: Plan, shard: Shard) -> Written:
    schema, written = plan.table.schema, Written(paths=[_SHARDS.name(plan.layout, shard)])
    compressed, index = gzipped.is_compressed(plan.layout), [f"v1.2 {len(shard)}"]
    endings = _endings(schema)
    with gzipped.storing_shard(plan.folder, written.paths[0], compressed) as tar:

        def member(key: str, ending: str, data: bytes, payload: Field | None = None) -> str:
            preamble = _preamble(payload) if payload else b""
            name, size = f"{key}.{ending}", len(preamble) + len(data)
            entry = f"{ending} {tar.offset + _BLOCK} {size} {name}"
            tar.write(_header(name.encode(), size) + preamble)
            if payload:
                spans[payload.name] = tar.write_payload(data)
            else:
                tar.write(data)
            tar.write(_ZEROS[: -size % _BLOCK])
            return entry

        records = plan.table.records(shard.start, shard.stop)
        for number, (row, record) in enumerate(records, shard.start):
            key, entries = stored_key(number), []
            spans: dict[str, Span] = {}
            for field in schema.fields:
                value = record.get(field.name)
                if value is None:
                    continue
                if field.payload:
                    ending = endings[field.name, row.values[field.name].media]
                    entries.append(member(key, ending, value, field))
                else:
                    entries.append(member(key, endings[field.name, ""], str(value).encode()))
            index.append(" ".join(entries or [member(key, _NO_FIELDS, b"")]))
            written.add(schema.payloads, spans)
        tar.write(_ZEROS[: 2 * _BLOCK])
        tar.write(_ZEROS[: -tar.offset % len(_ZEROS)])
    written.files.append(tar.stored)
    if not compressed:
        lines = "\n".join([*index, ""]).encode()
        written.files.append(store(plan.folder, f"{shard.name}.idx", lines))
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    if gzipped.is_compressed(plan.layout):
        return []  # wids, like DALI, must seek in a shard
    indices = []
    for split, shards in groupby(plan.shards, lambda shard: shard.split):
        files = [(f"{s.name}.tar", len(s), written(s).files[0].size) for s in shards]
        indices.append(store(plan.folder, wids_name(split), wids_index(files)))
    return indices


def _members(path: Location) -> Iterator[tuple[str, bytes]]:
    with gzipped.open_shard(path) as file:
        while (header := file.read(_BLOCK)) != _ZEROS[:_BLOCK]:
            name, size = header[:100].rstrip(b"\0"), int(header[124:135] or b"0", 8)
            if header != _header(name, size):
                raise FeedrateError(f"{quoted(path)} has a damaged header before {file.tell()}")
            yield name.decode(), file.read(size)
            file.read(-size % _BLOCK)
        file.read()  # gzip checks its CRC at the end


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    schema = manifest.schema
    named = {field.name: field for field in schema.fields}
    fields = {ending: named[name] for (name, _), ending in _endings(schema).items()}
    parsers: dict[str, Callable[[bytes], Any]] = {"int": int, "float": float, "text": bytes.decode}
    members = _members(shard_path(manifest, shard))
    for _, sample in groupby(members, lambda member: member[0].partition(".")[0]):
        record = {}
        for name, data in sample:
            if (ending := name.partition(".")[2]) != _NO_FIELDS:
                field = fields[ending]
                value = (
                    data[len(_preamble(field)) :] if field.payload else parsers[field.kind](data)
                )
                record[field.name] = value
        yield record
