"""How large the chunks are, which shard owns each, and which file holds it."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median_high
from typing import Any

import numpy as np

from feedrate.errors import Unsupported
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Kept, WritePlan
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import Integers
from feedrate.records.table import Table
from feedrate.storage import S3Path

ARCHIVE = "group.zarr.zip"
COLUMN_ROWS = 1 << 16
_RECORDS_A_CHUNK = 64
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 18, 1 << 24
_TINY_CHUNK = 4096  # a file takes a block of the disk anyway

# As `zarr.json` states them. Zarr v3 has LZ4 only inside Blosc.
CODECS: dict[str, dict[str, Any]] = {
    "gzip": {"name": "gzip", "configuration": {"level": 5}},
    "zstd": {"name": "zstd", "configuration": {"level": 3, "checksum": False}},
    "lz4": {
        "name": "blosc",
        "configuration": {
            "cname": "lz4",
            "clevel": 5,
            "shuffle": "noshuffle",
            "typesize": 1,
            "blocksize": 0,
        },
    },
}


def is_flat(field: Field) -> bool:
    return field.kind not in ("int", "float") and not field.fixed_size


@dataclass(frozen=True)
class Grid:
    """The chunks of one field in one split, whose bytes are taken to lie back to back."""

    path: str
    chunk: int  # bytes, before compression
    per_file: int  # more than one only in a sharded store
    other_axes: int

    @classmethod
    def of(cls, layout: dict[str, Any], split: str, field: Field) -> "Grid":
        path = f"{safe_key(split)}/{field.key}"
        if is_flat(field):
            flat = layout["flat"][field.key]
            return cls(f"{path}/data", flat["chunk"], flat.get("per_file", 1), 0)
        assert field.fixed_size and field.shape is not None
        dense = layout["dense"][field.key]
        chunk = dense["rows"] * field.fixed_size
        return cls(path, chunk, dense.get("per_file", 1), len(field.shape))

    def key(self, number: int) -> str:
        """The file, or the member of the archive, that holds a chunk."""
        return f"{self.path}/c/{number // self.per_file}" + "/0" * self.other_axes


def sizes(table: Table, field: Field, start: int, stop: int) -> Iterator[Integers]:
    """In pieces, with -1 where the field is absent."""
    if field.payload:
        return table.integers(f"{field.key}.size", start, stop)
    pieces = (block[0].to_pylist() for block in table.blocks(start, stop, [field.key]))
    return (np.array([-1 if t is None else len(t.encode()) for t in texts]) for texts in pieces)


def place(position: int, size: int, chunk: int) -> int:
    """Where a value starts: in the next chunk, if it would fit there and not here."""
    if size <= chunk < position % chunk + size:
        return position + -position % chunk
    return position


def places(table: Table, field: Field, shard: Shard, chunk: int) -> Iterator[Integers]:
    """In pieces, `place` of each value in the shard's chunks. Last, where the values end."""
    position = 0
    for piece in sizes(table, field, shard.start, shard.stop):
        lengths = np.maximum(piece, 0)
        ends, gaps, shift = position + lengths.cumsum(), np.zeros_like(lengths), 0
        # Only a value that passes the end of a chunk can move.
        count = len(lengths)
        while (row := ends.searchsorted((position // chunk + 1) * chunk - shift, "right")) < count:
            start, size = int(ends[row] - lengths[row]) + shift, int(lengths[row])
            gaps[row] = gap = place(start, size, chunk) - start
            shift, position = shift + gap, start + gap + size
        position = int(ends[-1]) + shift
        yield ends - lengths + gaps.cumsum()
    yield np.array([position])


def _chunk_size(table: Table, field: Field, shards: Sequence[Shard], asked: int | None) -> int:
    totals = [
        sum(int(piece[piece > 0].sum()) for piece in sizes(table, field, s.start, s.stop))
        for s in shards
    ]
    if asked:  # beyond a shard's bytes, a chunk would hold only padding
        return min(asked, max(*totals, _TINY_CHUNK))
    wanted = min(max(_RECORDS_A_CHUNK * sum(totals) // len(table), _SMALLEST_CHUNK), _LARGEST_CHUNK)
    # Each shard ends with a padded chunk, so let a whole number of chunks just hold a full shard.
    # One that a huge record made larger must not set the size for all.
    usual = 1.25 * median_high(totals)
    full = max(total for total in totals if total <= usual)
    pieces = max(1, -(-full // wanted))
    slack = sum(totals) // len(table) if pieces > 1 else 0
    return max(-(-full // pieces) + slack, _TINY_CHUNK)


def _chunk_count(table: Table, field: Field, shard: Shard, chunk: int) -> int:
    (end,) = deque(places(table, field, shard, chunk), maxlen=1)
    return -(-int(end[0]) // chunk)


def _flat(table: Table, field: Field, shards: Sequence[Shard], options: Options) -> dict[str, Any]:
    chunk = _chunk_size(table, field, shards, options.chunk_size)
    counts = [_chunk_count(table, field, shard, chunk) for shard in shards]
    sharding, bounds = {}, []
    if options.store == "sharded":
        # Every file has an index of this many entries, so a huge shard takes several files.
        usual = 2 * median_high([*filter(None, counts)] or [1])
        sharding["per_file"] = max([1, *(count for count in counts if count <= usual)])
    for _, members in groupby(shards, lambda shard: shard.split):
        stop = 0
        for shard in members:
            first = stop + -stop % sharding.get("per_file", 1)
            stop = first + counts[shard.number]
            bounds.append([first, stop])
    return {"chunk": chunk, "shard_chunks": bounds, **sharding}


def _dense(row_size: int, shards: Sequence[Shard], options: Options) -> dict[str, Any]:
    longest = max(map(len, shards))
    rows = min(max(_RECORDS_A_CHUNK, _SMALLEST_CHUNK // row_size), _LARGEST_CHUNK // row_size)
    rows = max(1, min(options.chunk_size // row_size if options.chunk_size else rows, longest))
    sharding = {"per_file": -(-longest // rows)} if options.store == "sharded" else {}
    return {"rows": rows, **sharding}


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    """Two writers in one file would lose data, so each shard gets whole files of its own."""
    if options.store == "zip" and isinstance(plan.folder, S3Path):
        raise Unsupported("zarr reads a zip store only from a file. On S3, use store: sharded")
    flat, dense = {}, {}
    for field in plan.table.schema.fields:
        if is_flat(field):
            flat[field.key] = _flat(plan.table, field, plan.shards, options)
        elif field.fixed_size:
            dense[field.key] = _dense(field.fixed_size, plan.shards, options)
    return {"flat": flat, "dense": dense}


def row_blocks(live: DatasetInfo, table: Table) -> list[int] | None:
    if is_zipped(live.layout):
        return None
    return [dense["rows"] * dense.get("per_file", 1) for dense in live.layout["dense"].values()]


def _extended(plan: WritePlan, live: DatasetInfo, kept: Kept, field: Field) -> dict[str, Any]:
    """A shard follows the one before it if those chunks are free, and else goes to the end."""
    flat, bounds = live.layout["flat"][field.key], list[list[int]]()
    per_file = flat.get("per_file", 1)
    for split in plan.table.splits:
        shards = plan.shards_in(split)
        taken = {s: flat["shard_chunks"][kept[s.number].number] for s in shards if s.number in kept}
        stop = 0
        for shard in shards:
            if shard not in taken:
                count, first = _chunk_count(plan.table, field, shard, flat["chunk"]), stop
                if any(a < first + count and first < b for a, b in taken.values()):
                    first = max(end + -end % per_file for _, end in taken.values())
                taken[shard] = [first, first + count]
            bounds.append(taken[shard])
            stop = bounds[-1][1] + -bounds[-1][1] % per_file
    return flat | {"shard_chunks": bounds}


def extend_layout(plan: WritePlan, live: DatasetInfo, kept: Kept) -> dict[str, Any]:
    fields = filter(is_flat, plan.table.schema.fields)
    return live.layout | {"flat": {f.key: _extended(plan, live, kept, f) for f in fields}}


def is_zipped(layout: dict[str, Any]) -> bool:
    return layout.get("store") == "zip"


def piece_name(shard: Shard) -> str:
    return f"{shard.name}.piece"


def footprint(plan: WritePlan) -> Footprint:
    if is_zipped(plan.layout):
        return Footprint([ARCHIVE, *map(piece_name, plan.shards)])
    keys = "|".join(field.key for field in plan.table.schema.fields)
    inside = rf"zarr\.json|({keys})(-present|/data|/start|/length)?/(zarr\.json|c(/\d+)+)"
    return Footprint(["zarr.json"], {safe_key(split.name): inside for split in plan.table.splits})
