"""Records as rows of bytes, integers and floats, for libraries that have no absent values.

Arrays are stored as their bytes, which holds every dtype and is the quickest to read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedrate.peers import columns
from feedrate.plugins import Field

Row = dict[str, Any]
_BLANK = {"int": 0, "float": 0.0}
_MOST_PIPED = 1 << 18  # a stacked column leaves its worker by a pipe, and not in shared memory


def _flag(field: Field) -> str:
    return f"{field.name}-present"  # no field's name has a hyphen


def kinds(fields: Sequence[Field]) -> dict[str, str]:
    """Each column's kind: "bytes", "int" or "float"."""
    values = {field.name: field.kind if field.kind in _BLANK else "bytes" for field in fields}
    return values | {_flag(field): "int" for field in fields if field.optional}


def row_of(record: Row, fields: Sequence[Field]) -> Row:
    row: Row = {}
    for field in fields:
        value = record[field.name]
        if field.optional:
            row[_flag(field)] = int(value is not None)
        if value is None:
            value = _BLANK.get(field.kind, b"")
        elif field.kind == "array":
            value = value.tobytes()
        elif field.kind == "text":
            value = value.encode(errors="surrogatepass")
        row[field.name] = value
    return row


def record_of(row: Row, fields: Sequence[Field]) -> Row:
    record: Row = {}
    for field in fields:
        value = row[field.name]
        if field.optional and not row[_flag(field)]:
            value = None
        elif field.kind == "text":
            value = value.decode(errors="surrogatepass")
        elif isinstance(value, np.generic):
            value = value.item()
        record[field.name] = value
    return record


@dataclass(frozen=True)
class Collate:
    """A task's `collate`, for rows."""

    fields: Sequence[Field]
    collate: Callable[[Any], Any]

    def __call__(self, rows: Sequence[Row]) -> Any:
        return self.collate({field.name: _column(field, rows) for field in self.fields})


def _column(field: Field, rows: Sequence[Row]) -> Any:
    if field.optional:
        return [record_of(row, [field])[field.name] for row in rows]
    values = [row[field.name] for row in rows]
    small = columns.stacks(field) and len(values) * len(values[0]) <= _MOST_PIPED
    return columns.stacked(field, values) if small else values
