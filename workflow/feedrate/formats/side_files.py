"""Small fields that have no files of their own, kept beside loose files that stay in place.

A shard has one side file. It holds one field after the other, so that reading the boxes does not
touch the masks. A span's offset counts from the start of that file.
"""

import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer, storing
from feedrate.formats.contract import Fetch, Plan, Written
from feedrate.formats.manifest import Manifest
from feedrate.records.fields import AUDIO_MEDIA, DETECTION, IMAGE_MEDIA, Field
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, NO_FILE, Spans
from feedrate.records.table import STAGED, Table
from feedrate.storage import read_range

BESIDE = "beside"  # the key of the layout that names these fields
_MAPPED = 128  # each map holds a descriptor


def side_name(shard: Shard) -> str:
    return f"{shard.name}.beside"


def suit(table: Table, fields: Sequence[Field]) -> bool:
    """Whether these are what a user's loader would hold in memory: annotations, and not samples."""
    if any({*field.media} & {*IMAGE_MEDIA, *AUDIO_MEDIA} for field in fields):
        return False
    own = sum(table.field_bytes[field.name] for field in fields)
    loose = table.bytes - own
    if not loose or (own > loose and table.schema.content != DETECTION):
        return False
    return all(path in (STAGED, None) for f in fields for path in table.column(f"{f.key}.path"))


def write(plan: Plan, shard: Shard, written: Written) -> None:
    fields = {field.name: field for field in plan.table.schema.payloads}
    with storing(plan.folder, side_name(shard)) as sink:
        for name in plan.layout[BESIDE]:
            spans = written.spans[name] = []
            for _, record in plan.table.records(shard.start, shard.stop, [fields[name]]):
                data = record.get(name)
                spans.append(ABSENT if data is None else (NO_FILE, sink.offset, len(data)))
                sink.write(data or b"")
    written.files.append(sink.stored)


def read(manifest: Manifest, shard: Shard) -> Iterator[dict[str, bytes]]:
    """Each record's values, by the table's sizes and without the spans."""
    if not (names := manifest.layout.get(BESIDE)):
        return repeat({}, len(shard))
    records: list[dict[str, bytes]] = [{} for _ in range(len(shard))]
    data, at = (manifest.folder / side_name(shard)).read_bytes(), 0
    keys = {field.name: field.key for field in manifest.schema.payloads}
    for name in names:
        sizes = manifest.table.column(f"{keys[name]}.size", shard.start, shard.stop)
        for record, size in zip(records, sizes, strict=True):
            if size is not None:
                record[name], at = data[at : at + size], at + size
    return iter(records)


def fetcher(manifest: Manifest, split: str) -> Fetch:
    stops = np.array([shard.stop for shard in manifest.shards])
    paths = [manifest.folder / side_name(shard) for shard in manifest.shards]
    locks = [threading.Lock() for _ in paths]
    held: dict[int, memoryview] = {}

    def slowly(number: int, offset: int, length: int) -> Buffer:
        path = paths[number]
        with locks[number]:
            if number in held:
                pass
            elif not isinstance(path, Path):  # one request, and not one for each record
                held[number] = memoryview(path.read_bytes())
            elif len(held) < _MAPPED:
                with open(path, "rb") as file:
                    held[number] = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if number in held:
            return held[number][offset : offset + length]
        return read_range(path, offset, length)

    def fetch(field: Field, numbers: Sequence[int], spans: Spans) -> list[Buffer]:
        shards = stops.searchsorted(numbers, side="right").tolist()
        return [
            held[n][offset : offset + length] if n in held else slowly(n, offset, length)
            for n, (_, offset, length) in zip(shards, spans.tolist(), strict=True)
        ]

    return fetch


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    """Such paths start from `manifest.root`, which is the source. `..` goes by the real folders."""
    folder, root = (
        str(place) if manifest.remote else os.path.realpath(str(place))
        for place in (manifest.folder, manifest.root)
    )
    way = os.path.relpath(folder, root)
    return [f"{way}/{side_name(shard)}" for shard in manifest.shards_of(numbers)]
