"""Reads the rows of a table, ours or the user's. A span's offset means nothing.

The layout names the table, its `key`, and the column of each field: in `columns`, or in `scalars`
if it is in the `metadata` table.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer, StoredFile
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Fetcher, WritePlan, WrittenShard
from feedrate.records.fields import Field, Record, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Integers, Spans, load_array, store_array
from feedrate.records.table import Origin, Row, Split
from feedrate.sequences import batched
from feedrate.storage.cassandra_table import KeyedTable, key_texts, keys_name
from feedrate.storage.cql_blobs import try_reading
from feedrate.storage.cql_connection import BlobRead

KEY = np.dtype("V16")
MOST_ROWS = 256  # that are held at once


def footprint(plan: WritePlan) -> Footprint:
    return Footprint([keys_name(safe_key(split.name)) for split in plan.table.splits])


def note_spans(written: WrittenShard, payloads: Sequence[Field], row: Row) -> None:
    origins = ((name, own) for name, own in row.values.items() if isinstance(own, Origin))
    written.add(payloads, {name: (NO_FILE, 0, own.size) for name, own in origins})


def store_keys(plan: WritePlan, split: Split, keys: Iterable[bytes]) -> StoredFile:
    pieces = (np.frombuffer(b"".join(own), KEY) for own in batched(keys, 1 << 16))
    name = keys_name(safe_key(split.name))
    return store_array(plan.folder, name, KEY, split.stop - split.start, pieces)


def load_keys(info: DatasetInfo, split: str) -> NDArray[Any]:
    name = keys_name(safe_key(split))
    return load_array(info.path(name), written=next(f for f in info.files if f.name == name))


class RowFetcher(Fetcher):
    @cached_property
    def _keys(self) -> NDArray[Any]:
        return load_keys(self.info, self.split)

    @cached_property
    def _table(self) -> KeyedTable:
        return KeyedTable.of_layout(self.info.layout)

    def _keys_of(self, numbers: Integers) -> NDArray[Any]:
        return self._keys[numbers - self.info.split_start(self.split)]

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        return []

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> Sequence[Buffer]:
        column = self.info.layout["columns"][field.name]
        rows = self._table.require([column], key_texts(self._keys_of(numbers)))
        return [data or b"" for (data,) in rows]

    def fill(
        self, field: Field, numbers: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None:
        table, column = self._table, self.info.layout["columns"][field.name]
        each = self._keys_of(numbers).tolist(), places.tolist(), spans["length"].tolist()
        reads = [BlobRead(key, target[at : at + size]) for key, at, size in zip(*each, strict=True)]
        try_reading(table.url, table.by_key([column]), reads)
        if left := [n for n, read in enumerate(reads) if not read.done]:
            super().fill(field, numbers[left], spans[left], places[left], target)


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    """What the layout has no column for is only in the dataset's own table."""
    layout, first = info.layout, info.split_start(shard.split)
    # Verifying has read this split through its `RowFetcher`, which checks the whole file.
    path = info.path(keys_name(safe_key(shard.split)))
    keys = load_array(path, shard.start - first, shard.stop - first)
    tables = [(data := KeyedTable.of_layout(layout), layout["columns"])]
    tables += [(data.beside(layout["metadata"]), layout["scalars"])] if "scalars" in layout else []
    pairs = zip(key_texts(keys), info.table.rows(shard.start, shard.stop), strict=True)
    for some in batched(pairs, info.table.rows_at_once(MOST_ROWS)):
        records = [{**row.values} for _, row in some]
        for table, columns in tables:
            found = table.require([table.key, *columns.values()], [key for key, _ in some])
            for record, (_, row), (_, *values) in zip(records, some, found, strict=True):
                # Both tables have the label, and a right one must not hide a wrong one.
                each = zip(columns, values, strict=True)
                record |= {name: own for name, own in each if own != row.values.get(name)}
        yield from records
