"""The table of the user's shards as they stand, and the layout that goes with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from feedrate.durable import write_json
from feedrate.errors import Unsupported, quoted
from feedrate.formats.existing import LAYOUT
from feedrate.records.fields import Schema
from feedrate.records.table import Table
from feedrate.sources.kinds.shards.survey import File, Survey, records_of, survey_of
from feedrate.sources.order import split_order
from feedrate.sources.reading import Incoming, Reading, Skip
from feedrate.sources.skipped import Policy
from feedrate.sources.spool import spool


class _NoneBad(Policy):
    def judge(self, first: str, bad: int, good: int, listed_in: Path, noun: str) -> None:
        raise Unsupported(f"your shards hold a bad sample, which no reader would skip: {first}")


def _chosen(survey: Survey, limit: int | None) -> list[File]:
    counts: Counter[str] = Counter()
    files = []
    for file in survey.files:
        if file.records and not (limit and counts[file.split] >= limit):
            counts[file.split] += file.records
            files.append(file)
    raw = {*getattr(survey.rules, "raw", ())}
    if len({str(survey.root / file.path) in raw for file in files}) > 1:
        raise Unsupported("only some of your shards hold bare bytes, so no one reader suits all")
    if survey.container == "recordio" and (packed := [f.path for f in files if f.compression]):
        raise Unsupported(
            f"no RecordIO reader takes a compressed file, such as {quoted(packed[0])}"
        )
    return files


def _records(
    survey: Survey, files: list[File], splits: dict[str, str]
) -> Iterator[Incoming | Skip]:
    """`splits` learns each file's split, which folders inside a tar file may decide."""
    for file in files:
        for item in records_of(survey, file, group=file.path):
            if isinstance(item, Incoming):
                if splits.setdefault(file.path, item.split) != item.split:
                    raise Unsupported(f"{quoted(file.path)} holds several splits in one shard")
                yield item
            elif item.bad or survey.container != "tar":  # a stray member is no record
                yield item._replace(bad=True)


def _limits(survey: Survey, files: list[File], schema: Schema) -> dict[str, str]:
    limits: dict[str, str] = {}
    for file in reversed(files):
        limits |= file.limits
        if file.compression:
            limits["dali"] = f"DALI reads no {file.compression}, as in {quoted(file.path)}"
        if file.compression == "zlib":
            library = "webdataset" if survey.container == "tar" else "tfrecord"
            limits[library] = f"{library} reads no zlib, as in {quoted(file.path)}"
    read = [field for field in schema.fields if field.payload or field is schema.label]
    if survey.container == "tfrecord" and (lacking := [f.name for f in read if f.optional]):
        reason = f"DALI needs each feature in every record, and some lack {quoted(lacking[0])}"
        limits.setdefault("dali", reason)
    return survey.limits | limits


def table_of(kind: str, reading: Reading, work: Path, limit: int | None) -> Table:
    path = work / "samples.parquet"
    for stale in (path, work / LAYOUT):
        stale.unlink(missing_ok=True)
    if reading.options.get("transforms"):
        raise Unsupported("your shards hold the samples as they are before the transforms")
    survey = survey_of(kind, reading)
    files, own = _chosen(survey, limit), replace(survey.reading, notes=[])
    splits: dict[str, str] = {}
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as scratch:
        where = (Path(scratch), path, Path(scratch, "skipped.csv"))
        items = _records(survey, files, splits)
        schema = spool(items, own, *where, seed=None, policy=_NoneBad("fail")).table.schema
    files.sort(key=lambda file: split_order(splits[file.path]))
    layout: dict[str, Any] = {
        "source": str(survey.root),
        "container": kind,
        "files": [
            {key: vars(file)[key] for key in ("path", "records", "size", "compression")}
            for file in files
        ],
        "rules": asdict(survey.rules),
        "keys": {field.name: survey.keys.get(field.name, []) for field in schema.fields},
        "limits": _limits(survey, files, schema),
    }
    if any(file.compression for file in files):
        layout["compression"] = "gzip"
    if kind == "tar":
        layout["dali_ext"] = {f.name: f.key for f in schema.fields if layout["keys"][f.name]}
    write_json(work / LAYOUT, layout)
    return Table(path)
