"""What a format provides, ours or a plugin's, and what its functions are given."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Buffer, StoredFile, is_intact
from feedrate.errors import FeedrateError
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.variants import Options
from feedrate.plugins.registry import Plugin
from feedrate.records.fields import Field, Record, Schema
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, Integers, Spans
from feedrate.records.table import Split, Table
from feedrate.sequences import in_order
from feedrate.storage import Location, concurrency
from feedrate.storage.cassandra_table import DATABASE

Span = tuple[int, int, int]
_LARGEST_CHUNK = 1 << 30  # a chunk is held in memory, and Blosc takes under 2 GiB


@dataclass(frozen=True)
class WritePlan:
    """All that a part must know to write its shards without talking to the others."""

    format: str
    folder: Location
    table: Table
    shards: Sequence[Shard]
    layout: dict[str, Any]  # the format's own choices; kept in dataset.json
    work: Path  # for notes that a rerun needs, and that are no part of the dataset
    live: DatasetInfo | None = None  # while an update is prepared: the version that it follows
    owner: str = ""  # the id of the outdir, for `choose_layout`

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def in_database(self) -> bool:
        return DATABASE in self.layout

    def split_of(self, shard: Shard) -> Split:
        return next(split for split in self.table.splits if split.name == shard.split)

    def shards_in(self, split: Split) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == split.name]


@dataclass
class WrittenShard:
    """One shard on disk."""

    files: list[StoredFile] = field(default_factory=list)
    # Files of one payload each. The table has their checksums, so dataset.json leaves them out.
    samples: list[StoredFile] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # the files that `spans` count from 0
    # By field name: a Span for each record, or else arrays with a row for each.
    spans: dict[str, list[Any]] = field(default_factory=dict)
    starts: list[int] = field(default_factory=list)  # of records, where an index needs them
    # The name, size and checksum of each part that it has in a file which shards share.
    members: list[tuple[str, int, int]] = field(default_factory=list)
    seconds: float = 0.0  # a format may time itself
    verify_s: float = 0.0  # where it is read back as it is written

    def add(self, payloads: Sequence[Field], spans: dict[str, Span]) -> None:
        """Note one record's spans."""
        for payload in payloads:
            self.spans.setdefault(payload.name, []).append(spans.get(payload.name, ABSENT))

    def extend(self, payload: Field, files: ArrayLike, offsets: ArrayLike, sizes: Integers) -> None:
        """Note one field's spans for many records. A size of -1 means absent."""
        spans = np.stack(np.broadcast_arrays(files, offsets, sizes), axis=1)
        spans[sizes < 0] = ABSENT
        self.spans.setdefault(payload.name, []).append(spans)


Kept = dict[int, Shard]  # by a shard's number in an update, the live version's that it stays
Receipts = Callable[[Shard], WrittenShard]  # gives a finished shard, without its spans


def files_are_whole(plan: WritePlan, shard: Shard, written: WrittenShard) -> bool:
    folder, files = plan.folder, written.files + written.samples
    return all(in_order(lambda file: is_intact(folder, file), files, concurrency(folder)))


class WrongLength(Exception):
    """A payload came back with another length. TileDB fills in for a fragment that is gone."""


