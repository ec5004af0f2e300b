"""Collects checked records on disk, and turns the good ones into the table's schema and rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from feedrate import limits
from feedrate.durable import checksum
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.records.fields import CLIPS, LABEL, TILES, Field, Schema
from feedrate.records.spans import npy_header
from feedrate.records.table import ROW_GROUP, Origin, Row
from feedrate.sources.reading import VIDEO
from feedrate.sources.scan.check_payloads import RecordCheck, is_bad
from feedrate.sources.scan.external_sort import ITEM_BYTES, VALUE_BYTES, Buckets
from feedrate.sources.scan.holdout import TRAIN, VAL, Holdout, group_key
from feedrate.sources.scan.inventory import BAD, STAGING, Inventory, ListedRecord
from feedrate.sources.scan.known_payloads import KnownPayloads
from feedrate.sources.scan.skipped import ClassCounts, as_text
from feedrate.sources.scan.staging import NO_DTYPE, PayloadRef, read_part
from feedrate.sources.scan.unusual_pictures import UnusualPictures
from feedrate.sources.splitting import split_order


class TableBuilder:
    """Records must be added in shuffled order. `staging` is the staging file, open at its end."""

    def __init__(self, inventory: Inventory, scratch: Path, staging: BinaryIO) -> None:
        self.kept = self.bad = 0
        self.video_frames: Counter[int] = Counter()  # how many videos have each number of frames
        self.class_counts, self.known = ClassCounts(), KnownPayloads(inventory.known)
        self._inventory, self._staging, self._buckets = inventory, staging, Buckets(scratch)
        self._schema, self._prefix = inventory.schema, inventory.prefix
        self._fields = {field.name: field for field in self._schema.fields}
        self._text_fields = [field.name for field in self._schema.fields if field.kind == "text"]
        self._labels = {name: number for number, name in enumerate(self._schema.classes)}
        self._bucket_of_split: dict[str, str] = {}
        self._row_bytes = ITEM_BYTES + VALUE_BYTES * len(self._fields)
        self._text_in_row_group = 0
        # By field:
        self._present: Counter[str] = Counter()
        self._media: defaultdict[str, set[str]] = defaultdict(set)
        self._pictures: defaultdict[str, UnusualPictures] = defaultdict(UnusualPictures)

    def add(self, record: ListedRecord, check: RecordCheck) -> None:
        name, split, group, listed, _ = record
        if is_bad(check):
            for reason in (reason for reason in check.values() if isinstance(reason, str)):
                if self._schema.content == TILES:  # it would be read as the fill value
                    raise FeedrateError(f"{quoted(name)}: {reason}.")
                self.bad += 1
                self.class_counts.add_bad(split, listed.get(LABEL), name, reason)
                self._buckets.add(BAD, (name, reason))
            if self._schema.content != CLIPS:  # a frame keeps its place, and no window takes it
                return
        elif listed:
            self.class_counts.add_good(split, listed.get(LABEL))

        values = {}
        for key, value in listed.items():
            if (payload := check.get(key)) is None:
                values[key] = self._converted(name, self._fields[key], value)
            elif isinstance(payload, str):
                continue
            else:
                size, digest, media, rgb_issue, frames, _ = payload
                self.known.note(payload)
                if frames and key == VIDEO:
                    self.video_frames[frames] += 1
                values[key] = (value[0].removeprefix(self._prefix), value[1], size, digest, media)
                self._media[key].add(media)
                if rgb_issue is not None:
                    self._pictures[key].add(name, rgb_issue)
            self._present[key] += 1
        text = self._count_text(name, values) if self._text_fields else 0
        bucket = self._bucket_of_split.setdefault(split, str(len(self._bucket_of_split)))
        self._buckets.add(bucket, (name, group, values), self._row_bytes + text)
        self.kept += 1

    def _converted(self, record: str, field: Field, value: Any) -> Any:
        """For a value whose stored form is known only from the schema of all the records."""
        if isinstance(value, list):
            return self._stage(field, self._as_npy(record, field, PayloadRef(*value)), "npy")
        if field.kind == "bytes":
            return self._stage(field, value.encode(), "txt")
        if isinstance(value, str) and field.kind != "text":
            value = self._labels[value]
        if field.kind == "array":
            return self._stage(field, field.stored_dtype.type(value).tobytes(), "npy")
        return float(value) if field.kind == "float" else value

    def _as_npy(self, record: str, field: Field, array: PayloadRef) -> bytes:
        if array.dtype == NO_DTYPE:
            return bytes.fromhex(self._inventory.empty_arrays[field.name])
        try:
            data = read_part(array.path or self._inventory.work / STAGING, array.offset, array.size)
        except BadSample as error:
            raise FeedrateError(f"{quoted(record)} {error}. Run again with -R scan.") from None
        return npy_header(array.dtype, tuple(array.shape)) + data

    def _stage(self, field: Field, data: bytes, media: str) -> tuple[str, int, int, str, str]:
        offset = self._staging.tell()
        self._staging.write(data)
        self._media[field.name].add(media)
        return "", offset, len(data), checksum(data), media

    def _count_text(self, name: str, values: dict[str, Any]) -> int:
        lengths = {key: len(values[key]) for key in self._text_fields if key in values}
        if self.kept % ROW_GROUP == 0:
            self._text_in_row_group = 0
        self._text_in_row_group += (length := sum(lengths.values()))
        if self._text_in_row_group > limits.TABLE_TEXT:
            longest = max(lengths, key=lengths.__getitem__)
            raise FeedrateError(
                f"with {quoted(name)}, the field {quoted(longest)} is "
                f"past the limit of {limits.TABLE_TEXT:,} characters of text in {ROW_GROUP:,} "
                "records. Store it as bytes: a function under the source option transforms can "
                "encode it."
            )
        return length

    def bad_samples(self) -> Iterator[list[str]]:
        """Each name with its reason."""
        return self._buckets.read(BAD)

    def schema(self) -> Schema:
        fields = []
        for field in self._schema.fields:
            if (present := self._present[field.name]) or self._inventory.schema_is_stated:
                media = tuple(sorted(self._media[field.name]))
                field = replace(field, media=media, optional=present < self.kept)
                fields.append(self._pictures[field.name].noted_in(field))
        return replace(self._schema, fields=tuple(fields))

    def _by_split(self, holdout: Holdout | None) -> dict[str, Iterator[Any]]:
        """Each record's name, group and values."""
        read = {split: partial(self._buckets.read, n) for split, n in self._bucket_of_split.items()}
        if not holdout:
            return {split: records() for split, records in read.items()}
        holdout.check_splits(read, self._inventory.source)
        groups = groupby(read[TRAIN](), lambda record: record[1] or record[0])
        held = holdout.choose((name, next(own)[2].get(LABEL)) for name, own in groups)

        def part(held_out: bool) -> Iterator[Any]:
            return (
                own for own in read[TRAIN]() if (group_key(own[1] or own[0]) in held) == held_out
            )

        return self._by_split(None) | {TRAIN: part(False), VAL: part(True)}

    def rows(self, holdout: Holdout | None = None) -> Iterator[Row]:
        payloads, number = [field.name for field in self._schema.payloads], -1
        by_split = self._by_split(holdout)
        for split in sorted(by_split, key=split_order):
            split_name, last_group = as_text(split), ""
            for name, group, values in by_split[split]:
                if not group or group != last_group:
                    number += 1
                last_group = group
                for key in payloads:
                    if origin := values.get(key):
                        values[key] = Origin(os.fsencode(origin[0]), *origin[1:])
                yield Row(as_text(name), split_name, number, values)
