"""Parquet, with Hugging Face's columns of images, audio and classes."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedrate import console, limits
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.sources.kinds.table.sheet import Cells, Embedded, Lines, Sheet
from feedrate.sources.reading import AUDIO, IMAGE

_BATCH_BYTES, _BATCH_ROWS = 1 << 25, 4096
_RATIO = 1000  # of a column's size in memory to its size in the file
_types = pa.types


def open_parquet(path: Path) -> Sheet:
    with _opened(path) as file:
        schema = file.schema_arrow
        for group in range(file.num_row_groups):
            _check_size(path, file.metadata.row_group(group), group)
    if len({*schema.names}) < len(schema.names):
        raise FeedrateError(f"{quoted(path)} has two columns of one name. Rename one.")
    features = _features(schema)
    tops = {leaf: top.name for top in schema for leaf in _leaves(top.name, top.type)}
    heavy = {top.name for top in schema if _has_bytes(top.type)}

    def lines(columns: Collection[str] | None) -> Lines:
        wanted = {top for leaf, top in tops.items() if columns is None or leaf in columns}
        return _rows(path, [name for name in schema.names if name in wanted], features)

    sheet = Sheet(path, "Parquet file", lines, tuple(tops), "row", typed=True)
    sheet.heavy = frozenset(leaf for leaf, top in tops.items() if top in heavy)
    for column, feature in features.items():
        if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
            sheet.classes[column] = tuple(map(str, feature["names"]))
    return sheet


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


def _chunks(group: Any) -> Iterator[tuple[Any, int]]:
    """Each column of a row group, with about its size in memory."""
    for chunk in map(group.column, range(group.num_columns)):
        yield chunk, max(chunk.total_uncompressed_size, 4 * chunk.num_values)


def _check_size(path: Path, group: Any, number: int) -> None:
    for chunk, size in _chunks(group):
        if size > limits.SAMPLE_BYTES * max(1, group.num_rows) or (
            size > max(limits.SAMPLE_BYTES, _RATIO * chunk.total_compressed_size)
        ):
            raise FeedrateError(
                f"{quoted(path)}: the column {quoted(chunk.path_in_schema)} unpacks to "
                f"{console.size(size)} in row group {number}, past the limit of "
                f"{console.size(limits.SAMPLE_BYTES)}. Write smaller values or row groups."
            )


def _batch_rows(group: Any, columns: list[str]) -> int:
    own = [p for p in _chunks(group) if p[0].path_in_schema.split(".")[0] in columns]
    usual = _BATCH_BYTES * group.num_rows // (1 + sum(size for _, size in own))
    # With a dictionary, each row may repeat one value that is as large as the whole column.
    worst = sum(size for chunk, size in own if chunk.physical_type == "BYTE_ARRAY")
    return max(1, min(_BATCH_ROWS, usual, limits.SAMPLE_BYTES // (1 + worst)))


def _rows(path: Path, columns: list[str], features: dict[str, Any]) -> Lines:
    number = 0
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            size = _batch_rows(file.metadata.row_group(group), columns)
            for batch in file.iter_batches(size, [group], columns, use_threads=False):
                rows: list[Cells] = [{} for _ in range(batch.num_rows)]
                for top in columns:
                    expect = {"Image": IMAGE, "Audio": AUDIO}.get(
                        str(features.get(top, {}).get("_type")), ""
                    )
                    for name, values in _columns(top, batch.column(top), expect):
                        for row, value in zip(rows, values, strict=True):
                            if value is not None:
                                row[name] = value
                yield from enumerate(rows, number + 1)
                number += len(rows)
        if number != file.metadata.num_rows:
            raise ValueError(f"{number} rows of {file.metadata.num_rows}")


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """What the `datasets` library says of each column, or of the items of a column of lists."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"][
            "features"
        ].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            found[name] = dict(inner)
    return found


def _is_list(kind: Any) -> bool:
    return _types.is_list(kind) or _types.is_large_list(kind) or _types.is_fixed_size_list(kind)


def _is_bytes(kind: Any) -> bool:
    return "binary" in str(kind).partition("<")[0]


def _is_file(kind: Any) -> bool:
    return _types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def _has_bytes(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_bytes(kind.storage_type)
    if _types.is_dictionary(kind):
        return _has_bytes(kind.value_type)
    inner = (kind.field(n).type for n in range(kind.num_fields))
    return _is_bytes(kind) or _is_file(kind) or any(map(_has_bytes, inner))


def _leaves(name: str, kind: Any) -> Iterator[str]:
    if _types.is_struct(kind) and not _is_file(kind):
        for field in kind:
            yield from _leaves(f"{name}/{field.name}", field.type)
    else:
        yield name


def _columns(name: str, array: Any, expect: str) -> Iterator[tuple[str, list[Any]]]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        shape = getattr(kind, "shape", None)  # of a tensor, which is stored flat
        for leaf, values in _columns(name, array.storage, expect):
            yield leaf, [v if v is None or not shape else np.reshape(v, shape) for v in values]
    elif _types.is_dictionary(kind):
        yield from _columns(name, array.dictionary_decode(), expect)
    elif _is_file(kind):
        files = array.to_pylist()
        yield name, [f and Embedded(f["bytes"], f["path"], expect) for f in files]
    elif _types.is_struct(kind):
        for field, inner in zip(kind, array.flatten(), strict=True):
            yield from _columns(f"{name}/{field.name}", inner, "")
    elif _is_bytes(kind):
        yield name, [v if v is None else Embedded(v, None, expect) for v in array.to_pylist()]
    elif _is_list(kind) and _has_bytes(kind):
        lists: list[Any] = [cell.values if cell.is_valid else [] for cell in array]
        for place in range(min(limits.FIELDS + 1, max(map(len, lists), default=0))):
            absent = pa.nulls(1, kind.value_type)
            items = [v[place : place + 1] if place < len(v) else absent for v in lists]
            yield from _columns(f"{name}/{place}", pa.concat_arrays(items), expect)
    elif dtype := _is_list(kind) and _dtype(kind):
        yield name, [_array(cell, dtype) if cell.is_valid else None for cell in array]
    elif _types.is_decimal(kind) or (_types.is_temporal(kind) and not _types.is_interval(kind)):
        yield name, array.cast(pa.string()).to_pylist()
    else:
        yield name, array.to_pylist()


def _dtype(kind: Any) -> str | None:
    while _is_list(kind):
        kind = kind.value_type
    plain = _types.is_integer(kind) or _types.is_floating(kind) or _types.is_boolean(kind)
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype.name if plain else None


def _array(cell: Any, dtype: str) -> Any:
    """A plain list, where it is ragged or has gaps."""
    values, shape = cell.values, [len(cell.values)]
    while _is_list(values.type) and not values.null_count:
        lengths = {len(inner) for inner in values}
        if len(lengths) > 1:
            return cell.as_py()
        shape.append(max(lengths, default=0))
        values = values.flatten()
    if values.null_count:
        return cell.as_py()
    return values.to_numpy(zero_copy_only=False).astype(dtype, copy=False).reshape(shape)
