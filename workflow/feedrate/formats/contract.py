"""What a format's module provides, and what it is given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedrate.durable import Buffer, Stored
from feedrate.errors import Unsupported, quoted
from feedrate.formats.claim import Footprint
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import Field, Record
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, Spans
from feedrate.records.table import Table
from feedrate.storage import Location

Span = tuple[int, int, int]
Member = tuple[str, int, int]  # of an archive: name, size and CRC


@dataclass(frozen=True)
class Plan:
    """All that a part must know to write its shards without talking to the others."""

    format: str
    folder: Location
    table: Table
    shards: Sequence[Shard]
    layout: dict[str, Any]  # the format's own choices; kept in dataset.json


@dataclass
class Written:
    """One shard on disk."""

    files: list[Stored] = field(default_factory=list)
    # Files of one payload each. The table has their checksums, so dataset.json leaves them out.
    samples: list[Stored] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # the files that `spans` count from 0
    # By field name: a Span for each record, or else arrays with a row for each.
    spans: dict[str, list[Any]] = field(default_factory=dict)
    starts: list[int] = field(default_factory=list)  # of records, where an index needs them
    members: list[Member] = field(default_factory=list)  # where an archive's directory needs them
    seconds: float = 0.0  # a format may time itself
    verify_s: float = 0.0  # where it is read back as it is written

    def add(self, payloads: Sequence[Field], spans: dict[str, Span]) -> None:
        """Note one record's spans."""
        for payload in payloads:
            self.spans.setdefault(payload.name, []).append(spans.get(payload.name, ABSENT))

    def extend(
        self, payload: Field, files: ArrayLike, offsets: ArrayLike, sizes: NDArray[np.int64]
    ) -> None:
        """Note one field's spans for many records. A size of -1 means absent."""
        spans = np.stack(np.broadcast_arrays(files, offsets, sizes), axis=1)
        spans[sizes < 0] = ABSENT
        self.spans.setdefault(payload.name, []).append(spans)


# Reads the payloads that have no span: a field, and the record numbers and spans wanted.
Fetch = Callable[[Field, Sequence[int], Spans], Sequence[Buffer]]
# The same, straight into each one's place in a buffer.
Fill = Callable[[Field, NDArray[np.int64], Spans, NDArray[np.int64], memoryview], None]


class Format(Protocol):
    def choose_layout(
        self, table: Table, shards: Sequence[Shard], folder: Location, options: Options
    ) -> dict[str, Any]:
        """Write nothing. Raise `Unsupported` for data that the format cannot hold exactly."""

    def footprint(self, plan: Plan) -> Footprint:
        """Every file that the format may write."""

    def write_shard(self, plan: Plan, shard: Shard) -> Written:
        """Runs beside other shards, and again after a crash. Its files get their names later."""

    def write_index(self, plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
        """What the ecosystem's readers need beside the shards. `written` leaves the spans out."""

    def read_shard(self, manifest: Manifest, shard: Shard) -> Iterator[Record]:
        """Parse the shard as another tool would, without our span index. Plugins do without."""

    # Optional:
    #   obstacle() -> str, why it cannot be written on this machine.
    #   LIBRARY, the name of a module that it imports lazily in order to write.
    #   create(plan), run before the first shard; it must leave a begun dataset as it is.
    #   is_whole(plan, shard, written), where shards share their files.
    #   fetcher(manifest, split) -> Fetch, where some payloads have no span. Threads share it.
    #   filler(manifest, split) -> Fill, in its place, where that spares work for each payload.
    #   chunk_rows(manifest), the records that are compressed together; or
    #   chunk_bytes(manifest, split, field), the bytes. The spans' offsets then count in the
    #     inflated chunks, and the `Fill` takes any span of those.
    #   fetched_files(manifest, split, field, numbers, spans), with either: the files that it
    #     reads, by their paths from `manifest.root`.
    #   joined_file(layout), the name of one file that holds all shards, or None. A shard then
    #     writes one file, its piece, and counts its spans from the start of that.
    #   write_tail(plan, written, sink), with it: what follows the pieces in that file.


def refuse_larger(table: Table, limit: int, what: str) -> None:
    """For formats that limit the size of a record."""
    if sum(table.largest(payload) for payload in table.schema.payloads) <= limit:
        return
    for row in table.rows():
        size = sum(row.values[f.name].size for f in table.schema.payloads if f.name in row.values)
        if size > limit:
            raise Unsupported(f"{what}, but {quoted(row.name)} has {size:,} bytes")
