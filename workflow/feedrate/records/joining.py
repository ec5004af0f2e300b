"""The schemas and tables of several segments as one. Records and classes keep their numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from feedrate.durable import fingerprint
from feedrate.errors import quoted
from feedrate.records.fields import Field, Schema
from feedrate.records.table import Split, Table, integers

if TYPE_CHECKING:
    import pyarrow as pa


def _stored_forms(schema: Schema) -> list[tuple[object, ...]]:
    return [(f.name, f.kind, f.stored_dtype, f.shape) for f in schema.fields]


def _join_fields(old: Field, new: Field) -> Field:
    return replace(
        old,
        media=tuple(sorted({*old.media, *new.media})),
        optional=old.optional or new.optional,
        no_rgb=old.no_rgb or new.no_rgb,
        adjusted=old.adjusted + new.adjusted,
    )


def join_schemas(old: Schema, new: Schema) -> Schema:
    """Raises ValueError unless they have the same fields, and number their classes alike."""
    if (_stored_forms(old), old.content) != (_stored_forms(new), new.content):
        raise ValueError("they have different fields")
    classes, known = [], {*old.classes}
    for label, (was, name) in enumerate(zip_longest(old.classes, new.classes, fillvalue="")):
        if name and name != was and (was or name in known):
            raise ValueError(f"only one of them gives the class {quoted(name)} the label {label}")
        classes.append(was or name)
    return Schema(tuple(map(_join_fields, old.fields, new.fields)), tuple(classes), old.content)


class JoinedTable(Table):
    """Each split has its rows of the first table, then those of the second, and so on."""

    def __init__(self, tables: Sequence[Table], schema: Schema) -> None:
        super().__init__(tables[0].path)
        self.id, self.schema = fingerprint(*(table.id for table in tables)), schema
        self.field_bytes = {
            name: sum(table.field_bytes[name] for table in tables) for name in self.field_bytes
        }
        self._tables, self.splits, row = tables, [], 0
        self._runs: list[tuple[int, int, Split]] = []  # first row here, table, and rows there
        every = [(number, split) for number, table in enumerate(tables) for split in table.splits]
        for name in dict.fromkeys(split.name for _, split in every):
            first = row
            for number, split in every:
                if split.name == name:
                    self._runs.append((row, number, split))
                    row += split.stop - split.start
            self.splits.append(Split(name, first, row))

    def blocks(
        self, start: int = 0, stop: int | None = None, columns: list[str] | None = None
    ) -> Iterator["pa.Table"]:
        import pyarrow as pa

        stop = len(self) if stop is None else stop
        for first, number, split in self._runs:
            shift = split.start - first
            if not (rows := range(max(start + shift, split.start), min(stop + shift, split.stop))):
                continue
            for block in self._tables[number].blocks(rows.start, rows.stop, columns):
                # Each table counts its groups from 0, and two videos must not pass for one.
                if (column := block.schema.get_field_index("group")) >= 0:
                    groups = integers(block["group"]) * len(self._tables) + number
                    block = block.set_column(column, "group", pa.array(groups))
                yield block
