"""`samples.parquet`: one row a record, in stored order. Later steps trust it alone."""

import builtins
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedrate.durable import Buffer, checksum, replacing
from feedrate.errors import SourceChanged, quoted
from feedrate.records.fields import Field, Record, Schema
from feedrate.sequences import batched, in_order
from feedrate.storage import Location, S3Path, concurrency, read_range

if TYPE_CHECKING:
    import pyarrow as pa

ROW_GROUP = 8192  # readers hold one row group at a time, whatever the size of the table
_SCALARS = {"int": "int64", "float": "float64", "text": "string"}
# A record's id is its row's number, unless the table has this column. No field's key has a hyphen.
RECORD_ID = "record-id"

STAGED = b""  # as a path: the staging file, which holds what the source cannot give by offset


class Origin(NamedTuple):
    """Where a payload's bytes are in the source, and what they must be."""

    path: bytes  # relative to the source's root; bytes, since file names need not be UTF-8
    offset: int | None  # None: the whole file
    size: int
    checksum: str
    media: str

    def matches(self, data: Buffer) -> bool:
        return len(data) == self.size and checksum(data) == self.checksum


_ORIGIN = ("binary", "int64", "int64", "string", "string")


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


def columns_of(field: Field) -> list[str]:
    """Payloads take one column for each part of their Origin."""
    if field.payload:
        return [f"{field.key}.{part}" for part in Origin._fields]
    return [field.key]


def same_scalar(one: Any, other: Any) -> bool:
    """In type and bit for bit, except that all NaNs are the same."""
    if isinstance(one, float) and isinstance(other, float):
        return one.hex() == other.hex()
    return type(one) is type(other) and one == other


def same_value(expected: Any, found: Any) -> bool:
    """`expected` is a value of a row, and `found` what a copy holds for it."""
    if isinstance(expected, Origin):
        return found is not None and expected.matches(found)
    return same_scalar(expected, found)


def integers(column: "pa.ChunkedArray") -> NDArray[np.int64]:
    """With -1 for an absent one. Arrow's own way gives floats then, and imports pandas."""
    array = column.combine_chunks()
    (valid, data), rows = array.buffers(), slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, np.int64, rows.stop)[rows]
    if not array.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(valid, "u1"), bitorder="little")[rows], values, -1)


