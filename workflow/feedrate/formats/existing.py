"""The user's shards as they stand. Its folder holds only indices, and each file is a shard."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from feedrate.containers.detection import CONTAINERS, open_as
from feedrate.containers.indices import combined_index, tar_index, tfrecord_index
from feedrate.containers.records import ByteRange, ShardRecord, stored_form
from feedrate.containers.stream import Stream
from feedrate.containers.tar import group
from feedrate.containers.tar_headers import members
from feedrate.durable import Buffer, StoredFile, read_json, store
from feedrate.errors import BadSample, FeedrateError, Unsupported, quoted
from feedrate.formats import existing_arrays
from feedrate.formats.cassandra import users_table
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.recordio import combined_index_name
from feedrate.formats.spec import Fetcher, FormatSpec, Receipts, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, Record
from feedrate.records.filenames import SHARDS_LAYOUT
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Integers, Spans
from feedrate.storage import S3Path, alike

_KEPT_OPEN = 32
_KEPT_BYTES = 1 << 26
_CHANGED = "it changed after the scan. Run again with -R scan, to scan the source anew."


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    table, folder = plan.table, plan.folder
    if (layout := read_json(table.path.parent / SHARDS_LAYOUT)) is None:
        raise Unsupported("the source is not made of tar, TFRecord or RecordIO shards")
    if isinstance(folder, S3Path) or not alike(folder, Path(layout["source"])):
        raise Unsupported(
            "your shards are on other storage than the copies, so they do not compare"
        )
    if [file["records"] for file in layout["files"]] != [*map(len, plan.shards)]:
        raise FeedrateError(f"the shards of {quoted(table.path)} are not the source's files.")
    return layout


def _path(layout: dict[str, Any], shard: Shard) -> Path:
    return Path(layout["source"], layout["files"][shard.number]["path"])


def shard_path(info: DatasetInfo, shard: Shard) -> Path:
    return _path(info.layout, shard)


def _rules(layout: dict[str, Any]) -> Any:
    return CONTAINERS[layout["container"]].rules(**layout["rules"])


def _open(layout: dict[str, Any], shard: Shard) -> Stream:
    stream = open_as(layout["container"], _path(layout, shard))
    if stream.stored_size != (size := layout["files"][shard.number]["size"]):
        stream.close()
        raise stream.error(f"it has {stream.stored_size:,} bytes, but had {size:,} at the scan")
    return stream


def _records(layout: dict[str, Any], stream: Stream) -> Iterator[tuple[int, dict[str, Any]]]:
    for found in CONTAINERS[layout["container"]].records(stream, _rules(layout)):
        if isinstance(found, ShardRecord):
            try:
                yield found.start, found.values()
            except BadSample as error:
                raise stream.error(f"{quoted(found.name[1:])}: {error}") from None


def _has_combined_index(plan: WritePlan) -> bool:
    return plan.layout["container"] == "recordio"


def footprint(plan: WritePlan) -> Footprint:
    if _has_combined_index(plan):
        return Footprint([combined_index_name(split.name) for split in plan.table.splits])
    plain = (s for s in plan.shards if not plan.layout["files"][s.number]["compression"])
    return Footprint([f"{shard.name}.idx" for shard in plain])


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    """Where there is no span, the offset is that of a tar member, or else of the record."""
    layout, payloads = plan.layout, plan.table.schema.payloads
    written = WrittenShard(paths=[layout["files"][shard.number]["path"]])
    is_tar = "dali_ext" in layout
    with _open(layout, shard) as stream:
        rows = plan.table.rows(shard.start, shard.stop)
        for row, record in zip_longest(rows, _records(layout, stream)):
            if row is None or record is None:
                raise stream.error(_CHANGED)
            (start, values), spans = record, {}
            for field in (field for field in payloads if field.name in row.values):
                size, value = row.values[field.name].size, values.get(field.name)
                piece = value if isinstance(value, ByteRange) and value.size == size else None
                if piece and not stream.compression:
                    spans[field.name] = (0, piece.offset, size)
                else:
                    spans[field.name] = (NO_FILE, piece.offset if piece and is_tar else start, size)
            written.add(payloads, spans)
            if _has_combined_index(plan):
                written.starts.append(start)
        if not stream.compression and not _has_combined_index(plan):
            index = _tar_index(layout, stream) if is_tar else tfrecord_index(stream)
            written.files.append(store(plan.folder, f"{shard.name}.idx", index))
    return written


def _tar_index(layout: dict[str, Any], stream: Stream) -> bytes:
    rules = _rules(layout)
    names = {ending: layout["dali_ext"].get(name, "-") for ending, name in rules.fields.items()}
    samples, _ = group([*members(stream)], rules.loose)
    return tar_index([[(names[e], m) for e, m in s.members.items()] for s in samples])


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    if not _has_combined_index(plan):
        return []
    indices = []
    for split, shards in groupby(plan.shards, lambda shard: shard.split):
        files = [(written(s).starts, plan.layout["files"][s.number]["size"]) for s in shards]
        indices.append(store(plan.folder, combined_index_name(split), combined_index(files)))
    return indices


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    fields = {field.name: field for field in info.schema.fields}
    with _open(info.layout, shard) as stream:
        for _, values in _records(info.layout, stream):
            present = (name for name in values if values[name] is not None and name in fields)
            yield {name: stored_form(fields[name], values[name]) for name in present}


class _ShardFetcher(Fetcher):
    """A record's other fields wait until they are asked for, once. So no epoch serves the next."""

    def __init__(self, info: DatasetInfo, split: str) -> None:
        super().__init__(info, split)
        self._streams: dict[int, Stream] = {}
        self._pending: dict[int, dict[str, bytes]] = {}
        self._layout, self._held = info.layout, 0
        self._firsts, self._rules = [s.start for s in info.shards], _rules(info.layout)
        self._values_at = CONTAINERS[self._layout["container"]].values_at

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        return [self._layout["files"][s.number]["path"] for s in self.info.shards_of(numbers)]

    def chunk_numbers(self, field: Field, numbers: Integers, spans: Spans) -> Integers:
        return self.info.shard_numbers(numbers)  # a compressed file is inflated from its start

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> list[Buffer]:
        listed = numbers.tolist()
        wanted = zip(listed, spans["offset"].tolist(), spans["length"].tolist(), strict=True)
        with self.lock:  # in the order of the files, since gzip is slow to go back
            found = {number: self._one(field, number, *span) for number, *span in sorted({*wanted})}
        return [found[number] for number in listed]

    def _one(self, field: Field, number: int, offset: int, length: int) -> bytes:
        if not self._values_at:
            return self._stream(number).exactly(offset, length)
        if field.name not in (payloads := self._take(number)):
            stream = self._stream(number)
            values = self._values_at(stream, self._rules, offset)
            payloads = {
                f.name: stored_form(f, value)
                for f in self.info.schema.payloads
                if (value := values.get(f.name)) is not None
                and (stream.compression or not isinstance(value, ByteRange) or f.kind == "array")
            }
        data = payloads.pop(field.name, b"")
        if payloads:
            self._pending[number] = payloads
            self._held += _memory_of(payloads)
        while self._held > _KEPT_BYTES:
            self._take(next(iter(self._pending)))
        return data

    def _take(self, number: int) -> dict[str, bytes]:
        self._held -= _memory_of(payloads := self._pending.pop(number, {}))
        return payloads

    def _stream(self, number: int) -> Stream:
        shard = self.info.shards[bisect_right(self._firsts, number) - 1]
        stream = self._streams.pop(shard.number, None) or _open(self._layout, shard)
        self._streams[shard.number] = stream
        if len(self._streams) > _KEPT_OPEN:
            self._streams.pop(next(iter(self._streams))).close()
        return stream

    def __del__(self) -> None:
        for stream in self._streams.values():
            stream.close()


def _memory_of(values: dict[str, bytes]) -> int:
    return sum(len(data) + 300 for data in values.values())


SPEC = FormatSpec(
    name="existing",
    display_name="your samples as they stand",
    choose_layout=choose_layout,
    footprint=footprint,
    write_shard=write_shard,
    write_index=write_index,
    read_shard=read_shard,
    fetcher=_ShardFetcher,
    for_tiles=existing_arrays.for_tiles,
    for_database=users_table.for_database,
    users_shards=True,
    takes_variants=False,
    shard_path=shard_path,
)
