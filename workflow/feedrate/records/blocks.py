"""Many records at a time, as arrays, so that a writer does almost nothing for each record."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import checksum
from feedrate.records.fields import Field, Record
from feedrate.records.spans import SPAN, Bytes, Integers, SpanFiles
from feedrate.records.table import RECORD_ID, STAGED, Origin, Row, Table, columns_of, integers

_VALUES = 1 << 14  # in a block. A writer may hold a header for each.
BUFFER_BYTES = 1 << 22  # bytes that are read, checked and written together


def buffer_slices(sizes: Integers) -> Iterator[slice]:
    """Runs of rows that have at most BUFFER_BYTES besides their first row."""
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // BUFFER_BYTES)) + 1
    return (slice(*pair) for pair in pairwise([0, *cuts.tolist(), len(sizes)]))


def _joined(column: Any) -> tuple[Bytes, Integers]:
    """An Arrow column's strings back to back, and where each ends."""
    array = column.combine_chunks()
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int32)[array.offset :][: len(array) + 1].astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds[1:] - bounds[0]


class _Payloads:
    """One field of a block, in a source on a file system."""

    def __init__(self, table: Table, origins: Any) -> None:
        self._table, self._origins, root = table, origins.columns, table.root
        assert isinstance(root, Path)
        paths, offsets, sizes, checksums, _ = self._origins
        self._spans = spans = np.empty(len(origins), SPAN)
        spans["offset"], spans["length"] = integers(offsets), integers(sizes)
        self._checksums, ends = _joined(checksums)
        self._bounds, self._whole = np.append(0, ends), offsets.null_count == len(offsets)
        # `read_many` would not notice that such a file has grown.
        self._needs_check = (spans["offset"] < 0) & (spans["length"] >= 0)
        if self._whole:
            self._needs_check &= spans["length"] == 0
            spans["file"], self._files = np.arange(len(spans)), SpanFiles(root, *_joined(paths))
            return
        numbers: dict[bytes, int] = {}
        spans["file"] = [
            numbers.setdefault(path or b"", len(numbers)) for path in paths.to_pylist()
        ]
        prefix = os.fsencode(f"{root.absolute()}/")
        staging = os.fsencode(table.staging.absolute()) if table.staging else prefix
        names = [staging if name == STAGED else prefix + name for name in numbers]
        ends = np.fromiter(accumulate(map(len, names)), np.int64)
        self._files = SpanFiles(Path("/"), np.frombuffer(b"".join(names), np.uint8), ends)

    def read(self, rows: slice, target: Bytes, places: Integers) -> None:
        spans, places, view = self._spans[rows], np.ascontiguousarray(places), target.data
        present = spans["length"] >= 0
        starts, stops = places[present].tolist(), (places + spans["length"])[present].tolist()
        done = self._files.read_many(spans, places, target, self._whole)
        if not self._whole:  # many fields would run out of descriptors
            self._files.close()
        if done == len(spans) and not self._needs_check[rows].any():
            found = "".join([checksum(view[a:b]) for a, b in zip(starts, stops, strict=True)])
            wanted = self._checksums[self._bounds[rows.start] : self._bounds[rows.stop]]
            if found.encode() == wanted.tobytes():
                return
        # One by one, which also says what is wrong.
        present_rows = (rows.start + np.flatnonzero(present)).tolist()
        for row, start, stop in zip(present_rows, starts, stops, strict=True):
            view[start:stop] = self.fetch(row)

    def fetch(self, row: int) -> bytes:
        return self._table.fetch(Origin(*(part[row].as_py() for part in self._origins)))


class RecordBlock:
    """Its payloads must be read in the order of their rows, each once."""

    def __init__(
        self,
        ids: Integers,
        columns: Any,
        fields: Sequence[Field],
        source: Mapping[str, _Payloads] | Iterator[tuple[Row, Record]],
    ) -> None:
        self.ids, self._columns, self._fields, self._source = ids, columns, fields, source
        # Of the payloads, by field name. -1 where one is absent.
        self.sizes = {f.name: integers(columns[f"{f.key}.size"]) for f in fields if f.payload}

    def __len__(self) -> int:
        return len(self.ids)

    def values(self, field: Field) -> list[Any]:
        """Of a field that is no payload, with None where it is absent."""
        return self._columns[field.key].to_pylist()

    def media(self, field: Field) -> list[str | None]:
        return self._columns[f"{field.key}.media"].to_pylist()

    def read(self, rows: slice, places: Mapping[str, tuple[Bytes, Integers]]) -> None:
        """Each field's payloads to their places in its target, checked against the scan."""
        if isinstance(self._source, Mapping):
            for name, where in places.items():
                self._source[name].read(rows, *where)
            return
        for row, (_, record) in enumerate(islice(self._source, rows.stop - rows.start)):
            for name, data in record.items():
                target, starts = places[name]
                target.data[starts[row] : starts[row] + len(data)] = data

    def record(self, row: int) -> Record:
        """One row's payloads."""
        if not isinstance(self._source, Mapping):
            return next(self._source)[1]
        return {
            name: payloads.fetch(row)
            for name, payloads in self._source.items()
            if self.sizes[name][row] >= 0
        }

    def _payloads(self, rows: slice) -> dict[str, list[bytes | None]]:
        places, found = {}, {}
        for name, sizes in self.sizes.items():
            lengths = np.maximum(sizes[rows], 0)
            places[name] = np.empty(lengths.sum(), np.uint8), lengths.cumsum() - lengths
        self.read(rows, places)
        for name, (target, starts) in places.items():
            extents = zip(starts.tolist(), self.sizes[name][rows].tolist(), strict=True)
            view = target.data
            found[name] = [None if n < 0 else bytes(view[at : at + n]) for at, n in extents]
        return found

    def lists(self) -> Iterator[dict[str, list[Any]]]:
        """Every field's values by its name, a buffer at a time."""
        scalars = {field.name: self.values(field) for field in self._fields if not field.payload}
        sizes = np.maximum([np.zeros(len(self), np.int64), *self.sizes.values()], 0).sum(axis=0)
        for rows in buffer_slices(sizes):
            yield {name: values[rows] for name, values in scalars.items()} | self._payloads(rows)


def blocks(
    table: Table, start: int, stop: int, fields: Sequence[Field] | None = None
) -> Iterator[RecordBlock]:
    """Read all of a block before asking for the next."""
    fields = table.schema.fields if fields is None else fields
    payloads, step = [field for field in fields if field.payload], _VALUES // max(len(fields), 1)
    # On S3, requests must stay in flight from one read to the next.
    is_local = isinstance(table.root, Path) and not table.spool
    remote = None if is_local else table.records(start, stop, payloads)
    names = [name for field in fields for name in columns_of(field)]
    for group in table.blocks(start, stop, [*names, RECORD_ID] if table.has_ids else names):
        for columns in (group.slice(first, step) for first in range(0, len(group), step)):
            source = remote or {
                f.name: _Payloads(table, columns.select(columns_of(f))) for f in payloads
            }
            rows = np.arange(start, start := start + len(columns))
            ids = integers(columns[RECORD_ID]) if table.has_ids else rows
            yield RecordBlock(ids, columns, fields, source)
