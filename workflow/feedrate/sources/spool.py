"""Turns records that can be read only once, in order, into a staging file and its table."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from feedrate.durable import Sink, checksum, storing
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import Field, Schema
from feedrate.records.table import Origin, Row, Table, write_table
from feedrate.sources.order import draw, split_order

_STAGING = "records.bin"


@dataclass(frozen=True)
class Incoming:
    name: str
    values: dict[str, Any]
    split: str = "train"
    group: str | None = None  # records of one group stay together, in the order they came
    media: dict[str, str] = field(default_factory=dict)  # where a field has several


def spool(
    records: Iterable[Incoming], schema: Schema, staging: Path, table: Path, seed: int = 0
) -> Table:
    groups: defaultdict[tuple[str, str, int], list[Row]] = defaultdict(list)
    fields = {field.name: field for field in schema.fields}
    with storing(staging, _STAGING) as sink:
        for position, record in enumerate(records):
            try:
                values = {
                    name: _stage(sink, fields[name], value, record.media.get(name))
                    for name, value in record.values.items()
                    if value is not None
                }
            except FeedrateError as error:
                raise FeedrateError(f"record {quoted(record.name)}: {error}") from None
            group = (record.name, position) if record.group is None else (record.group, -1)
            groups[record.split, *group].append(Row(record.name, record.split, 0, values))
    order = sorted(groups, key=lambda key: (split_order(key[0]), draw(key[1], seed), key))
    rows = [row._replace(group=number) for number, key in enumerate(order) for row in groups[key]]
    write_table(
        table, replace(schema, fields=tuple(_as_seen(f, rows) for f in schema.fields)), rows
    )
    return Table(table, staging)


def _stage(sink: Sink, field: Field, value: Any, media: str | None) -> Any:
    if field.kind == "int" and not -(2**63) <= value < 2**63:
        raise FeedrateError(f"field {quoted(field.name)} is {value}, which exceeds 64 bits")
    if not field.payload:
        return value
    data, offset = field.to_bytes(value), sink.offset
    sink.write(data)
    media = "npy" if field.kind == "array" else media or next(iter(field.media), "bin")
    return Origin(os.fsencode(_STAGING), offset, len(data), checksum(data), media)


def _as_seen(field: Field, rows: list[Row]) -> Field:
    values = [row.values[field.name] for row in rows if field.name in row.values]
    media = tuple(sorted({origin.media for origin in values})) if field.payload else ()
    return replace(field, media=media, optional=len(values) < len(rows))
