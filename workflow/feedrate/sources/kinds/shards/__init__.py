"""Shards that the user has already: tar, TFRecord and RecordIO.

A first pass over all shards settles the fields. A second one yields the records.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from feedrate.console import counted
from feedrate.containers.detection import CONTAINERS, is_shard, mismatch, open_as
from feedrate.containers.records import ByteRange, ShardRecord
from feedrate.containers.stream import Stream
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.kinds.shards import recordio, tar, tfrecord
from feedrate.sources.kinds.shards.shard_set import ShardFile, ShardSet
from feedrate.sources.kinds.shards.sidecars import check_sidecars
from feedrate.sources.reading import Blob, Block, Incoming, Part, Reading, Skip
from feedrate.sources.shard_numbers import Missing, check_numbers, refuse_missing
from feedrate.sources.splitting import splits_of

# Each container's part of the first pass.
_INFER_FIELDS = {
    "tar": tar.infer_fields,
    "tfrecord": tfrecord.infer_fields,
    "recordio": recordio.infer_fields,
}


def _files(container: str, reading: Reading) -> tuple[list[ShardFile], list[Skip]]:
    paths, others, noun = [], [], f"{CONTAINERS[container].title} file"
    for entry in reading.entries():
        if entry.skip:
            others.append(Skip(entry.path, entry.skip, entry.bad))
        elif entry.is_folder:
            continue
        elif not reading.path.is_dir() or is_shard(container, reading.folder / entry.path):
            paths.append(entry.path)
        else:
            others.append(Skip(entry.path, f"not a {noun}"))
    for other in others:  # which would count as one bad sample, and may hold a million
        if other.bad and is_shard(container, reading.folder / other.name):
            raise FeedrateError(f"{quoted(reading.folder / other.name)}: {other.reason}.")
    if not paths:
        raise FeedrateError(f"source {quoted(reading.path)} holds no {noun}.")
    splits = splits_of(paths, reading.options.get("splits"))
    return [ShardFile(path, splits[path]) for path in paths], others


def first_pass(container: str, reading: Reading) -> ShardSet:
    shards = ShardSet(container, reading, reading.folder.absolute(), *_files(container, reading))
    named_by_class = reading.options.get("label") == "shard"
    check_numbers(reading, [file.path for file in shards.files], ids=named_by_class)
    _INFER_FIELDS[container](shards)
    if not any(file.size for file in shards.files):
        raise mismatch(container, shards.root / shards.files[0].path, b"")
    check_sidecars(shards)
    blank = [file.path for file in shards.files if not file.size]  # as a failed download leaves it
    refuse_missing(reading, Missing(len(blank), blank), "for which there is only an empty file")
    if empty := [file.path for file in shards.files if not file.records]:
        shards.note(f"These shards hold no records: {some(empty)}.")
    if not reading.classes and (schema := shards.feedrate_schema()):
        reading.classes = schema.classes
    compressions = sorted({file.compression for file in shards.files} - {""})
    reading.found = "{}{} with {}".format(
        counted(len(shards.files), f"{CONTAINERS[container].title} shard"),
        f" ({', '.join(compressions)})" if compressions else "",
        counted(sum(file.records for file in shards.files), "record"),
    )
    return shards


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    shards = reading.first_pass = first_pass(reading.kind, reading)
    yield from shards.others
    for file in shards.files:
        yield from records_of(shards, file)
        if not file.records:
            yield Skip(file.path, "a shard with no records")


def records_of(
    shards: ShardSet, file: ShardFile, group: str | None = None
) -> Iterator[Incoming | Skip]:
    count = 0
    with open_as(shards.container, shards.root / file.path) as stream:
        for found in CONTAINERS[shards.container].records(stream, shards.rules):
            if isinstance(found, ShardRecord):
                count += 1
                values = partial(_values, shards, stream, found)
                yield Incoming(file.path + found.name, values, found.split or file.split, group)
            else:
                yield Skip(file.path + found.name, found.reason, found.bad)
        if count != file.records:
            raise stream.error("it changed while it was read. Run again when it is complete.")


def _values(shards: ShardSet, stream: Stream, found: ShardRecord) -> dict[str, Any]:
    values = found.values()
    for name, value in values.items():
        if isinstance(value, ByteRange):
            part = Part(os.fspath(stream.name), value.offset, value.size)
            if stream.compression:
                value = value.value()
            else:
                value = part if value.shape is None else Block(part, "<f4", value.shape)
        if isinstance(value, bytes | Part):
            value = Blob(value, shards.expect.get(name, ""), shards.media.get(name, ""))
        values[name] = value
    # Protobuf writes features in any order, and the order of the fields should not depend on it.
    return {name: values[name] for name in sorted(values)}
