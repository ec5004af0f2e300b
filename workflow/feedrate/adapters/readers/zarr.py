"""Zarr reads whole chunks, so a block is the records in one chunk of the largest field."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from feedrate.adapters.readers.base import Record, SequentialReader
from feedrate.adapters.split import Numbers, Split
from feedrate.formats.zarr.layout import COLUMN_ROWS
from feedrate.storage.libraries import obstore_for
from feedrate.storage.s3path import S3Path
from feedrate.workloads.spec import Input


class ZarrChunks(SequentialReader):
    whole_blocks = True

    def __init__(self, split: Split) -> None:
        super().__init__(split)
        layout = split.layout
        self._starts = {f.key: self.starts_of(f) for f in self.inputs if f.key in layout["flat"]}
        sizes = {field.key: split.lengths(field).sum() for field in self.inputs}
        if (largest := max(sizes, key=sizes.__getitem__)) in self._starts:
            chunks = self._starts[largest] // layout["flat"][largest]["chunk"]
        else:
            chunks = np.arange(split.records) // layout["dense"][largest]["rows"]
        self.edges = np.r_[0, np.flatnonzero(np.diff(chunks)) + 1, split.records]
        if any((np.diff(starts) < 0).any() for starts in self._starts.values()):
            self.edges = np.union1d(self.edges, split.edges)  # an update has moved a shard's chunks

    def store(self) -> Any:
        from zarr import storage

        if self.split.layout.get("store") == "zip":
            return storage.ZipStore(self.split.path("group.zarr.zip"), mode="r")
        return storage.LocalStore(self.spec.path, read_only=True)

    def group(self) -> Any:
        """Opened anew in each process: forks of one zip store would share its file position."""
        import zarr

        from feedrate.formats.zarr.renaming_store import RenamingStore

        store = self.store()
        store = RenamingStore(store, self.split.version.place) if self.split.moved else store
        return zarr.open_group(store, mode="r", zarr_format=3)[self.split.key]

    def starts_of(self, field: Input) -> Numbers:
        """Where each record's bytes start in the field's one long array."""
        return self.group()[f"{field.key}/start"][: self.split.records]

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        group, keys = self.group(), (field.key for field in self.inputs)
        return {key: group[f"{key}/data" if key in self._starts else key] for key in keys}

    def _values(self, field: Input, rows: slice) -> list[bytes | None]:
        """Copies, or each sample in the shuffle buffer would hold on to its whole chunk."""
        array, lengths = self._arrays[field.key], self.split.lengths(field)[rows]
        if field.key in self._starts:
            starts = self._starts[field.key][rows]
            data = array[int(starts[0]) : int(starts[-1] + max(lengths[-1], 0))].data
            starts = starts - starts[0]
        else:
            data = np.ascontiguousarray(array[rows]).reshape(-1).view(np.uint8).data
            starts = np.arange(len(lengths)) * field.fixed_size
        places = zip(starts.tolist(), lengths.tolist(), strict=True)
        return [None if size < 0 else bytes(data[start : start + size]) for start, size in places]

    def records(self, start: int, stop: int) -> Iterable[Record]:
        return zip(*(self._values(field, slice(start, stop)) for field in self.inputs), strict=True)


class ZarrChunksOnS3(ZarrChunks):
    def store(self) -> Any:
        from feedrate.formats.zarr.s3_store import RetryingStore

        return RetryingStore(obstore_for(S3Path.parse(self.spec.path)), read_only=True)

    def starts_of(self, field: Input) -> Numbers:
        """Without the library, as obstore hangs in the fork of a process that has used it."""
        column, count = f"{self.split.key}/{field.key}/start", self.split.records
        chunks = [self.split.path(f"{column}/c/{n}") for n in range(-(-count // COLUMN_ROWS))]
        return np.frombuffer(b"".join(self.split.read_all(chunks)), "<i8", count)
