"""Reads the kinds of value that settings have, as people type them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from feedrate import usercode
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.storage import Location, S3Path, scratch
from feedrate.storage.scratch import Scratch

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def one_of(what: str, choices: Iterable[str]) -> Any:
    def parse(value: Any) -> str:
        if (name := str(value).strip().lower()) not in choices:
            raise ValueError(unknown(what, str(value).strip(), choices))
        return name

    return parse


def listed(value: Any) -> list[Any]:
    given = value if isinstance(value, list | tuple | dict) else re.split(r"[,;\s]+", str(value))
    return [item for item in given if str(item).strip()]


def some_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    def parse(value: Any) -> tuple[str, ...]:
        names = {one_of(what, choices)(name) for name in listed(value)}
        if not names:
            raise ValueError(f"name at least one of {', '.join(choices)}")
        return tuple(name for name in choices if name in names)

    return BeforeValidator(parse)


def local_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError(f"expected a path, but got {value!r}")
    if re.match(r"[a-z][a-z0-9+]*://", str(value)):
        raise ValueError(f"{quoted(value)} is a URL, and must be a folder")
    return Path(os.path.realpath(os.path.expanduser(value)))


def _location(value: Any) -> Location:
    scheme, marked, rest = str(value).partition("://")
    if not marked or not re.fullmatch(r"\w[\w+]*", scheme):
        return local_path(value)
    if scheme.lower() != "s3":  # the rest is not shown, as it may hold a secret
        raise ValueError(f"{scheme}:// is not supported. Give a folder, or s3://bucket/prefix")
    try:
        return S3Path.parse(f"s3://{rest}")
    except FeedrateError as error:
        raise ValueError(str(error)) from None


def _location_or_scratch(value: Any) -> Location | Scratch:
    if str(value).startswith(scratch.SCHEME):
        return Scratch(str(value).removeprefix(scratch.SCHEME))
    return _location(value)


def counts(value: Any) -> tuple[int, ...]:
    texts = [*map(str, listed(value))]
    if not texts or not all(text.isdecimal() and int(text) for text in texts):
        raise ValueError(f"expected whole numbers from 1 up, but got {quoted(value)}")
    return tuple(sorted({*map(int, texts)}))


def _size(value: Any) -> int | None:
    text = str(value).strip().lower()
    if text == "auto" or value is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]i?|)b?", text)
    if not match or (size := int(float(match[1]) * _UNITS[match[2]])) < 1:
        raise ValueError(f"{quoted(str(value))} is not a size, such as 256MB, or auto")
    if text.isdigit() and size < 10_000:
        raise ValueError(f"{text} needs a unit: it is a size, such as {text}MB")
    return size


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, but got {str(value).lower()}")
    return value


def function(value: Any) -> str:
    try:
        return usercode.locate(str(value))
    except FeedrateError as error:
        raise ValueError(str(error)) from None


def refuse_unknown(what: str, given: Iterable[Any], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            raise FeedrateError(unknown(what, str(key), known))


Folder = Annotated[Path, BeforeValidator(local_path)]
Data = Annotated[Location, PlainValidator(_location), PlainSerializer(str)]
Storage = Annotated[Location | Scratch, PlainValidator(_location_or_scratch), PlainSerializer(str)]
Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Size = Annotated[int | None, BeforeValidator(_size), PlainSerializer(lambda n: n and f"{n}B")]
Function = Annotated[str, BeforeValidator(function)]
