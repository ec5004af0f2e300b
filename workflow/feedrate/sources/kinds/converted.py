"""A dataset that feedrate wrote, in any format, as the source of the others."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from feedrate.console import counted
from feedrate.dataset.claim import claimed
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.durable import checksum, damage_of
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import CLIPS, Field
from feedrate.records.filenames import MANIFEST, TABLE
from feedrate.records.spans import NO_FILE
from feedrate.records.table import Origin, Row
from feedrate.sources.reading import Blob, Block, Incoming, Part, Reading, Skip, Value

_BYTES_AT_ONCE, _RECORDS_AT_ONCE = 1 << 24, 4096


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    if not reading.path.is_dir() and reading.path.name != MANIFEST:
        raise FeedrateError(
            f"source {quoted(reading.path)} is neither a data/<format> folder nor its {MANIFEST}."
        )
    manifest = Manifest.load(reading.folder)
    manifest.refuse_if_plugged()
    yield from _foreign_files(reading, manifest)
    # Names, labels and the payloads' checksums all come from the table.
    if not manifest.refresh() and damage_of(manifest.folder, manifest.index_files[TABLE]):
        raise _damaged(manifest, f"{quoted(reading.folder / TABLE)} differs from what was written")
    schema, count = manifest.schema, sum(manifest.splits.values())
    tiling = (  # the places of the first source's arrays do not start from this folder
        replace(group, arrays=tuple(replace(own, source=None) for own in group.arrays))
        for group in schema.tiling
    )
    schema = replace(schema, tiling=(*tiling,))
    reading.schema, reading.content, reading.classes = schema, schema.content, schema.classes
    reading.found = f"a {manifest.format} dataset of {counted(count, 'record')} that feedrate wrote"
    for split in manifest.splits:
        dataset = Dataset(manifest, split)
        payloads = _Payloads(dataset, decoded="transforms" in reading.options)
        rows = enumerate(dataset.table.rows(dataset.start, dataset.stop))
        for number, members in groupby(rows, lambda pair: pair[1].group):
            group_rows = [*members]
            group = str(number) if len(group_rows) > 1 or schema.content == CLIPS else None
            for index, row in group_rows:
                yield Incoming(row.name, payloads.values(index, row), split, group)


def _damaged(manifest: Manifest, problem: str) -> FeedrateError:
    return FeedrateError(f"{problem}. Run feedrate verify {quoted(manifest.folder)}.")


def _foreign_files(reading: Reading, manifest: Manifest) -> Iterator[Skip]:
    """Files that someone has put into the folder. The walk also watches our own."""
    names = [entry.path for entry in reading.walk(reading.folder) if not entry.path.endswith("/")]
    ours = {*claimed(manifest.folder, names)}
    reason = f"not a part of the {manifest.format} dataset"
    yield from (Skip(name, reason) for name in names if name not in ours)


class _Payloads:
    def __init__(self, dataset: Dataset, decoded: bool) -> None:
        """`decoded`: transforms need arrays, where the formats would take the .npy as it is."""
        self._dataset, self._decoded = dataset, decoded
        self._fields = {field.name: field for field in dataset.manifest.schema.payloads}
        self._blocks: dict[str, tuple[int, list[int], memoryview]] = {}

    def values(self, index: int, row: Row) -> dict[str, Value]:
        return {
            name: partial(self._value, self._fields[name], index, row.name, value)
            if isinstance(value, Origin)
            else value
            for name, value in row.values.items()
        }

    def _value(self, field: Field, index: int, name: str, origin: Origin) -> Value:
        dataset, manifest = self._dataset, self._dataset.manifest
        file, offset, length = dataset.spans[field.name][index].tolist()
        if length != origin.size:
            raise _damaged(manifest, f"the index of spans is wrong about {quoted(name)}")
        data = self._fetched(field, index) if file == NO_FILE else self._read(field, index, 1)
        if checksum(data) != origin.checksum:
            place = dataset.place(field, index)
            raise _damaged(manifest, f"{place}: the {field.name} of {quoted(name)} has changed")
        part = None
        if file != NO_FILE and isinstance(manifest.root, Path):
            path = os.fsdecode(dataset.files.path(file))
            part = Part(path) if dataset.file_per_payload else Part(path, offset, length)
        if part and field.shape is not None:
            return Block(part, field.stored_dtype.str, field.shape)
        if field.shape is not None or (field.kind == "array" and self._decoded):
            return field.from_bytes(data)
        return Blob(part or bytes(data), media=origin.media)

    def _read(self, field: Field, first: int, count: int) -> memoryview:
        return self._dataset.read(field, np.arange(first, first + count))[0].data

    def _fetched(self, field: Field, index: int) -> memoryview:
        """Neighbours share a compressed chunk, which should be inflated once for all of them."""
        first, bounds, data = self._blocks.get(field.name, (0, [0], memoryview(b"")))
        if not first <= index < first + len(bounds) - 1:
            ahead = np.arange(index, min(index + _RECORDS_AT_ONCE, len(self._dataset)))
            ends = self._dataset.ends(field, ahead)
            count = max(1, int(np.searchsorted(ends, _BYTES_AT_ONCE // len(self._fields))))
            first, bounds = index, [0, *ends[:count].tolist()]
            data = self._read(field, index, count)
            self._blocks[field.name] = first, bounds, data
        return data[bounds[index - first] : bounds[index - first + 1]]
