"""MXNet's RecordIO files. No index is needed."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from feedrate.console import counted
from feedrate.errors import quoted, some
from feedrate.formats.foreign.indexing import dali_misreads
from feedrate.formats.foreign.recordio import (
    INTEGER,
    LABELS,
    NUMBER,
    VECTOR,
    Rules,
    glimpses,
    header_of,
    is_table,
)
from feedrate.formats.foreign.stream import Stream
from feedrate.formats.recordio import HEADER, is_plain
from feedrate.records.fields import AUDIO_MEDIA, IMAGE_MEDIA, Schema
from feedrate.sources.kinds.shards.survey import File, Survey, content_of, read_all
from feedrate.sources.reading import AUDIO, IMAGE, Incoming, Reading, Skip


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    return read_all("recordio", reading)


@dataclass
class _Tally:
    contents: Counter[str] = field(default_factory=Counter)
    # For each kind of label that occurs: whether the record is a table, how many, whether whole.
    labels: set[tuple[bool, int, bool]] = field(default_factory=set)
    tables: int = 0
    raw: bool = False
    packed: bool = True  # as the schema says that we packed them


def _tally(file: File, stream: Stream, schema: Schema | None) -> _Tally:
    tally, bare = _Tally(), Counter[str]()
    lengths = struct.Struct(f"<{len(schema.fields) if schema else 0}q")
    for glimpse in glimpses(stream):
        file.records += 1
        bare[content_of(glimpse.head[:64])] += 1
        if reason := dali_misreads(glimpse):
            file.limits.setdefault("dali", f"DALI would misread {quoted(file.path)}: {reason}")
        if not (header := header_of(glimpse.head)):
            tally.raw = True
            continue
        tally.tables += (table := is_table(glimpse, header))
        tally.contents[content_of(glimpse.head[header.size : header.size + 64])] += not table
        if header.labels:
            (first,) = struct.unpack_from("<f", header.labels)
            whole = first.is_integer() and abs(first) < 2**63
            tally.labels.add((table, len(header.labels) // 4, whole))
        tally.packed &= glimpse.size >= (before := HEADER.size + lengths.size)
        if schema and tally.packed:
            head = glimpse.head
            if len(head) < before:
                head = stream.exactly(glimpse.start + 8, before)
            sizes = lengths.unpack_from(head, HEADER.size)
            tally.packed = before + sum(max(size, 0) for size in sizes) == glimpse.size
    return _Tally(bare, raw=True, packed=False) if tally.raw else tally


def examine(survey: Survey) -> None:
    schema = survey.own_schema()
    schema = None if schema is None or is_plain(schema) else schema
    tallies = {stream.name: _tally(file, stream, schema) for file, stream in survey.streams()}
    if schema and all(tally.packed for tally in tallies.values()):
        return _as_packed(survey, schema)
    contents = sum((tally.contents for tally in tallies.values()), Counter[str]())
    content = next((c for c in (IMAGE, AUDIO) if 0 < 2 * contents[c] >= contents.total()), "")
    payload = survey.name_field(content or "data", [])
    survey.expect[payload] = content

    tables = sum(tally.tables for tally in tallies.values()) if content else 0
    if tables:
        survey.note(f"Left out: {counted(tables, 'record')} with labels, but no {content}.")
        for file, tally in zip(survey.files, tallies.values(), strict=True):
            file.records -= tally.tables
    seen = {
        one[1:] for tally in tallies.values() for one in tally.labels if not (tables and one[0])
    }
    label = INTEGER if seen <= {(1, True)} else NUMBER
    if (counts := {count for count, _ in seen}) - {1}:
        label = VECTOR
        survey.note(f"The labels are vectors, which are kept in the field {quoted(LABELS)}.")
        survey.reading.varying |= {LABELS} if len(counts) > 1 else set()
    elif label == NUMBER:
        survey.note("Not all labels are integers, so they are kept as floats, and are no classes.")
    if raw := [path for path, tally in tallies.items() if tally.raw]:
        survey.note(f"The records of {some(raw, 2)} have no IRHeader, and are kept whole.")
    survey.rules = Rules(payload, label, raw, bool(tables))


def _as_packed(survey: Survey, schema: Schema) -> None:
    for own in schema.payloads:
        if own.kind == "array":
            survey.reading.varying |= {own.name} if own.shape is None else set()
        elif len(own.media) == 1 and own.media[0] not in IMAGE_MEDIA + AUDIO_MEDIA:
            survey.media[own.name] = own.media[0]
    survey.limits["dali"] = (
        "DALI's RecordIO reader takes one payload and a label, and no more fields"
    )
    survey.rules = Rules("", packed=schema.to_json())
