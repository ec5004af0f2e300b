"""The settings of a run. `config/README.md` describes every key."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from feedrate.bench.cells import PRESETS
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import FORMATS
from feedrate.loaders import LOADERS
from feedrate.workloads import WORKLOADS

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def _one_of(what: str, choices: Iterable[str]) -> Any:
    def parse(value: Any) -> str:
        if (name := str(value).strip().lower()) not in choices:
            raise ValueError(unknown(what, str(value).strip(), choices))
        return name

    return parse


def _some_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    def parse(value: Any) -> tuple[str, ...]:
        given = (
            value if isinstance(value, list | tuple | dict) else re.split(r"[,;\s]+", str(value))
        )
        names = {_one_of(what, choices)(name) for name in given if str(name).strip()}
        if not names:
            raise ValueError(f"name at least one of {', '.join(choices)}")
        return tuple(name for name in choices if name in names)

    return BeforeValidator(parse)


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError(f"expected a path, but got {value!r}")
    if re.match(r"[a-z][a-z0-9+]*://", str(value)):
        raise ValueError(f"{quoted(value)} is a URL, and only folders are supported")
    return Path(os.path.realpath(os.path.expanduser(value)))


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


def _source(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return {"kind": "folder", "path": value}
    given = {key: item for key, item in value.items() if item is not None}
    if "path" in given and given.get("kind") == "demo":
        raise ValueError("the demo takes no path")
    if "path" not in given and given.get("kind") != "demo":
        _refuse_unknown("source option", given, Source.model_fields)
        raise ValueError("it needs a path")
    return {"kind": "folder", **given}


def _storage(value: Any) -> Any:
    locations = value if isinstance(value, Mapping) else {"local": value}
    for name in map(str, locations):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
            raise ValueError(f"the name {quoted(name)} may have only letters, digits, - and _")
    return {str(name): location for name, location in locations.items()}


Folder = Annotated[Path, BeforeValidator(_path)]
Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]


class Source(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Annotated[Literal["folder", "demo"], BeforeValidator(_one_of("kind", ("folder", "demo")))]
    path: Folder | None = None
    splits: bool | None = None


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Annotated[Source, BeforeValidator(_source)] = Source(kind="demo")
    outdir: Folder = Field(default=Path("results"), validate_default=True)
    storage: Annotated[dict[str, Folder], BeforeValidator(_storage)] = {}
    formats: Annotated[tuple[str, ...], _some_of("format", FORMATS)] = tuple(FORMATS)
    loaders: Annotated[tuple[str, ...], _some_of("loader", LOADERS)] = tuple(LOADERS)
    workloads: Annotated[tuple[str, ...], _some_of("workload", WORKLOADS)] = ("raw", "train")
    preset: Annotated[str, BeforeValidator(_one_of("preset", PRESETS))] | None = None
    batch_size: Annotated[Whole, Field(ge=1)] = 128
    limit: Annotated[Whole, Field(ge=1)] | None = None
    on_bad_sample: Annotated[str, BeforeValidator(_one_of("policy", ("skip", "fail")))] = "skip"
    max_bad_percent: Annotated[Real, Field(ge=0, le=100)] = 1.0
    shard_size: Annotated[int | None, BeforeValidator(_size)] = None
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    target_rate: Annotated[Real, Field(gt=0)] | None = None
    timeout: Annotated[Real, Field(gt=0)] = 300.0
    overwrite: bool = False

    @property
    def demo(self) -> bool:
        return self.source.kind == "demo"

    @property
    def effort(self) -> str:
        return self.preset or ("quick" if self.demo else "standard")

    @property
    def locations(self) -> dict[str, Path]:
        return self.storage or {"local": Path(os.path.realpath(self.outdir / "data"))}

    def line(self) -> str:
        """The settings as the user would type them."""
        shown: dict[str, Any] = dict(self) | {
            "source": quoted(self.source.path) if self.source.path else "demo",
            "outdir": quoted(self.outdir),
            "storage": ",".join(f"{name}:{quoted(path)}" for name, path in self.storage.items()),
            "preset": self.effort,
            "shard_size": f"{self.shard_size}B" if self.shard_size else "auto",
        }
        for key in ("max_bad_percent", "timeout", "overwrite"):
            if shown[key] == Settings.model_fields[key].default:
                del shown[key]
        words = {k: ",".join(v) if isinstance(v, tuple) else v for k, v in shown.items()}
        return " ".join(f"{key}={value}" for key, value in words.items() if value not in (None, ""))

    def to_remember(self) -> dict[str, Any]:
        """Only what was given, so that defaults still follow the source and the outdir."""
        values = self.model_dump(exclude_unset=True, exclude={"outdir", "overwrite"})
        if self.shard_size:
            values["shard_size"] = f"{self.shard_size}B"
        if self.source.path:
            values["source"]["path"] = str(self.source.path)
        return values | {"storage": {name: str(path) for name, path in self.storage.items()}}


def _refuse_unknown(what: str, given: Iterable[Any], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            raise FeedrateError(unknown(what, str(key), known))


def parse(given: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Settings:
    """A key other than `source` that is given as empty or `none` goes back to its default."""
    _refuse_unknown("config key", given, Settings.model_fields)
    if "source" in given and not given["source"]:  # as from a shell variable that is not set
        raise FeedrateError("config key source is empty. Give a folder, or {kind: demo}.")
    if isinstance(given.get("source"), Mapping):
        _refuse_unknown("source option", given["source"], Source.model_fields)

    def is_reset(key: str, value: Any) -> bool:
        is_path = key in ("source", "outdir", "storage")
        return value is None or (not is_path and str(value).lower() in ("none", "null", ""))

    values = {k: v for k, v in {**(remembered or {}), **given}.items() if not is_reset(k, v)}
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, but is {quoted(str(first['input']))}"
        raise FeedrateError(f"config key {first['loc'][0]}: {message.rstrip('.')}.") from None
