"""Arrow's columns as cells, with Hugging Face's features for images, audio and classes."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.table.table_file import Cells, EmbeddedFile, Lines, TableFile
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO

_types = pa.types
_MEDIA = {"Image": IMAGE, "Audio": AUDIO, "Video": VIDEO}  # by the type of a Hugging Face feature


class ArrowColumns:
    """A struct gives a column for each of its leaves. The schema's own are the top columns."""

    def __init__(self, path: Path, schema: Any) -> None:
        if len({*schema.names}) < len(schema.names):
            raise FeedrateError(f"{quoted(path)} has two columns of one name. Rename one.")
        self._path, self._schema, self._features = path, schema, _features(schema)
        self._tops = {leaf: top.name for top in schema for leaf in _leaves(top.name, top.type)}

    def tops_of(self, columns: Collection[str] | None) -> list[str]:
        wanted = {top for leaf, top in self._tops.items() if columns is None or leaf in columns}
        return [name for name in self._schema.names if name in wanted]

    def rows(self, batch: Any, tops: list[str]) -> list[Cells]:
        rows: list[Cells] = [{} for _ in range(batch.num_rows)]
        for top in tops:
            expect = _MEDIA.get(str(self._features.get(top, {}).get("_type")), "")
            for name, values in _columns(top, batch.column(top), expect):
                for row, value in zip(rows, values, strict=True):
                    if value is not None:
                        row[name] = value
        return rows

    def table(self, noun: str, lines: Callable[[Collection[str] | None], Lines]) -> TableFile:
        binary = {top.name for top in self._schema if _has_bytes(top.type)}
        table = TableFile(self._path, noun, lines, tuple(self._tops), unit="row", typed=True)
        table.binary = frozenset(leaf for leaf, top in self._tops.items() if top in binary)
        for column, feature in self._features.items():
            if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
                table.classes[column] = tuple(map(str, feature["names"]))
        return table


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """What the `datasets` library says of each column, or of the items of a column of lists."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for name, feature in features.items():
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
        yield name, [f and EmbeddedFile(f["bytes"], f["path"], expect) for f in files]
    elif _types.is_struct(kind):
        for field, inner in zip(kind, array.flatten(), strict=True):
            yield from _columns(f"{name}/{field.name}", inner, "")
    elif _is_bytes(kind):
        yield name, [v if v is None else EmbeddedFile(v, None, expect) for v in array.to_pylist()]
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
