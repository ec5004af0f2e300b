"""Reads the arrays through the library."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.formats.manifest import Manifest
from feedrate.formats.tiledb import layout
from feedrate.records.fields import Field, Record
from feedrate.records.shards import Shard
from feedrate.storage import S3Path, names_under
from feedrate.storage.libraries import tiledb_config


def open_split(
    manifest: Manifest, split: str, shard: Shard | None = None, dense: Field | None = None
) -> Any:
    """The split's array, or that of one of its dense fields.

    With `shard`, only its fragments: opening reads a file of each.
    """
    import tiledb

    array = manifest.folder / layout.array_name(split, dense)
    context = _context((*tiledb_config(array).items(),)) if isinstance(array, S3Path) else None
    stamps = (layout.stamp(shard),) * 2 if shard else None
    return tiledb.open(str(array), timestamp=stamps, ctx=context)


@cache
def _context(config: tuple[tuple[str, str], ...]) -> Any:
    import tiledb

    return tiledb.Ctx(dict(config))


def lost_commits(manifest: Manifest, split: str, dense: Field) -> list[str]:
    """The library would give fill values for their rows, which look like any other numbers."""
    commits = f"{layout.array_name(split, dense)}/__commits"
    there = {f"{commits}/{name}" for name in names_under(manifest.folder / commits)}
    names = (file.name for file in manifest.files)
    return [name for name in names if name.startswith(f"{commits}/") and name not in there]


def as_bytes(values: Any, field: Field) -> list[bytes]:
    """Each row of a dense field. Copies, or a sample in a shuffle buffer would hold them all."""
    return np.ascontiguousarray(values).reshape(-1).view(f"V{field.fixed_size}").tolist()


class _Columns:
    """Some fields of a split, each from the array that holds it."""

    def __init__(
        self, manifest: Manifest, split: str, fields: Sequence[Field], shard: Shard | None = None
    ) -> None:
        self.opened = ExitStack()
        dense = [field for field in fields if layout.is_dense(manifest.layout, field)]
        names = [field.key for field in fields if field not in dense]
        names += [layout.flag(field) for field in fields if field.optional]
        self._queries = {
            field: self.opened.enter_context(open_split(manifest, split, shard, field)).query(
                attrs=None if field else names, dims=[]
            )
            for field in ([None, *dense] if names else dense)
        }

    def read(self, start: int, stop: int) -> dict[str, Any]:
        """By attribute, or by key for a dense field."""
        found: dict[str, Any] = {}
        for field, query in self._queries.items():
            values = query.multi_index[start : stop - 1]
            found |= {field.key: as_bytes(next(iter(values.values())), field)} if field else values
        return found


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    first = next(other.start for other in manifest.shards if other.split == shard.split)
    table, tile, fields = manifest.table, manifest.layout["tile"], manifest.schema.fields
    a_row = sum(
        f.fixed_size or table.field_bytes[f.name] // len(table) for f in table.schema.payloads
    )
    step = tile * max(1, min(256, layout.FRAGMENT_BYTES // max(a_row * tile, 1)))
    columns = _Columns(manifest, shard.split, fields, shard)
    with columns.opened:
        for start in range(shard.start - first, shard.stop - first, step):
            found = columns.read(start, stop := min(start + step, shard.stop - first))
            for position in range(stop - start):
                record = {}
                for field in fields:
                    if not field.optional or found[layout.flag(field)][position]:
                        value = found[field.key][position]
                        if field.kind == "text":
                            value = str(value, "utf-8")
                        record[field.name] = value.item() if layout.is_number(field) else value
                yield record


def range_reader(
    manifest: Manifest, split: str, fields: Sequence[Field]
) -> Callable[[int, int], list[Sequence[Any]]]:
    """Reads a split's rows from a start to a stop through the library: a column for each field.

    A payload is a buffer of its stored bytes, or None. A missing label is -1.
    """
    for field in fields:
        if layout.is_dense(manifest.layout, field) and (
            lost := lost_commits(manifest, split, field)
        ):
            raise FeedrateError(
                f"{quoted(manifest.folder / lost[0])} is missing. "
                f"Run feedrate verify {quoted(manifest.folder)}."
            )
    columns = _Columns(manifest, split, fields)

    def column(found: dict[str, Any], field: Field) -> Sequence[Any]:
        if not field.payload:
            return found[field.key].tolist()
        values = [*map(bytes, found[field.key])]
        if not field.optional:
            return values
        present = found[layout.flag(field)]
        return [value if there else None for value, there in zip(values, present, strict=True)]

    def read(start: int, stop: int) -> list[Sequence[Any]]:
        found = columns.read(start, stop)
        return [column(found, field) for field in fields]

    return read
