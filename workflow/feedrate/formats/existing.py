"""The user's shards as they stand. Its folder holds only indices, and each file is a shard."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from feedrate.durable import Buffer, Stored, read_json, store
from feedrate.errors import BadSample, FeedrateError, Unsupported, quoted
from feedrate.formats import foreign
from feedrate.formats.claim import Footprint
from feedrate.formats.contract import Fetch, Plan, Written
from feedrate.formats.foreign import indexing, tar
from feedrate.formats.foreign.found import Found, Parse, Piece, stored
from feedrate.formats.foreign.grouping import group
from feedrate.formats.foreign.members import members
from feedrate.formats.foreign.opening import open_as
from feedrate.formats.foreign.stream import Stream
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.formats.recordio import combined_index_name
from feedrate.records.fields import Field, Record
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Spans
from feedrate.records.table import Table
from feedrate.storage import Location, S3Path, alike

LAYOUT = "existing.json"  # beside the table, which has no room for it
_KEPT_OPEN = 32
_KEPT_BYTES = 1 << 26
_CHANGED = "it changed after the scan. Run again with -R scan, to scan the source anew."


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    if (layout := read_json(table.path.parent / LAYOUT)) is None:
        raise Unsupported("the source is not made of tar, TFRecord or RecordIO shards")
    if isinstance(folder, S3Path) or not alike(folder, Path(layout["source"])):
        raise Unsupported(
            "your shards are on other storage than the copies, so they do not compare"
        )
    if [file["records"] for file in layout["files"]] != [*map(len, shards)]:
        raise FeedrateError(f"the shards of {quoted(table.path)} are not the source's files.")
    return layout


def _path(layout: dict[str, Any], shard: Shard) -> Path:
    return Path(layout["source"], layout["files"][shard.number]["path"])


def shard_path(manifest: Manifest, shard: Shard) -> Path:
    return _path(manifest.layout, shard)


def compression(manifest: Manifest, shard: Shard) -> str | None:
    """Of this one file: "gzip", "zlib" or None, whatever its name says."""
    return manifest.layout["files"][shard.number]["compression"] or None


def _rules(layout: dict[str, Any]) -> Any:
    return foreign.load(layout["container"]).Rules(**layout["rules"])


def _open(layout: dict[str, Any], shard: Shard) -> Stream:
    stream = open_as(layout["container"], _path(layout, shard))
    if stream.stored_size != (size := layout["files"][shard.number]["size"]):
        stream.close()
        raise stream.error(f"it has {stream.stored_size:,} bytes, but had {size:,} at the scan")
    return stream


def _records(layout: dict[str, Any], stream: Stream) -> Iterator[tuple[int, dict[str, Any]]]:
    for found in foreign.load(layout["container"]).records(stream, _rules(layout)):
        if isinstance(found, Found):
            try:
                yield found.start, found.values()
            except BadSample as error:
                raise stream.error(f"{quoted(found.name[1:])}: {error}") from None


def _combined(plan: Plan) -> bool:
    return plan.layout["container"] == "recordio"


def footprint(plan: Plan) -> Footprint:
    if _combined(plan):
        return Footprint([combined_index_name(split.name) for split in plan.table.splits])
    plain = (s for s in plan.shards if not plan.layout["files"][s.number]["compression"])
    return Footprint([f"{shard.name}.idx" for shard in plain])


def write_shard(plan: Plan, shard: Shard) -> Written:
    """Where there is no span, the offset is that of a tar member, or else of the record."""
    layout, payloads = plan.layout, plan.table.schema.payloads
    written, is_tar = Written(paths=[layout["files"][shard.number]["path"]]), "dali_ext" in layout
    with _open(layout, shard) as stream:
        rows = plan.table.rows(shard.start, shard.stop)
        for row, record in zip_longest(rows, _records(layout, stream)):
            if row is None or record is None:
                raise stream.error(_CHANGED)
            (start, values), spans = record, {}
            for field in (field for field in payloads if field.name in row.values):
                size, value = row.values[field.name].size, values.get(field.name)
                piece = value if isinstance(value, Piece) and value.size == size else None
                if piece and not stream.compression:
                    spans[field.name] = (0, piece.offset, size)
                else:
                    spans[field.name] = (NO_FILE, piece.offset if piece and is_tar else start, size)
            written.add(payloads, spans)
            written.starts += [start] * _combined(plan)
        if not stream.compression and not _combined(plan):
            index = _tar_index(layout, stream) if is_tar else indexing.tfrecord_index(stream)
            written.files.append(store(plan.folder, f"{shard.name}.idx", index))
    return written


def _tar_index(layout: dict[str, Any], stream: Stream) -> bytes:
    rules = _rules(layout)
    names = {ending: layout["dali_ext"].get(name, "-") for ending, name in rules.fields.items()}
    samples, _ = group([*members(stream)], rules.loose)
    return tar.dali_index([[(names[e], m) for e, m in s.members.items()] for s in samples])


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
    indices = []
    for split, shards in groupby(plan.shards if _combined(plan) else (), lambda s: s.split):
        files = [(written(s).starts, plan.layout["files"][s.number]["size"]) for s in shards]
        indices.append(
            store(plan.folder, combined_index_name(split), indexing.combined_index(files))
        )
    return indices


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    fields = {field.name: field for field in manifest.schema.fields}
    with _open(manifest.layout, shard) as stream:
        for _, values in _records(manifest.layout, stream):
            present = (name for name in values if values[name] is not None and name in fields)
            yield {name: stored(fields[name], values[name]) for name in present}


def parser(manifest: Manifest, fields: Sequence[Field]) -> Parse:
    """Gives the payloads and the label of one sample, as the container's own library yields it."""
    layout, first = manifest.layout, str(shard_path(manifest, manifest.shards[0]))
    parse = foreign.load(layout["container"]).parser(_rules(layout), fields, first)
    return parse if manifest.schema.label else lambda sample: (parse(sample)[0], -1)


