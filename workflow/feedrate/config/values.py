"""Validators for the types of settings, which take values as people type them."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field, PlainSerializer, PlainValidator, TypeAdapter

from feedrate import usercode
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.storage import Location, S3Path, scratch
from feedrate.storage.cassandra_url import CassandraUrl, is_cassandra_url
from feedrate.storage.scratch import Scratch
from feedrate.workloads.transforms.named import RECIPES

# ByteSize alone would read "1,5GB" as one byte, and "8Mbit" as a megabyte.
_SIZE = re.compile(r"(\d+(?:\.\d+)?\s*(?:[kmg]i?)?)b?")


def choice(what: str, choices: Iterable[str], value: Any) -> str:
    if (name := str(value).strip().lower()) not in choices:
        raise ValueError(unknown(what, str(value).strip(), choices))
    return name


def one_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: choice(what, choices, value))


def listed(value: Any) -> list[Any]:
    given = value if isinstance(value, list | tuple | dict) else re.split(r"[,;\s]+", str(value))
    return [item for item in given if str(item).strip()]


def some_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    def parse(value: Any) -> tuple[str, ...]:
        names = {choice(what, choices, name) for name in listed(value)}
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
    if is_cassandra_url(value):
        raise ValueError("Cassandra is a format: give formats=cassandra, and the URL as cassandra")
    if scheme.lower() != "s3":  # the rest is not shown, as it may hold a secret
        raise ValueError(f"{scheme}:// is not supported. Give a folder, or s3://bucket/prefix")
    try:
        return S3Path.parse(f"s3://{rest}")
    except FeedrateError as error:
        raise ValueError(str(error)) from None


def _cassandra(value: Any) -> CassandraUrl:
    try:
        return CassandraUrl.parse(value)
    except FeedrateError as error:
        raise ValueError(str(error)) from None


def _keyspace(value: Any) -> CassandraUrl:
    if (url := _cassandra(value)).table:
        raise ValueError(
            "give only the keyspace, as feedrate names its tables. A table is a source"
        )
    return url


def _source(value: Any) -> Location | CassandraUrl:
    if not is_cassandra_url(value):
        return _location(value)
    if not (url := _cassandra(value)).table:
        raise ValueError(f"add the name of the data table, as in {url}/data")
    return url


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
    match = _SIZE.fullmatch(text)
    if not match or (size := int(TypeAdapter(ByteSize).validate_python(f"{match[1]}b"))) < 1:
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


def _transform(value: Any) -> str:
    if (name := str(value).strip().lower()) in RECIPES:
        return name
    if ":" not in name:
        raise ValueError(f"{unknown('recipe', name, RECIPES)} For your own, give module:attribute")
    return function(value)


def unknown_key(what: str, given: Iterable[Any], known: Iterable[str]) -> str:
    """The message for the first key that is not known, or ""."""
    return next((unknown(what, str(key), known) for key in given if key not in known), "")


def refuse_unknown(what: str, given: Iterable[Any], known: Iterable[str]) -> None:
    if problem := unknown_key(what, given, known):
        raise FeedrateError(problem)


Folder = Annotated[Path, BeforeValidator(local_path)]
Data = Annotated[Location | CassandraUrl, PlainValidator(_source), PlainSerializer(str)]
Keyspace = Annotated[CassandraUrl, PlainValidator(_keyspace), PlainSerializer(str)]
Storage = Annotated[Location | Scratch, PlainValidator(_location_or_scratch), PlainSerializer(str)]
Whole = Annotated[int, BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Size = Annotated[int | None, BeforeValidator(_size), PlainSerializer(lambda n: n and f"{n}B")]
Function = Annotated[str, BeforeValidator(function)]
Transform = Annotated[str, BeforeValidator(_transform)]


def _lengths(value: Any) -> Any:
    def length(own: Any) -> int:
        if not str(own).isdecimal() or not 0 < int(own) < 2**62:
            raise ValueError(f"expected whole numbers from 1 up, but found {quoted(own)}")
        return int(own)

    if isinstance(value, Mapping):
        return {str(axis): length(own) for axis, own in value.items()}
    return [*map(length, value)] if isinstance(value, list | tuple) else length(value)


Lengths = Annotated[int | list[int] | dict[str, int], BeforeValidator(_lengths)]  # along some axes
