"""A listed source on disk, from which jobs on any machine read its records in shuffled order.

Records lie in buckets by the top bits of their shuffle key, so sorted buckets, one after the other,
are the whole order, and only one is ever in memory.
"""

import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import LABEL, Schema
from feedrate.sources.layout import Layout
from feedrate.sources.reading import IMAGE
from feedrate.sources.scan.external_sort import ITEM_BYTES, Buckets, damaged, read_items
from feedrate.sources.scan.order import shuffle_key
from feedrate.sources.summary import SourceSummary

# In the scan's work folder:
STAGING, FOLDER, HEADER = "records.bin", "inventory", "inventory/header.json"
# Buckets of what is not in the table. An item starts with a name and a reason.
BAD, IGNORED, LEFT_OUT = "bad", "ignored", "left-out"
_RECORDS = "records-"


class ListedRecord(NamedTuple):
    name: str
    split: str
    group: str
    values: dict[str, Any]  # a number or text, or the fields of a `PayloadRef` as a list
    stamp: str = ""  # where it is one file, and the listing gave its size and dates, or its ETag


class InventoryBuckets(Buckets):
    """An inventory that is being written. It starts by emptying the one in `work`."""

    def __init__(self, work: Path) -> None:
        if (work / FOLDER).exists():
            shutil.rmtree(work / FOLDER)
        work.mkdir(parents=True, exist_ok=True)
        (work / STAGING).write_bytes(b"")
        super().__init__(work / FOLDER)
        self.records = 0

    def add_record(self, bucket: int, item: Any, size: int = ITEM_BYTES) -> None:
        self.add(f"{_RECORDS}{bucket:08x}", item, size)
        self.records += 1


@dataclass(frozen=True, kw_only=True)
class Inventory:
    work: Path
    source: str
    root: str  # the folder that the table's paths start from
    limit: int | None
    summary: SourceSummary
    counts: dict[str, int]  # by bucket
    schema: Schema  # without what only the payloads tell, such as media types
    schema_is_stated: bool  # so a field stays even if no record in the table has it
    notes: list[str]
    found: str = ""  # see `Reading.found`
    labels_are_names: bool = False  # see `Reading`
    staged_bytes: int = 0
    empty_arrays: dict[str, str] = field(default_factory=dict)  # by field, as .npy in hexadecimal
    # A plain folder of images lists paths and stamps, as labels are known only after the walk.
    layout: Layout | None = None
    seed: int = 0
    known: Path | None = None  # for `KnownPayloads`. It is not saved.
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    def save(self) -> "Inventory":
        header = vars(self) | {
            "summary": self.summary.to_json(),
            "schema": self.schema.to_json(),
            "layout": self.layout and vars(self.layout),
        }
        del header["work"], header["known"]
        write_json(self.work / HEADER, header, indent=None)
        return self

    @classmethod
    def read(cls, work: Path) -> "Inventory":
        if (header := read_json(work / HEADER)) is None:
            raise damaged(work / HEADER, "is missing or cut short")
        staging = work / STAGING
        if not staging.exists() or staging.stat().st_size < header["staged_bytes"]:
            raise damaged(staging, "is missing or cut short")
        header["summary"] = SourceSummary.from_json(header["summary"])
        header["schema"] = Schema.from_json(header["schema"])
        header["layout"] = header["layout"] and Layout(**header["layout"])
        return cls(work=work, **header)

    @property
    def record_count(self) -> int:
        return sum(count for name, count in self.counts.items() if name.startswith(_RECORDS))

    @property
    def wanted(self) -> int:
        """The number of records in the table, if enough of them are good."""
        return min(self.limit or self.record_count, self.record_count)

    @property
    def prefix(self) -> str:
        """What a payload's path has before the path that the table holds."""
        return self.root.rstrip("/") + "/"

    def count(self, bucket: str) -> int:
        return self.counts.get(bucket, 0)

    def items(self, bucket: str) -> Iterator[Any]:
        return read_items(self.work / FOLDER / bucket, self.count(bucket))

    def records(self, start: int, stop: int) -> Iterator[ListedRecord]:
        """Those at these positions of the shuffled order."""
        for bucket in sorted(name for name in self.counts if name.startswith(_RECORDS)):
            count, wanted = self.counts[bucket], slice(max(start, 0), stop)
            if wanted.start < min(stop, count):
                if self.layout:
                    yield from self._images(self.layout, self._sorted_paths(bucket)[wanted])
                else:
                    # Each starts with its key, group and position in the source, which is unique.
                    for _, group, _, name, split, values in sorted(self.items(bucket))[wanted]:
                        yield ListedRecord(name, split, group, values)
            start, stop = start - count, stop - count

    def _sorted_paths(self, bucket: str) -> list[list[str]]:
        paths = sorted(self.items(bucket), key=lambda own: (shuffle_key(own[0], self.seed), own))
        for (path, _), (following, _) in pairwise(paths):
            if path == following:
                raise FeedrateError(
                    f"the source's listing has {quoted(path)} twice. Check that nothing is "
                    "writing to it, and run again with -R scan."
                )
        return paths

    def _images(self, layout: Layout, paths: list[list[str]]) -> Iterator[ListedRecord]:
        prefix = self.prefix
        for path, stamp in paths:
            split, label = layout.split_and_label(path)
            values: dict[str, Any] = {IMAGE: [prefix + path, None, None, IMAGE]}
            if label is not None:
                values[LABEL] = label
            yield ListedRecord(path, split, "", values, stamp)
