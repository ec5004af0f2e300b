"""The columns of numbers, and the metadata that makes the chunks into arrays."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedrate.durable import StoredFile, store
from feedrate.formats.spec import Receipts, WritePlan
from feedrate.formats.zarr.layout import CODECS, COLUMN_ROWS, is_flat, is_zipped, places, sizes
from feedrate.records.fields import Field, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import Integers
from feedrate.records.table import ROW_GROUP, Split
from feedrate.sequences import batched

Entries = Iterator[tuple[str, bytes]]


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    if is_zipped(plan.layout):
        return []  # the archive's tail holds the entries
    return [store(plan.folder, name, data) for name, data in index_entries(plan)]


def index_entries(plan: WritePlan) -> Entries:
    import zarr

    metadata: dict[str, Any] = {}
    about = {"classes": list(plan.table.schema.classes)}
    root = zarr.create_group(zarr.storage.MemoryStore(metadata), zarr_format=3, attributes=about)
    for split in plan.table.splits:
        yield from _split_entries(plan, split, root.create_group(safe_key(split.name)))
    # With consolidated metadata, zarr lists the group without tripping over dataset.json.
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(root.store)
    for name in sorted(metadata):
        yield name, metadata[name].to_bytes()


def _starts(plan: WritePlan, field: Field, shards: Iterable[Shard]) -> Iterator[Integers]:
    layout = plan.layout["flat"][field.key]
    for shard in shards:
        first = layout["shard_chunks"][shard.number][0] * layout["chunk"]
        for piece, _ in pairwise(places(plan.table, field, shard, layout["chunk"])):
            yield first + piece


def _chunks(pieces: Iterable[Any], dtype: DTypeLike, rows: int) -> Iterator[bytes]:
    pending, size = bytearray(), rows * np.dtype(dtype).itemsize
    for piece in pieces:
        pending += np.asarray(piece, dtype).tobytes()
        while len(pending) >= size:
            yield bytes(pending[:size])
            del pending[:size]
    if pending:
        yield bytes(pending.ljust(size, b"\0"))


def _split_entries(plan: WritePlan, split: Split, group: Any) -> Entries:
    table, count = plan.table, split.stop - split.start
    shards = plan.shards_in(split)
    codec = CODECS.get(plan.layout.get("compression", ""))

    def declare(
        name: str, dtype: DTypeLike, shape: Sequence[int], rows: int, per_file: int | None
    ) -> None:
        group.create_array(
            name,
            shape=shape,
            dtype=dtype,
            chunks=(rows, *shape[1:]),
            shards=(rows * per_file, *shape[1:]) if per_file else None,
            compressors=[codec] if codec else None,
        )

    def column(name: str, dtype: DTypeLike, pieces: Iterable[Any]) -> Entries:
        rows = min(count, COLUMN_ROWS)
        group.create_array(name, shape=(count,), chunks=(rows,), dtype=dtype, compressors=None)
        for number, data in enumerate(_chunks(pieces, dtype, rows)):
            yield f"{group.path}/{name}/c/{number}", data

    for field in table.schema.fields:
        if is_flat(field):
            flat = plan.layout["flat"][field.key]
            size = max(flat["shard_chunks"][s.number][1] for s in shards) * flat["chunk"]
            declare(f"{field.key}/data", "u1", (size,), flat["chunk"], flat.get("per_file"))
            yield from column(f"{field.key}/start", "<i8", _starts(plan, field, shards))
            lengths = sizes(table, field, split.start, split.stop)
            yield from column(f"{field.key}/length", "<i8", lengths)
            continue
        source = (f"{field.key}.size" if field.payload else field.key, split.start, split.stop)
        if field.optional:
            present = (value is not None for value in table.column(*source))
            yield from column(f"{field.key}-present", "?", batched(present, ROW_GROUP))
        if field.shape is not None:
            dense, shape = plan.layout["dense"][field.key], (count, *field.shape)
            declare(field.key, field.stored_dtype, shape, dense["rows"], dense.get("per_file"))
        elif field.kind == "int":
            yield from column(field.key, field.stored_dtype, table.integers(*source))
        else:
            values = (np.nan if v is None else v for v in table.column(*source))
            yield from column(field.key, field.stored_dtype, batched(values, ROW_GROUP))