def write_table(
    path: Path, schema: Schema, rows: Iterable[Row], like: "Table | None" = None
) -> None:
    """Write rows that are in stored order: each split together, and each group together.

    With `like`, they are that table's records, and keep their ids.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = [("name", "string"), ("split", "string"), ("group", "int64")]
    for field in schema.fields:
        types = _ORIGIN if field.payload else (_SCALARS[field.kind],)
        columns += zip(columns_of(field), types, strict=True)
    ids = like.column(RECORD_ID) if like and like.has_ids else None
    layout = pa.schema([*columns, (RECORD_ID, "int64")] if ids else columns)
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
            if ids:
                data.append([*islice(ids, len(block))])
            identity.update(ascii(data).encode())
            writer.write_batch(pa.record_batch([list(column) for column in data], schema=layout))
        about = {"id": identity.hexdigest(), "splits": splits, "bytes": sizes, **schema.to_json()}
        about |= {"history": like.history} if like and like.history else {}
        writer.add_key_value_metadata({"feedrate": json.dumps(about)})


class Table:
    """`root` is the folder that the payloads' paths start from.

    `find` says where the file is now, if an update of its dataset may move it.
    """

    def __init__(
        self,
        path: Location,
        root: Location | None = None,
        staging: Path | None = None,
        find: Callable[[], Location] | None = None,
    ) -> None:
        import pyarrow.parquet as pq

        self.path, self.root, self.staging, self._find = path, root, staging, find
        self._prefix = os.fsencode(f"{root}/")  # spares making a Path for each payload
        self._last: tuple[Any, Any] = (None, None)  # small shards share a row group
        self.borrowed = False  # the root is our own download, which no dataset may point at
        self.spool: Callable[[Origin], builtins.bytes] | None = None  # see `dataset/spool.py`
        with self._open() as file:
            self._footer = pq.read_metadata(file)
        about = json.loads(self._footer.metadata[b"feedrate"])
        self.id: str = about["id"]
        self.schema = Schema.from_json(about)
        self.field_bytes: dict[str, int] = about["bytes"]
        self.history: dict[str, Any] = about.get("history", {})  # see `sources/scan/growth.py`
        self.has_ids = RECORD_ID in self._footer.schema.names
        self.splits: list[Split] = []
        for name, count in about["splits"].items():
            self.splits.append(Split(name, len(self), len(self) + count))

    def _open(self) -> BinaryIO:
        while True:
            path = self.path
            file = path.open() if isinstance(path, S3Path) else open(path, "rb")  # noqa: SIM115
            self.path = self._find() if self._find else path
            if self.path == path:
                return file
            file.close()

    def __len__(self) -> int:
        return self.splits[-1].stop if self.splits else 0

    @property
    def bytes(self) -> int:
        return sum(self.field_bytes.values())

    def rows_at_once(self, most: int) -> int:
        """So many have payloads of about 16 MiB."""
        return max(1, min(most, (1 << 24) * len(self) // max(self.bytes, 1)))

    def blocks(
        self, start: int = 0, stop: int | None = None, columns: list[str] | None = None
    ) -> Iterator["pa.Table"]:
        """Rows start to stop, at most a row group at a time."""
        stop = len(self) if stop is None else stop
        for first in range(start - start % ROW_GROUP, stop, ROW_GROUP):
            skip = max(start - first, 0)
            yield self._row_group(first // ROW_GROUP, columns).slice(skip, stop - first - skip)

    def _row_group(self, number: int, columns: list[str] | None) -> "pa.Table":
        import pyarrow.parquet as pq

        asked, block = self._last
        if asked != (number, columns):
            with self._open() as file:
                # Arrow reads ahead in threads of its own, which can abort a process as it exits.
                ahead = isinstance(self.path, S3Path)
                parquet = pq.ParquetFile(file, metadata=self._footer, pre_buffer=ahead)
                block = parquet.read_row_group(number, columns, use_threads=False)
            self._last = (number, columns and [*columns]), block
        return block

    def column(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        for block in self.blocks(start, stop, [name]):
            yield from block[name].to_pylist()

    def integers(
        self, name: str, start: int = 0, stop: int | None = None
    ) -> Iterator[NDArray[np.int64]]:
        """A column in pieces, with -1 for an absent value."""
        return (integers(block[name]) for block in self.blocks(start, stop, [name]) if len(block))

    def ids(self, start: int, stop: int) -> NDArray[np.int64]:
        if not self.has_ids or start == stop:
            return np.arange(start, stop)
        return np.concatenate([*self.integers(RECORD_ID, start, stop)])

    def checksums(
        self, field: Field, start: int = 0, stop: int | None = None
    ) -> Iterator[NDArray[np.uint64]]:
        """Of a field's payloads, in pieces, with 0 for an absent one."""
        for block in self.blocks(start, stop, [f"{field.key}.checksum"]):
            digits = "".join(text or "0" * 16 for text in block[0].to_pylist())
            yield np.frombuffer(bytes.fromhex(digits), ">u8").astype("<u8")

    def largest(self, field: Field) -> int:
        """The size of the field's largest payload."""
        return max([0, *(int(sizes.max()) for sizes in self.integers(f"{field.key}.size"))])

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[Row]:
        for block in self.blocks(start, stop):
            yield from self.unpack(block)

    def unpack(self, block: "pa.Table") -> Iterator[Row]:
        data = block.to_pydict()
        names = [field.name for field in self.schema.fields]
        columns: list[Iterable[Any]] = []
        for field in self.schema.fields:
            if field.payload:
                parts = zip(*(data[column] for column in columns_of(field)), strict=True)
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
        assert self.root is not None
        wanted = {field.name for field in (self.schema.fields if fields is None else fields)}

        def filled(row: Row) -> tuple[Row, Record]:
            return row, {
                name: self.fetch(value) if isinstance(value, Origin) else value
                for name, value in row.values.items()
                if name in wanted
            }

        return in_order(filled, self.rows(start, stop), 1 if self.spool else concurrency(self.root))

    def fetch(self, origin: Origin) -> builtins.bytes:
        """One payload, checked against the scan."""
        path: bytes | Location = self._prefix + origin.path
        if self.staging and origin.path == STAGED:
            path = self.staging
        elif isinstance(self.root, S3Path):
            path = self.root / os.fsdecode(origin.path)
        try:
            data = self.spool(origin) if self.spool else _read(path, origin)
        except OSError as error:
            problem = f"cannot be read any more ({error.strerror})"
        else:
            if origin.matches(data):
                return data
            problem = "changed after the scan"
        shown = quoted(os.fsdecode(path) if isinstance(path, bytes) else path)
        raise SourceChanged(f"{shown} {problem}. Run again with -R scan, to scan the source anew.")


def _read(path: bytes | Location, origin: Origin) -> bytes:
    if isinstance(path, S3Path):
        whole = origin.offset is None
        return path.read_bytes() if whole else read_range(path, origin.offset or 0, origin.size)
    with open(path, "rb", buffering=0) as file:
        if origin.offset is None:
            return file.readall()
        return os.pread(file.fileno(), origin.size, origin.offset)
