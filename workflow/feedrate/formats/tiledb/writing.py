"""Writes a shard as fragments of each of its split's arrays, and notes the spans."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import Stored, measure
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats.contract import Plan, Written
from feedrate.formats.tiledb import framing, layout
from feedrate.formats.tiledb.fetching import BY_LIBRARY, DENSE_FILE, FRAGMENT_SHIFT
from feedrate.formats.tiledb.workshop import drop_fragments, keep, schema_files, workshop
from feedrate.records.blocks import blocks
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, NO_FILE

Values = dict[str, list[Any]]  # by field name, with None where it is absent


def _columns(plan: Plan, fragment: Values) -> dict[str, Any]:
    columns = {}
    for field in plan.table.schema.fields:
        values = fragment[field.name]
        if field.optional:
            columns[layout.flag(field)] = np.array([v is not None for v in values], np.uint8)
        if layout.is_number(field):
            blank = -1 if field.kind == "int" else np.nan
            filled = [blank if v is None else v for v in values]
            columns[field.key] = np.array(filled, field.stored_dtype)
        elif not layout.is_dense(plan.layout, field):
            filled = [v.encode() if isinstance(v, str) else v or b"" for v in values]
            columns[field.key] = np.array(filled, object)
    return columns


def _cells(field: Field, values: list[Any]) -> Any:
    data = b"".join(value or bytes(field.fixed_size or 0) for value in values)
    return np.frombuffer(data, layout.cell(field)[1]).reshape(-1, *layout.axes(field))


def _fragments_worth(plan: Plan, shard: Shard) -> Iterator[tuple[int, Values]]:
    """With the number of records."""
    fields = plan.table.schema.fields
    fragment: Values = {field.name: [] for field in fields}
    count = size = 0
    for columns in (c for b in blocks(plan.table, shard.start, shard.stop) for c in b.lists()):
        sizes = np.zeros(len(columns[fields[0].name]), np.int64)
        for field in (field for field in fields if not layout.is_number(field)):
            sizes += [field.fixed_size or 0 if v is None else len(v) for v in columns[field.name]]
        first = 0
        for row, own in enumerate(sizes.tolist()):
            if size >= layout.FRAGMENT_BYTES or count == layout.FRAGMENT_ROWS:
                yield count, {name: fragment[name] + columns[name][first:row] for name in columns}
                fragment, first, count, size = {name: [] for name in columns}, row, 0, 0
            count, size = count + 1, size + own
        for name, values in columns.items():
            fragment[name] += values[first:]
    yield count, fragment


class _Array:
    """One shard's share of one array."""

    def __init__(self, plan: Plan, shard: Shard, dense: Field | None, stack: ExitStack) -> None:
        self._plan, self._shard, self._dense = plan, shard, dense
        self._name, self._start = layout.array_name(shard.split, dense), layout.name_start(shard)
        drop_fragments(plan.folder / self._name, self._start)  # of an attempt that died
        self._local = stack.enter_context(workshop(plan.folder / self._name))
        self._fragments: dict[Path, tuple[range, list[bool]]] = {}  # and which rows are present

    def write(self, rows: range, records: Values, written: Written) -> None:
        import tiledb

        plan, dense = self._plan, self._dense
        values = _cells(dense, records[dense.name]) if dense else _columns(plan, records)
        try:
            with tiledb.open(str(self._local), "w", timestamp=layout.stamp(self._shard)) as target:
                target[rows.start : rows.stop] = values
                attributes, self._tile = target.schema.attr_names, int(target.dim(0).tile)
        except tiledb.TileDBError as error:
            raise FeedrateError(f"{quoted(self._local)}: {describe(error)}") from None
        (fragment,) = {*self._local.glob(f"__fragments/{self._start}*")} - {*self._fragments}
        present = [value is not None for value in records[dense.name]] if dense else []
        self._fragments[fragment] = rows, present
        for field in () if dense else plan.table.schema.payloads:
            if layout.is_dense(plan.layout, field):
                continue
            blobs = records[field.name]
            spans = written.spans.setdefault(field.name, [])
            if "compression" in plan.layout:
                spans += (ABSENT if v is None else (NO_FILE, 0, len(v)) for v in blobs)
            else:
                path = fragment / f"a{attributes.index(field.key)}_var.tdb"
                number = self._note(path, written)
                spans += framing.blob_spans(path, number, blobs, skip=rows.start % self._tile)

    def _note(self, path: Path, written: Written) -> int:
        written.paths.append(f"{self._name}/{path.relative_to(self._local)}")
        return len(written.paths) - 1

    def _note_dense(self, field: Field, written: Written) -> None:
        size, spans = field.fixed_size or 0, written.spans.setdefault(field.name, [])
        by_name, chunk = sorted(self._fragments), layout.chunk(field)
        for fragment, (rows, present) in self._fragments.items():
            path, offsets = fragment / DENSE_FILE, None
            if "compression" not in self._plan.layout:
                offsets = framing.row_offsets(path, rows, self._tile, size, chunk)
            if offsets is None:
                spans += ((NO_FILE, BY_LIBRARY, size) if there else ABSENT for there in present)
                continue
            number, shift = self._note(path, written), by_name.index(fragment) << FRAGMENT_SHIFT
            for row, offset, there in zip(rows, offsets, present, strict=True):
                whole = row % self._tile * size % chunk + size <= chunk
                span = (number, offset, size) if whole else (NO_FILE, shift + offset, size)
                spans.append(span if there else ABSENT)

    def finish(self, written: Written) -> None:
        if self._dense:
            self._note_dense(self._dense, written)
        for pattern in (f"__fragments/{self._start}*/*", f"__commits/{self._start}*"):
            written.files += keep(self._plan.folder, self._name, self._local, pattern)


def write_shard(plan: Plan, shard: Shard) -> Written:
    written = Written()
    row = shard.start - next(s.start for s in plan.table.splits if s.name == shard.split)
    with ExitStack() as stack:
        holders = layout.holders(plan.layout, plan.table.schema)
        arrays = [_Array(plan, shard, dense, stack) for dense in holders]
        for count, records in _fragments_worth(plan, shard):
            for array in arrays:
                array.write(range(row, row + count), records, written)
            row += count
        for array in arrays:
            array.finish(written)
    return written


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    arrays = layout.array_names(plan)
    names = (f"{array}/{name}" for array in arrays for name in schema_files(plan.folder / array))
    return [measure(plan.folder, name) for name in names]
