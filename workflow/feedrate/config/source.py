"""The key `source`: a path, or a mapping with the options of its kind."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from feedrate import usercode
from feedrate.config.values import (
    Count,
    Data,
    Folder,
    Function,
    Lengths,
    Real,
    function,
    one_of,
    refuse_unknown,
)
from feedrate.errors import quoted
from feedrate.records.windows import JITTERS
from feedrate.sources.registry import AUTO, KINDS, PYTHON, VIEW_OPTIONS
from feedrate.storage.cassandra_url import CASSANDRA, is_cassandra_url

DEMO = "demo"
_SHARDS = re.compile(r"\*|\{\d+\.\.\d+\}")


def _names(value: Any) -> list[str]:
    given = value if isinstance(value, list | tuple) else str(value).split(",")
    if not (names := [str(name).strip() for name in given if str(name).strip()]):
        raise ValueError("name at least one")
    return names


def _pattern(value: Any) -> str:
    try:
        return re.compile(str(value)).pattern
    except re.error as error:
        raise ValueError(f"{quoted(value)} is not a regular expression: {error}") from None


def _patterns(value: Any) -> list[dict[str, str]]:
    sets = value if isinstance(value, list | tuple) else [value]
    if not sets or not all(isinstance(own, Mapping) and own for own in sets):
        raise ValueError('give one for each field, as in {image: "images/{name}.jpg", mask: ...}')
    if not all(isinstance(pattern, str) for own in sets for pattern in own.values()):
        raise ValueError('put each pattern in quotes, as in {image: "{name}.jpg"}')
    return [{str(field): pattern for field, pattern in own.items()} for own in sets]


def _dtype(value: Any) -> str:
    if not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)", str(value)):
        raise ValueError(f"expected a type such as uint16 or float32, but found {quoted(value)}")
    return str(value)


def _texts(value: Any) -> list[str]:
    """Each may have commas of its own."""
    return [*map(str, value)] if isinstance(value, list | tuple) else [str(value)]


Text = Annotated[str, BeforeValidator(str)]
LocalPath = Annotated[Folder, PlainSerializer(str)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class Source(BaseModel):
    """`docs/sources.md` describes the options, and `registry.KINDS` says which kind takes which."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Annotated[str, one_of("kind", (AUTO, *KINDS, DEMO))] = AUTO
    path: Data | None = None
    splits: bool | Literal["names"] | None = None
    val_fraction: Annotated[Real, Field(gt=0, lt=1)] | None = None
    files: Text | None = None
    root: LocalPath | None = None
    label: Text | None = None
    label_pattern: Annotated[str, BeforeValidator(_pattern)] | None = None
    patterns: Annotated[tuple[dict[str, str], ...], BeforeValidator(_patterns)] | None = None
    lists: Annotated[tuple[str, ...], BeforeValidator(_texts)] | None = None
    classes: Text | None = None
    path_column: Text | None = None
    split_column: Text | None = None
    data_column: Text | None = None
    metadata: Text | None = None
    split_file: LocalPath | None = None
    header: bool | None = None
    labels_are_names: bool | None = None
    multi_label: bool | None = None
    label_separator: Text | None = None
    fields: Names | None = None
    records: Annotated[str, one_of("records", ("rows", "files"))] | None = None
    fill_is_data: Names | None = None
    stored_values: bool | None = None
    function: Text | None = None
    transforms: Annotated[tuple[Function, ...], BeforeValidator(_names)] | None = None
    modalities: Names | None = None
    num_seq: Count | None = None
    seq_len: Count | None = None
    window: Lengths | None = None
    stride: Lengths | None = None
    dtype: Annotated[str, BeforeValidator(_dtype)] | None = None
    jitter: Annotated[str, one_of("jitter", JITTERS)] | None = None
    sample_rate: Count | None = None
    seconds: Annotated[Real, Field(gt=0)] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """Those that were given, as JSON has them."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"kind", "path"})

    @property
    def view(self) -> dict[str, Any]:
        """The options that change only how the stored records are read."""
        return {name: value for name, value in self.options.items() if name in VIEW_OPTIONS}


def _implied_options(path: str) -> dict[str, Any]:
    """A path that does not exist may name a function, or some files by a pattern."""
    if os.path.lexists(os.path.expanduser(path)):
        return {}
    if usercode.is_named_like_one(path) and "://" not in path:
        file, _, name = function(path).rpartition(":")
        return {"path": file, "function": name, "kind": PYTHON}
    if match := _SHARDS.search(path):
        cut = path.rfind("/", 0, match.start()) + 1
        return {"path": path[:cut] or ".", "files": path[cut:]}
    return {}


def as_mapping(value: Any) -> Any:
    given = {"path": value}
    if isinstance(value, Mapping):
        given = {key: item for key, item in value.items() if item is not None}
    if given.get("kind") == DEMO and len(given) > 1:
        raise ValueError("the demo takes no path and no options")
    if "path" not in given and given.get("kind") != DEMO:
        refuse_unknown("source option", given, Source.model_fields)
        raise ValueError("it needs a path")
    if is_cassandra_url(given.get("path")) != (given.get("kind") == CASSANDRA):
        if given.get("kind", AUTO) != AUTO:
            raise ValueError(
                f"the kind {CASSANDRA} goes with a path that starts with {CASSANDRA}://"
            )
        return given | {"kind": CASSANDRA}
    if isinstance(given.get("path"), str) and not {"files", "function"} & {*given}:
        given |= _implied_options(given["path"])
    return {"kind": PYTHON if "function" in given else AUTO} | given
