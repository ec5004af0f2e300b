"""The table of the user's shards as they stand, and the layout that goes with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from feedrate.durable import write_json
from feedrate.errors import Unsupported, quoted
from feedrate.records.fields import Schema
from feedrate.records.filenames import SHARDS_LAYOUT
from feedrate.records.table import Table
from feedrate.sources.kinds.shards import first_pass, records_of
from feedrate.sources.kinds.shards.shard_set import ShardFile, ShardSet
from feedrate.sources.reading import Incoming, Reading, Skip
from feedrate.sources.scan.list_records import list_records
from feedrate.sources.scan.parts import join_parts
from feedrate.sources.scan.skipped import Policy
from feedrate.sources.splitting import split_order


class _RefuseBadSamples(Policy):
    def enforce(self, first: str, *_: Any, **__: Any) -> None:
        raise Unsupported(f"your shards hold a bad sample, which no reader would skip: {first}")


def _chosen(shards: ShardSet, limit: int | None) -> list[ShardFile]:
    counts: Counter[str] = Counter()
    files = []
    for file in shards.files:
        if file.records and not (limit and counts[file.split] >= limit):
            counts[file.split] += file.records
            files.append(file)
    raw = {*getattr(shards.rules, "raw", ())}
    if len({str(shards.root / file.path) in raw for file in files}) > 1:
        raise Unsupported("only some of your shards hold bare bytes, so no one reader suits all")
    if zstd := [file.path for file in files if file.compression == "zstd"]:
        raise Unsupported(f"the formats' own readers take no zstd, as in {quoted(zstd[0])}")
    if shards.container == "recordio" and (packed := [f.path for f in files if f.compression]):
        raise Unsupported(
            f"no RecordIO reader takes a compressed file, such as {quoted(packed[0])}"
        )
    return files


def _records(
    shards: ShardSet, files: list[ShardFile], splits: dict[str, str]
) -> Iterator[Incoming | Skip]:
    """`splits` learns each file's split, which folders inside a tar file may decide."""
    for file in files:
        for item in records_of(shards, file, group=file.path):
            if isinstance(item, Incoming):
                if splits.setdefault(file.path, item.split) != item.split:
                    raise Unsupported(f"{quoted(file.path)} holds several splits in one shard")
                yield item
            elif item.bad or shards.container != "tar":  # a stray member is no record
                yield item._replace(bad=True)


def _unsupported(shards: ShardSet, files: list[ShardFile], schema: Schema) -> dict[str, str]:
    """By library: why it cannot read these files."""
    reasons: dict[str, str] = {}
    for file in reversed(files):
        reasons |= file.unsupported
        if file.compression:
            reasons["dali"] = f"DALI reads no {file.compression}, as in {quoted(file.path)}"
        if file.compression == "zlib":
            library = "webdataset" if shards.container == "tar" else "tfrecord"
            reasons[library] = f"{library} reads no zlib, as in {quoted(file.path)}"
    read = [field for field in schema.fields if field.payload or field is schema.label]
    if shards.container == "tfrecord" and (lacking := [f.name for f in read if f.optional]):
        reason = f"DALI needs each feature in every record, and some lack {quoted(lacking[0])}"
        reasons.setdefault("dali", reason)
    return shards.unsupported | reasons


def table_in_place(kind: str, reading: Reading, work: Path, limit: int | None) -> Table:
    """The table of the format `existing`: the source's own order, and a group for each file.

    Given the `reading` of an earlier scan, it skips the first pass over the files.
    """
    path = work / "samples.parquet"
    for stale in (path, work / SHARDS_LAYOUT):
        stale.unlink(missing_ok=True)
    if reading.options.get("transforms"):
        raise Unsupported("your shards hold the samples as they are before the transforms")
    shards = reading.first_pass or first_pass(kind, reading)
    files, without_notes = _chosen(shards, limit), replace(reading, notes=[])
    splits: dict[str, str] = {}
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as scratch:
        staging, policy = Path(scratch), _RefuseBadSamples("fail")
        items = _records(shards, files, splits)
        inventory = list_records(items, without_notes, staging, seed=None, policy=policy)
        schema = join_parts(inventory, 0, path, staging / "skipped.csv", policy).table.schema
    files.sort(key=lambda file: split_order(splits[file.path]))
    layout: dict[str, Any] = {
        "source": str(shards.root),
        "container": kind,
        "files": [
            {key: vars(file)[key] for key in ("path", "records", "size", "compression")}
            for file in files
        ],
        "rules": asdict(shards.rules),
        "keys": {field.name: shards.keys.get(field.name, []) for field in schema.fields},
        "limits": _unsupported(shards, files, schema),
    }
    if any(file.compression for file in files):
        layout["compression"] = "gzip"
    if kind == "tar":
        layout["dali_ext"] = {f.name: f.key for f in schema.fields if layout["keys"][f.name]}
    write_json(work / SHARDS_LAYOUT, layout)
    return Table(path)
