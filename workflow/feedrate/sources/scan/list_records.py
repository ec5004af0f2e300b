"""Lists the records of a reader, which come once and in order, into an inventory.

A payload with no file and offset of its own goes into the staging file, and no other is read.
"""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from feedrate.console import Progress
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.records.fields import CLIPS, LABEL, RESERVED, TILES, Schema
from feedrate.sources.reading import Incoming, Reading, Skip
from feedrate.sources.scan import order
from feedrate.sources.scan.inventory import (
    BAD,
    IGNORED,
    LEFT_OUT,
    STAGING,
    Inventory,
    InventoryBuckets,
)
from feedrate.sources.scan.schema_inference import SchemaInference
from feedrate.sources.scan.skipped import DEFAULT_POLICY, Policy, as_text
from feedrate.sources.scan.staging import PayloadRef, Staging, memory_of, values_of
from feedrate.sources.summary import SourceSummary


class Dropped(Exception):
    """Raised by a record's values, to leave it out without calling it bad."""


def list_records(
    items: Iterable[Incoming | Skip],
    reading: Reading,
    work: Path,
    *,
    seed: int | None = 0,
    limit: int | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Inventory:
    """With no seed, each split keeps the source's order."""
    buckets, progress = InventoryBuckets(work), Progress("scan, reading", None)
    with open(work / STAGING, "wb", 1 << 20) as file:
        staging = Staging(file, reading.watch)
        if reading.content == TILES:  # the places of its arrays start from there
            staging.root = str(reading.folder)
        lister = _Lister(reading, buckets, staging, seed, limit)
        for position, item in enumerate(items):
            progress.advance()
            if isinstance(item, Skip):
                lister.skip(item)
            else:
                lister.add(position, item)
            if lister.has_bad and policy.stops_at_first:
                break
        file.flush()
        os.fsync(file.fileno())
    buckets.flush()
    counts = dict(buckets.counts)
    if lister.has_bad and policy.stops_at_first:  # the scan will fail, so no record needs checking
        counts = {name: buckets.counts[name] for name in (BAD, IGNORED, LEFT_OUT)}
    schema = lister.inference.schema()
    return Inventory(
        work=work,
        source=reading.url or str(reading.path),
        root=staging.root or str(reading.folder),
        limit=limit,
        summary=lister.summary(schema),
        counts=counts,
        schema=schema,
        schema_is_stated=reading.schema is not None,
        notes=reading.notes,
        found=reading.found,
        labels_are_names=reading.labels_are_names,
        staged_bytes=staging.size,
        empty_arrays={name: data.hex() for name, data in lister.inference.empty_arrays().items()},
    ).save()


class _Lister:
    def __init__(
        self,
        reading: Reading,
        buckets: InventoryBuckets,
        staging: Staging,
        seed: int | None,
        limit: int | None,
    ) -> None:
        self.inference, self.has_bad = SchemaInference(reading), False
        self._reading, self._buckets, self._staging = reading, buckets, staging
        self._seed, self._limit, self._candidates = seed, limit, order.LowestKeys(limit)
        self._renamed: set[str] = set()
        self._bytes: Counter[str] = Counter()  # by field
        self._bytes_in_own_files: Counter[str] = Counter()
        self._without_file = 0

    def skip(self, skip: Skip) -> None:
        if skip.bad:
            self.has_bad = True
            label = skip.label if isinstance(skip.label, int | str) else None
            self._buckets.add(BAD, (skip.name, skip.reason, skip.split, label))
        else:
            bucket = LEFT_OUT if skip.reason.startswith(order.LEFT_OUT) else IGNORED
            self._buckets.add(bucket, (skip.name, skip.reason))

    def add(self, position: int, record: Incoming) -> None:
        if self._seed is None:
            key, bucket = position, position >> 16
        else:
            key = order.shuffle_key(record.group or record.name, self._seed)
            bucket = key >> 56
        label = None if callable(record.values) else record.values.get(LABEL)
        if not self._candidates.would_keep(key):
            self.inference.note_label(label)
            self.skip(Skip(record.name, order.left_out(self._limit)))
            return
        try:
            values = self._place(record)
        except (BadSample, Dropped) as error:
            if self._reading.content == TILES:  # it would be read as the fill value
                raise FeedrateError(f"{quoted(record.name)}: {error}.") from None
            bad = isinstance(error, BadSample)
            self.skip(Skip(record.name, str(error), bad, record.split, label))
            if self._reading.content != CLIPS:
                return
            values = {}  # without the frame, its neighbours would be joined in one window
        self._candidates.add(key)
        self.inference.add(record.name, values)
        self._measure(values)
        item = (key, record.group or "", position, record.name, record.split, values)
        self._buckets.add_record(bucket, item, memory_of(values))

    def _place(self, record: Incoming) -> dict[str, Any]:
        placed = {}
        for name, value in (values := values_of(record)).items():
            key = as_text(name) or "_"
            while key in RESERVED or (key != name and key in values):
                key += "_"
            if key != name and name not in self._renamed:
                self._renamed.add(name)
                self._reading.notes.append(f"The field {quoted(name)} is kept as {quoted(key)}.")
            try:
                placed[key] = self._staging.place(value)
            except BadSample:
                raise
            except FeedrateError as error:
                raise FeedrateError(f"{quoted(record.name)}: {quoted(name)} {error}.") from None
        return placed

    def _measure(self, values: dict[str, Any]) -> None:
        lacks_file = False
        for name, value in values.items():
            if not isinstance(value, PayloadRef):
                self._bytes[name] += len(value) if isinstance(value, str) else 8
            elif value.offset is not None:
                self._bytes[name] += value.size or 0
            else:
                try:
                    size = os.path.getsize(value.path)
                except (OSError, ValueError):  # the check will say why
                    size, lacks_file = 0, True
                self._bytes[name] += size
                self._bytes_in_own_files[name] += size
        if lacks_file and self._reading.content != CLIPS:
            self._without_file += 1

    def summary(self, schema: Schema) -> SourceSummary:
        """The records that `limit` left out are taken to be as large as the others."""
        listed = self._buckets.records
        total = listed + self._buckets.counts[LEFT_OUT]
        sizes = {field.name: self._bytes[field.name] for field in schema.payloads}
        largest = max(sizes, key=sizes.__getitem__, default="")
        return SourceSummary(
            fingerprint="",
            files=total,
            bytes=max(1, sum(sizes.values()) * total // max(1, listed)),
            folders={"": total - self._without_file},
            spooled=True,
            loose=2 * self._bytes_in_own_files[largest] > self._bytes[largest],
        )