class _Fetcher:
    """A record's other fields wait until they are asked for, once. So no epoch serves the next."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._layout = manifest, manifest.layout
        self._firsts, self._rules = [s.start for s in manifest.shards], _rules(manifest.layout)
        self._values_at = getattr(foreign.load(self._layout["container"]), "values_at", None)
        self._streams: dict[int, Stream] = {}
        self._waiting: dict[int, dict[str, bytes]] = {}
        self._held, self._lock = 0, threading.Lock()

    def __call__(self, field: Field, numbers: Sequence[int], spans: Spans) -> list[Buffer]:
        wanted = zip(numbers, spans["offset"].tolist(), spans["length"].tolist(), strict=True)
        with self._lock:  # in the order of the files, since gzip is slow to go back
            found = {number: self._one(field, number, *span) for number, *span in sorted({*wanted})}
        return [found[number] for number in numbers]

    def _one(self, field: Field, number: int, offset: int, length: int) -> bytes:
        if not self._values_at:
            return self._stream(number).exactly(offset, length)
        if field.name not in (own := self._take(number)):
            stream = self._stream(number)
            values = self._values_at(stream, self._rules, offset)
            own = {
                f.name: stored(f, value)
                for f in self._manifest.schema.payloads
                if (value := values.get(f.name)) is not None
                and (stream.compression or not isinstance(value, Piece) or f.kind == "array")
            }
        data = own.pop(field.name, b"")
        if own:
            self._waiting[number] = own
            self._held += _weight(own)
        while self._held > _KEPT_BYTES:
            self._take(next(iter(self._waiting)))
        return data

    def _take(self, number: int) -> dict[str, bytes]:
        self._held -= _weight(own := self._waiting.pop(number, {}))
        return own

    def _stream(self, number: int) -> Stream:
        shard = self._manifest.shards[bisect_right(self._firsts, number) - 1]
        stream = self._streams.pop(shard.number, None) or _open(self._layout, shard)
        self._streams[shard.number] = stream
        if len(self._streams) > _KEPT_OPEN:
            self._streams.pop(next(iter(self._streams))).close()
        return stream

    def __del__(self) -> None:
        for stream in self._streams.values():
            stream.close()


def _weight(values: dict[str, bytes]) -> int:
    return sum(len(data) + 300 for data in values.values())


def fetcher(manifest: Manifest, split: str) -> Fetch:
    return _Fetcher(manifest)


def fetched_files(
    manifest: Manifest, split: str, field: Field, numbers: ArrayLike, spans: Spans
) -> list[str]:
    return [manifest.layout["files"][shard.number]["path"] for shard in manifest.shards_of(numbers)]
