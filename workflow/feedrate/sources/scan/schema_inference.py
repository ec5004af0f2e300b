"""Infers the schema from the records as they are listed."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import LABEL, Field, Kind, Schema
from feedrate.records.spans import npy_header
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO, Reading
from feedrate.sources.scan.staging import NO_DTYPE, PayloadRef

_KIND_NAMES = {"bytes": "bytes", "array": "an array", "int": "a number", "float": "a number"}


def _field_of(name: str, value: Any) -> Field:
    if not isinstance(value, PayloadRef):
        kinds: dict[type, Kind] = {int: "int", float: "float", str: "text"}
        return Field(name, kinds.get(type(value), "float"))
    if not value.dtype:
        return Field(name, "bytes")
    return Field(name, "array", dtype=np.dtype(value.dtype).name, shape=tuple(value.shape))


class SchemaInference:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._seen: dict[str, tuple[Field, str]] = {}  # each with the first record that had it
        self._signatures: set[Any] = set()  # a cache that spares making a Field for each value
        self._inexact: dict[str, str] = {}  # fields with an integer that no float can hold
        self._class_names: set[str] = set()
        self._with_empty: set[str] = set()  # fields that hold an empty list in some record
        self._first_fields: dict[str, Field] = {}  # each field as its first value had it

    def note_label(self, label: Any) -> None:
        """Also of the records that `limit` leaves out, so that the numbers do not shift."""
        if isinstance(label, str):
            self._class_names.add(label)

    def add(self, record: str, values: dict[str, Any]) -> None:
        self.note_label(values.get(LABEL))
        for name, value in values.items():
            if isinstance(value, int) and abs(value) > 2**53:
                self._inexact.setdefault(name, record)
            if isinstance(value, PayloadRef) and value.dtype == NO_DTYPE:
                self._with_empty.add(name)
                continue
            signature = (name, value[-2:] if isinstance(value, PayloadRef) else type(value))
            if signature not in self._signatures:
                if len(self._signatures) < 4 * limits.FIELDS:
                    self._signatures.add(signature)
                self._merge(record, _field_of(name, value))

    def _merge(self, record: str, new: Field) -> None:
        old, first = self._seen.setdefault(new.name, (new, record))
        self._first_fields.setdefault(new.name, new)
        if len(self._seen) > limits.FIELDS:
            raise FeedrateError(
                f"with {quoted(record)}, the source has more than the limit of "
                f"{limits.FIELDS:,} fields, such as {quoted(new.name)}."
            )
        if {old.kind, new.kind} == {"int", "float"}:
            self._seen[new.name] = Field(new.name, "float"), first
        elif old.kind != new.kind:
            was, now = (_KIND_NAMES.get(field.kind, "text") for field in (old, new))
            raise FeedrateError(
                f"the field {quoted(new.name)} is {was} in {quoted(first)}, "
                f"but {now} in {quoted(record)}. Make them alike."
            )
        elif old != new:
            self._seen[new.name] = Field(new.name, "array"), first

    def empty_arrays(self) -> dict[str, bytes]:
        """By field: the stored form of an empty list, with the type of the first full one."""
        arrays = (f for n, f in self._first_fields.items() if n in self._with_empty and f.dtype)
        return {f.name: npy_header(f.stored_dtype, (0, *(f.shape or ())[1:])) for f in arrays}

    def schema(self) -> Schema:
        """Without media types and which fields are optional: only the kept records tell those."""
        reading = self._reading
        if reading.schema:
            return reading.schema
        fields = [field for field, _ in self._seen.values()]
        for field in fields:
            if field.kind == "float" and field.name in self._inexact:
                raise FeedrateError(
                    f"the field {quoted(field.name)} holds fractions, and in "
                    f"{quoted(self._inexact[field.name])} an integer that a float cannot hold."
                )
        for field in fields:
            if field.name in self._with_empty and not field.payload:
                raise FeedrateError(
                    f"the field {quoted(field.name)} is a list in some records, but not in "
                    f"{quoted(self._seen[field.name][1])}. Make them alike."
                )
        fields += [Field(name, "bytes") for name in sorted(self._with_empty - {*self._seen})]
        varying = {f.name for f in fields if f.kind == "array"} & (
            reading.varying | self._with_empty
        )
        fields = [Field(f.name, "array") if f.name in varying else f for f in fields]
        classes = reading.classes
        if Field(LABEL, "text") in fields:
            fields[fields.index(Field(LABEL, "text"))] = Field(LABEL, "int")
            classes, reading.labels_are_names = tuple(sorted({*self._class_names})), True
        if not any(field.payload for field in fields):
            fields = [_as_payload(field, alone=len(fields) == 1) for field in fields]
        fields.sort(key=lambda field: (field.name != IMAGE, field.name not in (AUDIO, VIDEO)))
        return Schema(tuple(fields), classes, reading.content)


def _as_payload(field: Field, alone: bool) -> Field:
    """A loader reads payloads, so a record of only text and numbers has these as its payloads."""
    if field.name == LABEL and not alone:
        return field
    if field.kind == "text":
        return replace(field, kind="bytes", media=("txt",))
    return Field(field.name, "array", dtype=field.stored_dtype.name, shape=())
