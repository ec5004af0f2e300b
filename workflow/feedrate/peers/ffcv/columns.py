"""How fields lie in a .beton file. Only FFCV's own types are used, so any FFCV can open it."""

import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ffcv.fields import BytesField, FloatField, IntField, NDArrayField, RGBImageField
from ffcv.fields.rgb_image import IMAGE_MODES
from ffcv.memory_managers import OSCacheManager
from ffcv.reader import Reader

from feedrate.plugins import Field, picture

FILE = "data.beton"
JPEG, PIXELS = IMAGE_MODES["jpg"], IMAGE_MODES["raw"]
ABSENT = -1
_COMPILED_TYPES = "?bBhHiIlLqQfdFD"


def name_of(field: Field) -> str:
    """FFCV cuts names at 16 letters."""
    name = field.name
    return name if len(name) < 16 else f"{name[:6]}~{zlib.crc32(name.encode()):08x}"


def lengths_of(field: Field) -> str:
    """FFCV has no absent value and misreads an empty one, so a second column tells of those."""
    return f"{name_of(field)}#"


def files_of(field: Field) -> str:
    """The column, if any, with the files of those images that are stored as pixels."""
    return f"{name_of(field)}@"


def type_of(field: Field) -> Any:
    """For any field but the image."""
    if field.kind in ("int", "float"):
        return IntField() if field.kind == "int" else FloatField()
    if field.shape is None or field.optional or not math.prod(field.shape):
        return BytesField()
    dtype = np.dtype(field.dtype)
    if field.shape and dtype.isnative and dtype.char in _COMPILED_TYPES:
        return NDArrayField(dtype, field.shape)
    return NDArrayField(np.dtype(np.uint8), (dtype.itemsize * math.prod(field.shape),))


class Column:
    """One field of an open file."""

    def __init__(self, reader: Any, field: Field) -> None:
        self.field, self.name = field, name_of(field)
        self.type = reader.handlers[self.name]
        self.is_image = isinstance(self.type, RGBImageField)
        self.is_ragged = self.is_image or isinstance(self.type, BytesField)
        self.pointer = "data_ptr" if self.is_image else "ptr"
        tables = dict(zip(reader.field_names, reader.metadata.dtype.names, strict=True))
        self.entries = reader.metadata[tables[self.name]]
        lengths, files = tables.get(lengths_of(field)), tables.get(files_of(field))
        self.lengths = reader.metadata[lengths] if lengths else None
        self.files = reader.metadata[files] if files else None

    def values(self, indices: Any, stored: list[Any], files: Any = None) -> list[Any]:
        """What the bytes of those records stand for."""
        if self.is_image:
            entries = self.entries[indices]
            for row in np.flatnonzero(entries["mode"] == PIXELS).tolist():
                shape = entries["height"][row], entries["width"][row], 3
                pixels = np.frombuffer(stored[row], np.uint8).reshape(shape)
                stored[row] = files[row] if files else pixels
        if self.lengths is not None:
            lengths = self.lengths[indices]
            for row in np.flatnonzero(lengths <= 0).tolist():
                stored[row] = None if lengths[row] == ABSENT else b""
        return stored


def read(folder: Path, fields: Sequence[Field]) -> Iterator[dict[str, Any]]:
    reader = Reader(str(folder / FILE))
    manager, columns = OSCacheManager(reader), [Column(reader, field) for field in fields]
    fetch = manager.compile_reader()

    def value(column: Column, index: int) -> Any:
        entry, kind = column.entries[index], column.field.kind
        if column.lengths is not None and column.lengths[index] == ABSENT:
            return None
        if kind in ("int", "float"):
            return entry.item()
        data = fetch(entry[column.pointer] if column.is_ragged else entry, state).tobytes()
        (data,) = column.values([index], [data])
        if isinstance(data, np.ndarray) and column.files is not None:
            file = fetch(column.files[index]["ptr"], state).tobytes()
            return file if np.array_equal(picture(file), data) else data  # so that both are checked
        return data.decode(errors="surrogatepass") if kind == "text" else data

    with manager.context:
        state = manager.context.state
        for index in range(reader.num_samples):
            yield {column.field.name: value(column, index) for column in columns}
