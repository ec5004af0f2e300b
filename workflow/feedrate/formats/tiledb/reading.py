"""Reads the arrays through the library."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.formats.info import DatasetInfo
from feedrate.formats.tiledb import layout
from feedrate.records.fields import Field, Record, Schema
from feedrate.records.filenames import STAGED
from feedrate.records.shards import Shard
from feedrate.storage import Location, S3Path
from feedrate.storage.libraries import tiledb_config


class Arrays:
    """A split's arrays. With `shard`, only its fragments: opening reads a file of each."""

    def __init__(self, info: DatasetInfo, split: str, shard: Shard | None = None) -> None:
        self._info, self._split = info, split
        self._timestamps = (layout.timestamp(info.layout, shard),) * 2 if shard else None
        self._opened: dict[str, Any] = {}
        self._context: Any = None

    @cached_property
    def root(self) -> Location:
        """The folder that holds them. Of a staged version, it has only the new fragments."""
        if (info := self._info).staged:
            return info.folder / STAGED
        if info.is_in_place:
            return info.folder
        self._links = info.version.linked(file.name for file in info.files)
        return Path(self._links.name)

    def get(self, dense: Field | None = None) -> Any:
        """That of a dense field, or else that of all the others."""
        return self.named(layout.array_name(self._split, dense))

    def named(self, name: str) -> Any:
        import tiledb

        if isinstance(self.root, S3Path):
            # An open array keeps the credentials that it had. Threads may still be reading it.
            context = _context((*tiledb_config(self.root).items(),), self._info.id)
            if context is not self._context:
                self._context, self._opened = context, {}
        if name not in self._opened:
            uri = str(self.root / name)
            self._opened[name] = tiledb.open(uri, timestamp=self._timestamps, ctx=self._context)
        return self._opened[name]

    def close(self) -> None:
        for array in self._opened.values():
            array.close()


@lru_cache(16)
def _context(config: tuple[tuple[str, str], ...], version: str) -> Any:
    """It caches small files by name, and an update gives the schema's file other bytes."""
    import tiledb

    return tiledb.Ctx(dict(config))


def as_bytes(found: dict[str, Any], field: Field) -> list[bytes]:
    """Each row of a dense field. Copies, or a sample in a shuffle buffer would hold them all."""
    (values,) = found.values()
    return np.ascontiguousarray(values).reshape(-1).view(f"V{field.fixed_size}").tolist()


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    table, tile, first = info.table, info.layout["tile"], info.split_start(shard.split)
    a_row = sum(
        f.fixed_size or table.field_bytes[f.name] // len(table) for f in table.schema.payloads
    )
    step = tile * max(1, min(256, layout.FRAGMENT_BYTES // max(a_row * tile, 1)))
    with closing(Arrays(info, shard.split, shard)) as arrays:
        for start in range(shard.start - first, shard.stop - first, step):
            stop = min(start + step, shard.stop - first)
            found: dict[str, Any] = {}  # by attribute, or by key for a dense field
            for dense in layout.array_fields(info.layout, info.schema):
                values = arrays.get(dense).query(dims=[]).multi_index[start : stop - 1]
                found.update({dense.key: as_bytes(values, dense)} if dense else values)
            yield from (_record(info.schema, found, row) for row in range(stop - start))


def _record(schema: Schema, found: dict[str, Any], row: int) -> Record:
    record = {}
    for field in schema.fields:
        if not field.optional or found[layout.flag(field)][row]:
            value = found[field.key][row]
            if field.kind == "text":
                value = str(value, "utf-8")
            record[field.name] = value.item() if layout.is_number(field) else value
    return record
