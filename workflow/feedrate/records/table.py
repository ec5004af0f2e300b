"""`samples.parquet`: one row a record, in stored order. Later steps trust it alone."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from feedrate.durable import checksum, replacing
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import Field, Record, Schema
from feedrate.sequences import batched, in_order
from feedrate.storage import Location, S3Path, concurrency, read_range

ROW_GROUP = 8192  # readers hold one row group at a time, whatever the size of the table
_SCALARS = {"int": pa.int64(), "float": pa.float64(), "text": pa.string()}


STAGED = b""  # as a path: the staging file, which holds what the source cannot give by offset


class Origin(NamedTuple):
    """Where a payload's bytes are in the source, and what they must be."""

    path: bytes  # relative to the source's root; bytes, since file names need not be UTF-8
    offset: int | None  # None: the whole file
    size: int
    checksum: str
    media: str


_ORIGIN = (pa.binary(), pa.int64(), pa.int64(), pa.string(), pa.string())


class Row(NamedTuple):
    name: str
    split: str
    group: int
    values: dict[str, Any]  # a scalar's value or a payload's Origin; absent fields are left out


@dataclass(frozen=True)
class Split:
    name: str
    start: int
    stop: int


def _columns(field: Field) -> list[str]:
    """Payloads take one column for each part of their Origin."""
    if field.payload:
        return [f"{field.key}.{part}" for part in Origin._fields]
    return [field.key]


def write_table(path: Path, schema: Schema, rows: Iterable[Row]) -> None:
    """Write rows that are in stored order: each split together, and each group together."""
    columns = [("name", pa.string()), ("split", pa.string()), ("group", pa.int64())]
    for field in schema.fields:
        types = _ORIGIN if field.payload else (_SCALARS[field.kind],)
        columns += zip(_columns(field), types, strict=True)
    layout = pa.schema(columns)
    identity = xxhash.xxh3_64(json.dumps(schema.to_json()).encode())
    splits: Counter[str] = Counter()
    sizes = dict.fromkeys((field.name for field in schema.payloads), 0)
    with replacing(path) as file, pq.ParquetWriter(file, layout, compression="zstd") as writer:
        for block in batched(rows, ROW_GROUP):
            splits.update(row.split for row in block)
            data: list[Sequence[Any]] = list(zip(*block, strict=True))[:3]
            for field in schema.fields:
                values = [row.values.get(field.name) for row in block]
                if field.payload:
                    sizes[field.name] += sum(origin.size for origin in values if origin)
                    data += zip(*(origin or [None] * 5 for origin in values), strict=True)
                else:
                    data.append(values)
            identity.update(ascii(data).encode())
            writer.write_batch(pa.record_batch([list(column) for column in data], schema=layout))
        about = {"id": identity.hexdigest(), "splits": splits, "bytes": sizes, **schema.to_json()}
        writer.add_key_value_metadata({"feedrate": json.dumps(about)})


class Table:
    """`root` is the folder that the payloads' paths start from."""

    def __init__(
        self, path: Location, root: Location | None = None, staging: Path | None = None
    ) -> None:
        self.path, self.root, self.staging = path, root, staging
        self.borrowed = False  # the root is our own download, which no dataset may point at
        with self._open() as file:
            self._footer = pq.read_metadata(file)
        about = json.loads(self._footer.metadata[b"feedrate"])
        self.id: str = about["id"]
        self.schema = Schema.from_json(about)
        self.field_bytes: dict[str, int] = about["bytes"]
        self.splits: list[Split] = []
        self._length = 0
        for name, count in about["splits"].items():
            self.splits.append(Split(name, self._length, self._length + count))
            self._length += count

    def _open(self) -> BinaryIO:
        return self.path.open() if isinstance(self.path, S3Path) else open(self.path, "rb")

    def __len__(self) -> int:
        return self._length

    @property
    def bytes(self) -> int:
        return sum(self.field_bytes.values())

    def blocks(
        self, start: int = 0, stop: int | None = None, columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        """Rows start to stop, at most a row group at a time."""
        stop = len(self) if stop is None else stop
        with self._open() as file:
            # Arrow reads ahead in threads of its own, which can abort a process as it exits.
            ahead = isinstance(self.path, S3Path)
            parquet = pq.ParquetFile(file, metadata=self._footer, pre_buffer=ahead)
            for first in range(start - start % ROW_GROUP, stop, ROW_GROUP):
                block = parquet.read_row_group(first // ROW_GROUP, columns, use_threads=False)
                skip = max(start - first, 0)
                yield block.slice(skip, stop - first - skip)

    def column(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        for block in self.blocks(start, stop, [name]):
            yield from block[name].to_pylist()

    def largest(self, field: Field) -> int:
        """The size of the field's largest payload."""
        return max(filter(None, self.column(f"{field.key}.size")), default=0)

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[Row]:
        for block in self.blocks(start, stop):
            yield from self.unpack(block)

    def unpack(self, block: pa.Table) -> Iterator[Row]:
        data = block.to_pydict()
        names = [field.name for field in self.schema.fields]
        columns: list[Iterable[Any]] = []
        for field in self.schema.fields:
            if field.payload:
                parts = zip(*(data[column] for column in _columns(field)), strict=True)
                columns.append([None if part[0] is None else Origin(*part) for part in parts])
            else:
                columns.append(data[field.key])
        for name, split, group, *values in zip(
            data["name"], data["split"], data["group"], *columns, strict=True
        ):
            present = {n: v for n, v in zip(names, values, strict=True) if v is not None}
            yield Row(name, split, group, present)

    def records(
        self, start: int, stop: int, fields: Sequence[Field] | None = None
    ) -> Iterator[tuple[Row, Record]]:
        """Rows with their payloads, read from the source and checked against the scan."""
        root = self.root
        assert root is not None
        fetch = partial(_fetch, root, os.fsencode(f"{root}/"), self.staging)
        wanted = {field.name for field in (self.schema.fields if fields is None else fields)}

        def filled(row: Row) -> tuple[Row, Record]:
            return row, {
                name: fetch(value) if isinstance(value, Origin) else value
                for name, value in row.values.items()
                if name in wanted
            }

        return in_order(filled, self.rows(start, stop), concurrency(root))


def _read(path: bytes | Location, origin: Origin) -> bytes:
    if isinstance(path, S3Path):
        whole = origin.offset is None
        return path.read_bytes() if whole else read_range(path, origin.offset or 0, origin.size)
    with open(path, "rb", buffering=0) as file:
        if origin.offset is None:
            return file.readall()
        return os.pread(file.fileno(), origin.size, origin.offset)


def _fetch(root: Location, prefix: bytes, staging: Path | None, origin: Origin) -> bytes:
    """`prefix` is the root as bytes, which spares making a Path for each payload."""
    path: bytes | Location = prefix + origin.path
    if staging and origin.path == STAGED:
        path = staging
    elif isinstance(root, S3Path):
        path = root / os.fsdecode(origin.path)
    try:
        data = _read(path, origin)
    except OSError as error:
        problem = f"cannot be read any more ({error.strerror})"
    else:
        if len(data) == origin.size and checksum(data) == origin.checksum:
            return data
        problem = "changed after the scan"
    shown = quoted(os.fsdecode(path) if isinstance(path, bytes) else path)
    raise FeedrateError(f"{shown} {problem}. Run again with -R scan, to scan the source anew.")
