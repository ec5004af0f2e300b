"""Parquet files, read in batches whose memory is bounded."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feedrate import console, limits
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.sources.kinds.table.arrow_columns import ArrowColumns
from feedrate.sources.kinds.table.table_file import Lines, TableFile

_BATCH_BYTES, _BATCH_ROWS = 1 << 25, 4096
_WORST_BATCH_BYTES = 1 << 27  # if every row repeats the longest value
_RATIO = 1000  # of a column's size in memory to its size in the file


class _ColumnSize(NamedTuple):
    """The memory that one column of one row group takes."""

    column: str  # its path, with dots
    total: int
    repeated: int = 0  # what a row may take by repeating another's value


def open_parquet(path: Path) -> TableFile:
    with _opened(path) as file:
        schema = file.schema_arrow
        footer, columns = file.metadata, range(file.metadata.num_columns)
        sizes = [[_size(path, footer, g, c) for c in columns] for g in range(file.num_row_groups)]
    own = ArrowColumns(path, schema)
    return own.table("Parquet file", lambda wanted: _rows(path, own, own.tops_of(wanted), sizes))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with (
            open(path, "rb") as raw,
            pq.ParquetFile(
                raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            ) as file,
        ):
            yield file
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FeedrateError(
            f"{quoted(path)} is a Parquet file that is cut short or damaged "
            f"({quoted(describe(error)[:120])}). Copy it again."
        ) from None


def _rows(
    path: Path, own: ArrowColumns, columns: list[str], sizes: list[list[_ColumnSize]]
) -> Lines:
    number = 0
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            size = _batch_rows(sizes[group], file.metadata.row_group(group).num_rows, columns)
            for batch in file.iter_batches(size, [group], columns, use_threads=False):
                rows = own.rows(batch, columns)
                yield from enumerate(rows, number + 1)
                number += len(rows)
        if number != file.metadata.num_rows:
            raise ValueError(f"{number} rows of {file.metadata.num_rows}")


def _leaf(array: Any) -> Any:
    if isinstance(array, pa.ExtensionArray):
        return _leaf(array.storage)
    if array.type.num_fields:
        return _leaf(array.field(0) if pa.types.is_struct(array.type) else array.values)
    return array


def _lengths(path: Path, footer: Any, group: int, column: int, rows: int) -> Iterator[Any]:
    """For each batch: the lengths of the values in the dictionary, and of those in the rows."""
    options = {"metadata": footer, "buffer_size": 1 << 20, "pre_buffer": False}
    with open(path, "rb") as raw, pq.ParquetFile(raw, read_dictionary=[column], **options) as file:
        for batch in file.reader.iter_batches(rows, [group], [column], use_threads=False):
            leaf = _leaf(batch.column(0))
            if not pa.types.is_dictionary(leaf.type):
                yield (lengths := pc.binary_length(leaf)), lengths
            elif len(leaf.dictionary):
                yield (lengths := pc.binary_length(leaf.dictionary)), lengths.take(leaf.indices)


def _size(path: Path, footer: Any, group: int, column: int) -> _ColumnSize:
    """Found without unpacking the column. Raises for one that is past the limit.

    A dictionary holds a value once however many rows repeat it, so the footer's sizes do not tell.
    """
    chunk, rows = footer.row_group(group).column(column), max(1, footer.row_group(group).num_rows)
    kind, count = footer.schema.column(column), chunk.num_values
    total, longest = max(chunk.total_uncompressed_size, max(4, kind.length) * count), 0
    most = max(limits.SAMPLE_BYTES, _RATIO * chunk.total_compressed_size)
    if chunk.physical_type == "BYTE_ARRAY" and total <= most:
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # where a value may repeat all of the one before
            longest = chunk.total_uncompressed_size
        elif chunk.has_dictionary_page and total * count > _WORST_BATCH_BYTES:
            batch = max(1, _BATCH_BYTES * rows // total)
            lengths = partial(_lengths, path, footer, group, column, batch)
            longest = next((pc.max(dictionary).as_py() or 0 for dictionary, _ in lengths()), 0)
            if longest * count > most:
                total = sum(pc.sum(own).as_py() or 0 for _, own in lengths())
    if total > min(most, limits.SAMPLE_BYTES * rows):
        raise FeedrateError(
            f"{quoted(path)}: the column {quoted(chunk.path_in_schema)} unpacks to "
            f"{console.size(total)} in row group {group}, past the limit of "
            f"{console.size(limits.SAMPLE_BYTES)}. Write smaller values or row groups."
        )
    return _ColumnSize(chunk.path_in_schema, total, longest * -(-count // rows))


def _batch_rows(sizes: list[_ColumnSize], rows: int, columns: list[str]) -> int:
    """How many rows of these top columns to read at a time."""
    own = [s for s in sizes if any(f"{s.column}.".startswith(f"{top}.") for top in columns)]
    usual = _BATCH_BYTES * rows // (1 + sum(size.total for size in own))
    worst = _WORST_BATCH_BYTES // (1 + sum(size.repeated for size in own))
    return max(1, min(_BATCH_ROWS, usual, worst))
