"""What each step is told. It reaches the job as JSON on the command line."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from feedrate.bench.plan import BenchOptions
from feedrate.formats.variants import Variant
from feedrate.pipeline.outdir import Outdir
from feedrate.sources.scan.skipped import Policy

SHARD_KINDS = ("tar", "tfrecord", "recordio")  # sources that can be timed as the format `existing`

Receipt = dict[str, Any]  # what a step gives, and the job writes as its output
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class JobParams:
    outdir: Outdir
    cluster: bool
    is_module: bool = False
    scan: str  # its receipt
    # These two come from the rule:
    receipt: Path = Path()
    threads: int = 1


@dataclass(frozen=True, kw_only=True)
class SourceParams:
    path: str  # "" for the demo
    kind: str
    options: dict[str, Any]
    seed: int
    limit: int | None
    policy: Policy
    storages: list[str]  # whose datasets a walk must not enter


@dataclass(frozen=True, kw_only=True)
class ScanParams(JobParams):
    source: SourceParams
    identity: dict[str, Any]  # see `replacement.identity`
    listing: str | None  # the receipt of `list_source`, where that is a job
    part: int
    parts: int
    overwrite: bool
    times_existing: bool


@dataclass(frozen=True, kw_only=True)
class RecodeParams(JobParams):
    variant: Variant  # any of those that are made from its table


@dataclass(frozen=True, kw_only=True)
class CopyParams:
    storage: str
    variant: Variant
    folder: str
    recoded: list[str]  # the receipt of `recode`, if the variant needs it
    receipt: str  # to write once it is finished

    @property
    def name(self) -> str:
        return f"{self.storage}.{self.variant.folder}"


@dataclass(frozen=True, kw_only=True)
class ConvertParams(JobParams):
    source: SourceParams
    copies: list[CopyParams]
    all_folders: list[str]  # that the run writes
    part: int
    parts: int
    verify_parts: int
    overwrite: bool


@dataclass(frozen=True, kw_only=True)
class DatasetParams(JobParams):
    copy: str  # its receipt


@dataclass(frozen=True, kw_only=True)
class TimedParams(JobParams):
    options: BenchOptions
    scratches: dict[str, str]  # by storage, the pattern of its path
    code: list[str]  # checksums of the user's functions, so that an edit makes results stale
    afresh: Sequence[str] = ()  # the logs whose trials the user wants measured again


@dataclass(frozen=True, kw_only=True)
class BenchParams(TimedParams):
    conversions: dict[str, list[str]]  # their receipts, for each format that it times
    receipts: dict[str, str]  # to write for each
    staged_from: str  # the storage that scratch is filled from


@dataclass(frozen=True, kw_only=True)
class WriteParams(JobParams):
    formats: list[str]
    storages: dict[str, str]  # the folders of those on a file system
    rounds: int


@dataclass(frozen=True, kw_only=True)
class ResultsParams(JobParams):
    benchmarks: dict[str, str]  # their receipts, by format
    final: bool  # whether there is one
    target_rate: float | None


@dataclass(frozen=True, kw_only=True)
class RankedParams(TimedParams, ResultsParams):
    """For a timed step that starts from the benchmarks' results."""


@dataclass(frozen=True, kw_only=True)
class ProfileParams(RankedParams):
    cell: str
    packages: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ReportParams(ResultsParams):
    diagnosis: str | None  # its receipt
    writes: list[str]  # the receipt of `write`, if there is one
    tried: list[str]  # the receipt of `try_transform`, if there is one
    gone: list[str]  # the folders of reported copies that have been deleted
    demo: bool
    seed: int
    train_function: str | None
    eval_function: str | None
    view: dict[str, Any]
    settings_line: str


def to_json(params: JobParams) -> str:
    return json.dumps(asdict(params), sort_keys=True, default=str)


def from_json(cls: type[T], value: Any) -> T:
    """pydantic would do the same, but its import would slow every short job."""
    if cls is Path:
        return cls(value)  # type: ignore[call-arg]
    if get_origin(cls) is list:
        return [from_json(get_args(cls)[0], item) for item in value]  # type: ignore[return-value]
    if not is_dataclass(cls):
        return value
    return cls(**{f.name: from_json(f.type, value[f.name]) for f in fields(cls)})  # type: ignore[arg-type]
