"""MXNet's RecordIO files. No index is needed."""

import struct
from collections import Counter
from dataclasses import dataclass, field

from feedrate.console import counted
from feedrate.containers import recordio
from feedrate.containers.recordio import FRAME, HEADER, INTEGER, LABELS, NUMBER, VECTOR, Rules
from feedrate.containers.stream import Stream
from feedrate.errors import quoted, some
from feedrate.records.fields import AUDIO_MEDIA, IMAGE_MEDIA, Schema
from feedrate.sources.kinds.shards.shard_set import ShardFile, ShardSet, content_of
from feedrate.sources.reading import AUDIO, IMAGE


@dataclass
class _Stats:
    contents: Counter[str] = field(default_factory=Counter)
    # For each kind of label that occurs: whether the record is a table, how many, whether whole.
    labels: set[tuple[bool, int, bool]] = field(default_factory=set)
    tables: int = 0
    raw: bool = False
    packed: bool = True  # as the schema says that we packed them


def _stats_of(file: ShardFile, stream: Stream, schema: Schema | None) -> _Stats:
    stats, bare = _Stats(), Counter[str]()
    lengths = struct.Struct(f"<{len(schema.fields) if schema else 0}q")
    for record in recordio.record_heads(stream):
        file.records += 1
        bare[content_of(record.head[:64])] += 1
        if reason := recordio.dali_misreads(record):
            file.unsupported.setdefault("dali", f"DALI would misread {quoted(file.path)}: {reason}")
        if not (header := recordio.header_of(record.head)):
            stats.raw = True
            continue
        stats.tables += (table := recordio.is_table(record, header))
        stats.contents[content_of(record.head[header.size : header.size + 64])] += not table
        if header.labels:
            (first,) = struct.unpack_from("<f", header.labels)
            whole = first.is_integer() and abs(first) < 2**63
            stats.labels.add((table, len(header.labels) // 4, whole))
        stats.packed &= record.size >= (before := HEADER.size + lengths.size)
        if schema and stats.packed:
            head = record.head
            if len(head) < before:
                head = stream.exactly(record.start + FRAME.size, before)
            sizes = lengths.unpack_from(head, HEADER.size)
            stats.packed = before + sum(max(size, 0) for size in sizes) == record.size
    return _Stats(bare, raw=True, packed=False) if stats.raw else stats


def infer_fields(shards: ShardSet) -> None:
    schema = shards.feedrate_schema()
    schema = None if schema is None or recordio.is_plain(schema) else schema
    all_stats = {stream.name: _stats_of(file, stream, schema) for file, stream in shards.streams()}
    if schema and all(stats.packed for stats in all_stats.values()):
        return _as_packed(shards, schema)
    contents = sum((stats.contents for stats in all_stats.values()), Counter[str]())
    content = next((c for c in (IMAGE, AUDIO) if 0 < 2 * contents[c] >= contents.total()), "")
    payload = shards.name_field(content or "data", [])
    shards.expect[payload] = content

    tables = sum(stats.tables for stats in all_stats.values()) if content else 0
    if tables:
        shards.note(f"Left out: {counted(tables, 'record')} with labels, but no {content}.")
        for file, stats in zip(shards.files, all_stats.values(), strict=True):
            file.records -= stats.tables
    seen = {
        one[1:] for stats in all_stats.values() for one in stats.labels if not (tables and one[0])
    }
    label = INTEGER if seen <= {(1, True)} else NUMBER
    if (counts := {count for count, _ in seen}) - {1}:
        label = VECTOR
        shards.note(f"The labels are vectors, which are kept in the field {quoted(LABELS)}.")
        if len(counts) > 1:
            shards.reading.varying.add(LABELS)
    elif label == NUMBER:
        shards.note("Not all labels are integers, so they are kept as floats, and are no classes.")
    if raw := [path for path, stats in all_stats.items() if stats.raw]:
        shards.note(f"The records of {some(raw, 2)} have no IRHeader, and are kept whole.")
    shards.rules = Rules(payload, label, raw, bool(tables))


def _as_packed(shards: ShardSet, schema: Schema) -> None:
    for payload in schema.payloads:
        if payload.kind == "array":
            if payload.shape is None:
                shards.reading.varying.add(payload.name)
        elif len(payload.media) == 1 and payload.media[0] not in IMAGE_MEDIA + AUDIO_MEDIA:
            shards.media[payload.name] = payload.media[0]
    shards.unsupported["dali"] = (
        "DALI's RecordIO reader takes one payload and a label, and no more fields"
    )
    shards.rules = Rules("", packed=schema.to_json())
