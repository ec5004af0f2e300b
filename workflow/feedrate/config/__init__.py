"""The settings of a run. `config/README.md` describes every key."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from feedrate.adapters import CPU, CUDA, LOADERS, loader_names
from feedrate.adapters import access as patterns
from feedrate.bench.cells import COLD, PRESETS, WARM
from feedrate.bench.plan import SWEEPS
from feedrate.config.profile import ProfileOptions, as_profile
from feedrate.config.source import DEMO, Source, as_mapping
from feedrate.config.values import (
    Count,
    Folder,
    Function,
    Keyspace,
    Lengths,
    Real,
    Size,
    Storage,
    Transform,
    Whole,
    choice,
    counts,
    listed,
    one_of,
    refuse_unknown,
    some_of,
    unknown_key,
)
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import default_formats, format_names, spec_of
from feedrate.formats.variants import (
    COMPRESSIONS,
    DEFAULT,
    H264,
    IMAGES,
    KEYFRAME_INTERVAL,
    ORIGINAL,
    STORES,
    Options,
    Variant,
)
from feedrate.records.windows import LARGEST_SIZE
from feedrate.storage import Location
from feedrate.storage.cassandra_url import CASSANDRA, CassandraUrl
from feedrate.storage.scratch import Scratch
from feedrate.workloads import WORKLOADS, WRITE
from feedrate.workloads.transforms.named import is_recipe

TIMEOUT_S = 300.0
_DEMO_BATCH = 48
_FORMATS = tuple(default_formats())
_VARIED = [name for name in format_names() if spec_of(name).takes_variants]


def _named(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Checks names that become part of a folder's name and of a cell's id."""
    for name in map(str, values):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
            raise ValueError(f"the name {quoted(name)} may have only letters, digits, - and _")
    return {str(name): value for name, value in values.items()}


def _storage(value: Any) -> Any:
    scheme = str(value).lower().partition("://")[0]
    name = scheme if scheme in ("s3", "scratch") and "://" in str(value) else "local"
    if isinstance(value, Mapping) and CASSANDRA in value:
        raise ValueError(f"the name {CASSANDRA} is taken by the format")
    return _named(value if isinstance(value, Mapping) else {name: value})


def _access(value: Any) -> tuple[str, ...]:
    if not (names := [patterns.parse(str(name)) for name in listed(value)]):
        raise ValueError("name at least one, such as shuffled")
    return tuple(dict.fromkeys(names))


