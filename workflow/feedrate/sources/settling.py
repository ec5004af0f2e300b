"""Reads a placed record back, checks it, and gives the values that its row will hold."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from feedrate import limits
from feedrate.durable import checksum
from feedrate.errors import BadSample, quoted
from feedrate.records.fields import CLIPS, Field, Schema
from feedrate.records.table import STAGED, Origin
from feedrate.sources.staging import NO_DTYPE, Placed, as_npy, media_of, read_part


class Pending(NamedTuple):
    """A payload whose stored form is new, and has yet to go into the staging file."""

    data: bytes
    media: str


class Settled(NamedTuple):
    values: dict[str, Any] | None  # None for a bad record
    defects: list[tuple[str, str]]  # names and reasons


class Settler:
    """Threads may share it."""

    def __init__(self, schema: Schema, root: str, staging: Path, empties: dict[str, bytes]) -> None:
        self._schema, self._staging, self._empties = schema, staging, empties
        self._prefix = root.rstrip("/") + "/"
        self._fields = {field.name: field for field in schema.fields}
        self._labels = {name: number for number, name in enumerate(schema.classes)}

    def __call__(self, name: str, placed: dict[str, Any]) -> Settled:
        values, defects, size = {}, [], 0
        for key, value in placed.items():
            try:
                values[key] = found = self._value(self._fields[key], value)
                limits.check_sample(size := size + getattr(found, "size", 0))
            except BadSample as error:
                values.pop(key, None)
                file = value[0] if isinstance(value, list) and value[1] is None else ""
                inner = file.removeprefix(self._prefix) or key
                several = len(self._schema.payloads) > 1 and not name.endswith(inner)
                defects.append((name, f"{quoted(inner)}: " * several + str(error)))
                # A frame keeps its place and its other modalities. No window will take it.
                if self._schema.content != CLIPS:
                    return Settled(None, defects)
        return Settled(values, defects)

    def _value(self, field: Field, value: Any) -> Any:
        if isinstance(value, list):
            return self._payload(field, Placed(*value))
        if field.kind == "bytes":
            return Pending(value.encode(), "txt")
        if isinstance(value, str) and field.kind != "text":
            value = self._labels[value]
        if field.kind == "array":
            return Pending(field.stored_dtype.type(value).tobytes(), "npy")
        return float(value) if field.kind == "float" else value

    def _payload(self, field: Field, placed: Placed) -> Origin | Pending:
        if placed.dtype == NO_DTYPE and field.kind == "array":
            return Pending(self._empties[field.name], "npy")
        data = read_part(placed.path or self._staging, placed.offset, placed.size)
        if field.kind == "array" and field.shape is None and placed.dtype:
            return Pending(as_npy(placed, data), "npy")
        media = "npy"
        if field.kind == "bytes":
            stated = placed.media or next(iter(field.media), "")
            media = media_of(data, placed.expect, stated, placed.dimensions)
        path = os.fsencode(placed.path.removeprefix(self._prefix)) if placed.path else STAGED
        return Origin(path, placed.offset, len(data), checksum(data), media)