class Fetcher:
    """Reads one split's payloads that have no span, being compressed or not in one piece.

    A format overrides `files`, and `fetch` or else `fill`. They take the records' numbers in the
    dataset. Threads share a fetcher, and making one opens no file.
    """

    def __init__(self, info: DatasetInfo, split: str) -> None:
        self.info, self.split, self.lock = info, split, threading.Lock()

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        """Those that are read for these records, by their paths from the dataset's root."""
        raise FeedrateError("the index of spans names no file")

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> Sequence[Buffer]:
        raise FeedrateError("the index of spans names no file")

    def fill(
        self, field: Field, numbers: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None:
        """Put each payload at its place in `target`."""
        values, lengths = self.fetch(field, numbers, spans), spans["length"].tolist()
        for at, length, value in zip(places.tolist(), lengths, values, strict=True):
            if len(value) != length:
                raise WrongLength
            target[at : at + length] = memoryview(value).cast("B")

    def chunk_numbers(self, field: Field, numbers: Integers, spans: Spans) -> Integers | None:
        """Where payloads are compressed together: the number of each record's chunk."""
        return None

    def chunk_bytes(self, field: Field) -> int:
        """Where all chunks inflate to one size: that size.

        The spans' offsets then count in the inflated chunks, and `fill` takes any range of those.
        """
        return 0


@dataclass(frozen=True, kw_only=True)
class FormatSpec:
    name: str
    display_name: str = ""  # for `title`
    plugin: Plugin | None = None

    # The steps of a conversion, in the order in which they run.
    library: str = ""  # a module that they import lazily
    obstacle: Callable[[], str] = lambda: ""  # why it cannot write on this machine
    # Gives `plan.layout`, and writes nothing. Raises `Unsupported` if it cannot hold the data.
    choose_layout: Callable[[WritePlan, Options], dict[str, Any]] = lambda *_: {}
    footprint: Callable[[WritePlan], Footprint]  # every file that it may write
    create: Callable[[WritePlan], None] = lambda _: None  # must leave a begun dataset as it is
    # Whether a shard of an earlier run is still as it was written.
    is_whole: Callable[[WritePlan, Shard, WrittenShard], bool] = files_are_whole
    # Runs beside other shards, and again after a crash.
    write_shard: Callable[[WritePlan, Shard], WrittenShard]
    # Where each shard is a piece of one file, and counts spans from its own start: gives that file.
    join_shards: Callable[[WritePlan, Receipts], StoredFile | None] = lambda *_: None
    # What the ecosystem's readers need beside the shards.
    write_index: Callable[[WritePlan, Receipts], list[StoredFile]] = lambda *_: []
    went_live: Callable[[DatasetInfo], None] = lambda _: None  # and again after a crash

    # For an update of a finished dataset, which keeps the shards whose records are the same.
    # None if none can stay for this table, and [] if they can wherever their records now lie.
    # Otherwise they must lie in the same rows, and a shard's files hold further rows up to the next
    # multiple of each number.
    row_blocks: Callable[[DatasetInfo, Table], list[int] | None] = lambda *_: None
    # Gives a layout that suits the kept shards. Without it, `choose_layout` must give the same.
    extend_layout: Callable[[WritePlan, DatasetInfo, Kept], dict[str, Any]] | None = None

    # Parses a shard as another tool would, without our span index, for verification. None if
    # the writer reads back what it wrote.
    read_shard: Callable[[DatasetInfo, Shard], Iterator[Record]] | None
    fetcher: Callable[[DatasetInfo, str], Fetcher] = (
        Fetcher  # which serves if every payload has a span
    )

    # Gives the spec for the tiles of large arrays, where the format has arrays of its own.
    for_tiles: Callable[["FormatSpec"], "FormatSpec"] = lambda spec: spec
    for_database: Callable[["FormatSpec"], "FormatSpec"] = lambda spec: spec  # for a user's table

    # When a run includes it.
    default: bool = False  # converted unless the config names the formats
    baseline: bool = False  # what the others are compared with
    users_shards: bool = False  # the user's shards as they stand: it writes only indices

    # Its variants.
    takes_variants: bool = True  # whether the config may ask for other copies at all
    compressions: tuple[str, ...] = ()
    stores: tuple[str, ...] = ()
    chunked: bool = False  # takes `chunk_size`

    # Its files.
    in_database: bool = False  # they are only indices, and the payloads are fetched by key
    shard_extension: str = ""  # where each shard is one file that we write
    shard_path: Callable[[DatasetInfo, Shard], Location] | None = None  # of the user's own shards
    file_per_payload: bool = False  # a span is a whole file, and shards are only folders
    direct_reads: bool = True  # whether its spans can be read past the page cache
    record_overhead: int = 100  # bytes of headers and padding, for the estimate of disk space

    @property
    def title(self) -> str:
        """What the report's sentences call it. For a plugin, this imports its module."""
        return self.plugin.title if self.plugin else self.display_name or self.name

    def refusal(self, options: Options) -> str:
        """Why it does not take these options, or "" if it does."""
        for key, value, choices in (
            ("compression", options.compression, self.compressions),
            ("store", options.store, self.stores),
        ):
            if value is not None and value not in choices:
                if not choices:
                    return f"{self.name} takes no {key}"
                listed = " or ".join(filter(None, (", ".join(choices[:-1]), choices[-1])))
                return f"{self.name} takes {key} {listed}, not {value}"
        if options.chunk_size is not None:
            if not self.chunked:
                return f"{self.name} takes no chunk_size"
            if not 0 < options.chunk_size <= _LARGEST_CHUNK:
                return f"{self.name} takes a chunk_size from 1 byte to 1 GiB"
        return ""
