"""Reads the group through the zarr library."""

from collections.abc import Iterator
from typing import Any

from feedrate.formats.info import DatasetInfo
from feedrate.formats.zarr.layout import ARCHIVE, is_flat, is_zipped
from feedrate.records.fields import Field, Record, safe_key
from feedrate.records.shards import Shard
from feedrate.storage import S3Path
from feedrate.storage.libraries import obstore_for


def open_root(info: DatasetInfo) -> Any:
    """Open it anew in each process: forks of one zip store would share its file position."""
    from zarr import open_group, storage

    folder = info.folder
    store: Any
    if isinstance(folder, S3Path):
        from feedrate.formats.zarr.s3_store import RetryingStore

        store = RetryingStore(obstore_for(folder), read_only=True)
    elif is_zipped(info.layout):
        store = storage.ZipStore(str(info.path(ARCHIVE)), mode="r")
    else:
        store = storage.LocalStore(folder, read_only=True)
    if not info.is_in_place:
        from feedrate.formats.zarr.renaming_store import RenamingStore

        store = RenamingStore(store, info.place)
    return open_group(store, mode="r", zarr_format=3)


def open_split(info: DatasetInfo, split: str) -> Any:
    return open_root(info)[safe_key(split)]


def _flat_values(group: Any, field: Field, rows: slice) -> Iterator[Any]:
    data, held, held_from = group[f"{field.key}/data"], memoryview(b""), 0
    starts, lengths = group[f"{field.key}/start"][rows], group[f"{field.key}/length"][rows]
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        stop = start + length
        if length > 0 and stop > held_from + len(held):
            held, held_from = data[start : stop + -stop % data.chunks[0]].data, start
        value = held[start - held_from : stop - held_from]
        yield None if length < 0 else value if field.payload else str(value, "utf-8")


def _dense_values(group: Any, field: Field, rows: slice) -> Iterator[Any]:
    array = group[field.key]
    for first in range(rows.start, rows.stop, array.chunks[0]):
        piece = slice(first, min(first + array.chunks[0], rows.stop))
        values = array[piece]
        values = [row.tobytes() for row in values] if field.payload else values.tolist()
        present = group[f"{field.key}-present"][piece] if field.optional else [True] * len(values)
        yield from (value if there else None for value, there in zip(values, present, strict=True))


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    group, fields = open_split(info, shard.split), info.schema.fields
    first = info.split_start(shard.split)
    rows = slice(shard.start - first, shard.stop - first)
    columns = [(_flat_values if is_flat(f) else _dense_values)(group, f, rows) for f in fields]
    for values in zip(*columns, strict=True):
        yield {f.name: value for f, value in zip(fields, values, strict=True) if value is not None}