def _sweep(value: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(value, Mapping):
        raise ValueError("expected settings and their values, such as {workers: [1, 2, 4]}")
    found = {}
    for key, values in value.items():
        name, texts = choice("setting", SWEEPS, key), [*map(str, listed(values))]
        least = 0 if name == "workers" else 1
        if not texts or not all(text.isdecimal() and int(text) >= least for text in texts):
            raise ValueError(f"{name} needs whole numbers from {least} up, but has {values!r}")
        found[name] = tuple(sorted({*map(int, texts)}))
    return found


def _variants(value: Any) -> dict[str, Any]:
    example = "such as {packed: {formats: zarr, compression: zstd}}"
    if not isinstance(value, Mapping) or not all(isinstance(v, Mapping) for v in value.values()):
        raise ValueError(f"expected names and their options, {example}")
    if DEFAULT in value:
        raise ValueError(f"the name {quoted(DEFAULT)} is taken")
    for name, options in value.items():
        if problem := unknown_key("option", options, VariantConfig.model_fields):
            raise ValueError(f"{name}: {problem}")
    return _named(value)


class VariantConfig(BaseModel):
    """How to make a variant of one or more formats."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    formats: Annotated[tuple[str, ...], some_of("format", _VARIED)] | None = None
    shard_size: Size = None
    chunk_size: Size = None
    compression: Annotated[str, one_of("compression", COMPRESSIONS)] | None = None
    store: Annotated[str, one_of("store", STORES)] | None = None
    images: Annotated[str, one_of("images", IMAGES)] = ORIGINAL
    videos: Annotated[str, one_of("videos", (H264,))] | None = None
    short_side: Count | None = None
    keyframe_interval: Count | None = None
    chunks: Lengths | None = None

    @property
    def options(self) -> Options:
        return Options(self.compression, self.chunk_size, self.store)

    def refusal(self, format: str) -> str:
        if spec_of(format).file_per_payload and self.images == ORIGINAL and not self.videos:
            return f"{format} has variants only with other images or videos"
        return spec_of(format).refusal(self.options)

    @model_validator(mode="after")
    def _check_options(self) -> "VariantConfig":
        recodings = [own for own in (self.images != ORIGINAL, self.videos, self.chunks) if own]
        if len(recodings) > 1:
            raise ValueError("give only one of images, videos and chunks")
        if self.short_side and self.images == ORIGINAL and not self.videos:
            raise ValueError("short_side needs images: jpeg, png or pixels; or videos: h264")
        if self.keyframe_interval and not self.videos:
            raise ValueError("keyframe_interval needs videos: h264")
        if self.options == Options() and not self.shard_size and not recodings:
            raise ValueError("it needs an option that changes the copy")
        for format in self.formats or ():
            if reason := self.refusal(format):
                raise ValueError(reason)
        return self


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Annotated[Source, BeforeValidator(as_mapping)] = Source(kind=DEMO)
    outdir: Folder = Field(default=Path("results"), validate_default=True)
    storage: Annotated[dict[str, Storage], BeforeValidator(_storage)] = {}
    cassandra: Keyspace | None = None
    formats: Annotated[tuple[str, ...], some_of("format", format_names())] = _FORMATS
    loaders: Annotated[tuple[str, ...], some_of("loader", loader_names())] = tuple(LOADERS)
    workloads: Annotated[tuple[str, ...], some_of("workload", (*WORKLOADS, WRITE))] = (
        "raw",
        "train",
    )
    size: Annotated[Whole, Field(ge=1, le=LARGEST_SIZE)] | None = None
    transform: Transform | None = None
    eval_transform: Transform | None = None
    baseline: Function | None = None
    train_function: Function | None = None
    eval_function: Function | None = None
    device: Annotated[str, one_of("device", (CPU, CUDA))] = CPU
    preset: Annotated[str, one_of("preset", PRESETS)] | None = None
    batch_size: Count = 128
    world_size: Annotated[tuple[int, ...], BeforeValidator(counts)] | None = None
    nodes: Count = 1
    cache: Annotated[str, one_of("cache", ("auto", COLD, WARM))] = "auto"
    memory: Size = None
    access: Annotated[tuple[str, ...], BeforeValidator(_access)] = (patterns.SHUFFLED,)
    sweep: Annotated[dict[str, tuple[int, ...]], BeforeValidator(_sweep)] = {}
    variants: Annotated[dict[str, VariantConfig], BeforeValidator(_variants)] = {}
    limit: Count | None = None
    on_bad_sample: Annotated[str, one_of("policy", ("skip", "fail"))] = "skip"
    max_bad_percent: Annotated[Real, Field(ge=0, le=100)] = 1.0
    shard_size: Size = None
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    target_rate: Annotated[Real, Field(gt=0)] | None = None
    diagnose: bool = True
    profile: Annotated[ProfileOptions, BeforeValidator(as_profile)] = ProfileOptions()
    timeout: Annotated[Real, Field(gt=0)] = TIMEOUT_S
    disk_check: bool = True
    overwrite: bool = False

    @property
    def demo(self) -> bool:
        return self.source.kind == DEMO

    @property
    def preset_name(self) -> str:
        return self.preset or ("quick" if self.demo else "standard")

    @property
    def reading_workloads(self) -> tuple[str, ...]:
        """A report needs one, so `write` alone brings `raw`."""
        return tuple(name for name in self.workloads if name != WRITE) or ("raw",)

    @property
    def batch(self) -> int:
        """The demo has few pictures, and an epoch needs several batches."""
        return (
            _DEMO_BATCH
            if self.demo and "batch_size" not in self.model_fields_set
            else self.batch_size
        )

    @property
    def view(self) -> dict[str, Any]:
        """The options that were given of those that change only how stored records are read."""
        own = {key: getattr(self, key) for key in ("size", "transform", "eval_transform")}
        return self.source.view | {key: value for key, value in own.items() if value}

    @property
    def user_code(self) -> list[str]:
        """All that a timed job may call, each as `file.py:name`."""
        given = (self.transform, self.eval_transform, self.baseline, self.train_function)
        timed = (*given, self.eval_function if "eval" in self.workloads else None)
        return [own for own in timed if own and not is_recipe(own)]

    @property
    def world_sizes(self) -> tuple[int, ...]:
        return self.world_size or (self.nodes,)

    @property
    def scratches(self) -> dict[str, Scratch]:
        return {name: at for name, at in self.storage.items() if isinstance(at, Scratch)}

    @property
    def locations(self) -> dict[str, Location]:
        """The storages that keep a copy. Scratch is staged from the first."""
        kept = {name: at for name, at in self.storage.items() if not isinstance(at, Scratch)}
        name = "local-outdir" if "local" in self.storage else "local"
        return kept or {name: Path(os.path.realpath(self.outdir / "data"))}

    def server_of(self, format: str) -> CassandraUrl | None:
        """Where the format's payloads are, if that is a database."""
        spec, path = spec_of(format), self.source.path
        if spec.users_shards and isinstance(path, CassandraUrl):
            return path
        return self.cassandra if spec.in_database else None

    def locations_of(self, format: str) -> dict[str, Location]:
        """A database is a storage of its own, whose indices are in the outdir."""
        if self.server_of(format) or spec_of(format).in_database:
            return {CASSANDRA: Path(os.path.realpath(self.outdir / "data"))}
        return self.locations

    @property
    def storages(self) -> list[str]:
        return [*self.locations, *self.scratches]

    def copies(self, format: str) -> list[Variant]:
        """The format as it usually is, then its variants."""
        options = Options(server=str(self.server_of(format) or "") or None)
        found = [Variant(format, shard_size=self.shard_size, options=options)]
        for name, variant in self.variants.items():
            if format in (variant.formats or _VARIED) and not variant.refusal(format):
                copy = Variant(
                    format=format,
                    name=name,
                    shard_size=variant.shard_size or self.shard_size,
                    options=variant.options,
                    images=variant.videos or variant.images,
                    short_side=variant.short_side,
                    keyframe_interval=(variant.keyframe_interval or KEYFRAME_INTERVAL)
                    if variant.videos
                    else None,
                    chunks=json.dumps(variant.chunks) if variant.chunks else "",
                )
                found.append(copy)
        return found

    def _source_as_typed(self) -> str:
        if not self.source.path:
            return DEMO
        if not (options := self.source.options):
            return quoted(self.source.path)
        each = (
            f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in options.items()
        )
        return f"{{path: {quoted(self.source.path)}, {', '.join(each)}}}"

    def line(self) -> str:
        """The settings as the user would type them."""
        shown: dict[str, Any] = dict(self) | {
            "source": self._source_as_typed(),
            "outdir": quoted(self.outdir),
            "storage": ",".join(f"{name}:{quoted(path)}" for name, path in self.storage.items()),
            "preset": self.preset_name,
            "shard_size": f"{self.shard_size}B" if self.shard_size else "auto",
            "memory": self.memory and f"{self.memory}B",
            "batch_size": self.batch,
            "sweep": ";".join(f"{n}:{','.join(map(str, v))}" for n, v in self.sweep.items()),
            "variants": tuple(self.variants),
            "world_size": tuple(map(str, self.world_size or ())),
            "profile": None,  # it has no bearing on a result
        }
        rare = "device nodes cache access max_bad_percent diagnose timeout disk_check overwrite"
        for key in rare.split():
            if shown[key] == Settings.model_fields[key].default:
                del shown[key]
        words = {k: ",".join(v) if isinstance(v, tuple) else v for k, v in shown.items()}
        return " ".join(f"{key}={value}" for key, value in words.items() if value not in (None, ""))

    def to_remember(self) -> dict[str, Any]:
        """Only what was given, so that defaults still follow the source and the outdir."""
        values = self.model_dump(exclude_unset=True, exclude={"outdir", "overwrite"})
        if self.source.path:
            values["source"]["path"] = str(self.source.path)
        return values | {"storage": {name: str(path) for name, path in self.storage.items()}}


def _check_world_size(settings: Settings) -> Settings:
    sizes, nodes = settings.world_sizes, settings.nodes
    if max(sizes) < nodes or any(size > nodes and size % nodes for size in sizes):
        raise FeedrateError(
            f"config key world_size: {','.join(map(str, sizes))} does not spread evenly over "
            f"nodes={nodes}. Give a multiple of {nodes}."
        )
    return settings


def _check_user_code(settings: Settings) -> Settings:
    """Refuses what would be left without effect, or be guessed."""
    for transform, function in (
        ("transform", "train_function"),
        ("eval_transform", "eval_function"),
    ):
        if getattr(settings, transform) and getattr(settings, function):
            raise FeedrateError(f"config keys {transform} and {function}: give only one of them.")
    own_transform = settings.transform and not is_recipe(settings.transform)
    if own_transform and settings.size and not is_recipe(settings.eval_transform):
        raise FeedrateError(
            "config key size: it is for a named recipe. Your transform has its own."
        )
    evaluates = settings.eval_transform or settings.eval_function
    if own_transform and "eval" in settings.workloads and not evaluates:
        raise FeedrateError(
            "config key workloads: beside a transform of your own, eval needs eval_transform."
        )
    if WRITE in settings.workloads and not any(
        isinstance(at, Path) for at in settings.locations.values()
    ):
        raise FeedrateError("config key workloads: write needs a storage on a file system.")
    timed_alike = "train" in settings.workloads and patterns.SHUFFLED in settings.access
    if settings.baseline and not (timed_alike and 1 in settings.world_sizes):
        raise FeedrateError(
            "config key baseline: it is timed as the workload train, shuffled and on one rank. "
            "Include these in workloads, access and world_size."
        )
    return settings


def parse(given: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Settings:
    """A key other than `source` that is given as empty or `none` goes back to its default."""
    refuse_unknown("config key", given, Settings.model_fields)
    if "source" in given and not given["source"]:  # as from a shell variable that is not set
        raise FeedrateError("config key source is empty. Give a path, or {kind: demo}.")
    if isinstance(given.get("source"), Mapping):
        refuse_unknown("source option", given["source"], Source.model_fields)

    def is_reset(key: str, value: Any) -> bool:
        is_path = key in ("source", "outdir", "storage")
        return value is None or (not is_path and str(value).lower() in ("none", "null", ""))

    values = {k: v for k, v in {**(remembered or {}), **given}.items() if not is_reset(k, v)}
    try:
        return _check_user_code(_check_world_size(Settings(**values)))
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, but is {quoted(str(first['input']))}"
        depth = {"variants": 3, "source": 2, "profile": 2}.get(str(first["loc"][0]), 1)
        where = ".".join(map(str, first["loc"][:depth]))
        raise FeedrateError(f"config key {where}: {message.rstrip('.')}.") from None
