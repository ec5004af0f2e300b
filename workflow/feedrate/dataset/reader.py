"""One split of a converted dataset, in any format, read through its span index."""

import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedrate import machine
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.range_reads import RangeReads
from feedrate.durable import damage_of
from feedrate.errors import FeedrateError, StorageError, describe, quoted
from feedrate.formats import spec_for, spec_of
from feedrate.formats.spec import WrongLength
from feedrate.records.fields import Field
from feedrate.records.filenames import (
    LABELS,
    PATH_ENDS,
    PATHS,
    PIXELS,
    TABLE,
    checksums_name,
    spans_name,
)
from feedrate.records.spans import (
    NO_FILE,
    Bytes,
    Checksums,
    Integers,
    SpanFiles,
    SpanObjects,
    Spans,
    first_damaged,
    load_array,
)
from feedrate.records.table import Row, Table
from feedrate.sequences import for_each, in_order
from feedrate.stages import REQUESTING
from feedrate.storage import AT_ONCE, S3Path, concurrency, locate, reach
from feedrate.storage.cassandra_table import DATABASE

T = TypeVar("T")


def _relocated(paths: Bytes, ends: Integers, manifest: Manifest) -> tuple[Bytes, Integers]:
    bounds = pairwise([0, *ends.tolist()])
    names = (os.fsdecode(paths[start:stop].tobytes()) for start, stop in bounds)
    places = [os.fsencode(manifest.place(name)) for name in names]
    return np.frombuffer(b"".join(places), np.uint8), np.cumsum([0, *map(len, places)])[1:]


class Dataset:
    """`len(ds)`, `ds.classes` and `ds[i]` are public.

    `shards` keeps only the split's first few. If it is `checked`, each file of the index is
    compared with its checksum before it is used.
    """

    def __init__(
        self, manifest: Manifest, split: str, shards: int | None = None, checked: bool = False
    ) -> None:
        self.manifest, self.split, self._checked = manifest, split, checked
        self.shards = [shard for shard in manifest.shards if shard.split == split][:shards]
        self.start, self.stop = self.shards[0].start, self.shards[-1].stop
        self.file_per_payload = not manifest.plugged and spec_of(manifest.format).file_per_payload
        self._lock, self._verified = threading.Lock(), dict[str, NDArray[np.bool_]]()
        self._moved = manifest.version.moved  # as `files` and `_fetcher` know them
        self.repeated_if_updated(self._load_index, loading=True)

    def _load_array(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        written = self.manifest.index_files[name] if self._checked else None
        try:
            return load_array(self.manifest.path(name), start, stop, written)
        except StorageError:
            raise
        except FeedrateError as error:
            raise self._damage(str(error)) from None

    def _load_index(self) -> None:
        manifest, schema = self.manifest, self.manifest.schema
        names = [*map(spans_name, schema.payloads), *([LABELS] if schema.label else [])]
        names += (n for n in map(checksums_name, schema.payloads) if n in manifest.index_files)
        loads: dict[str, Callable[[], Any]] = {
            name: partial(self._load_array, name, self.start, self.stop) for name in names
        }
        paths = self.stop * len(schema.payloads) if self.file_per_payload else None
        loads[PATH_ENDS] = partial(self._load_array, PATH_ENDS, 0, paths)
        if self._checked or not self.file_per_payload:
            loads[PATHS] = partial(self._load_array, PATHS)
        loads["claim"] = manifest.refresh  # on S3, beside the other requests
        loaded = in_order(lambda load: load(), loads.values(), concurrency(manifest.folder))
        index = dict(zip(loads, loaded, strict=True))
        size = int(index[PATH_ENDS][-1:].sum())
        joined = index[PATHS][:size] if PATHS in index else self._load_array(PATHS, 0, size)
        self._paths = joined, index[PATH_ENDS]
        self.spans: dict[str, Spans] = {f.name: index[spans_name(f)] for f in schema.payloads}
        self.labels: Integers | None = index.get(LABELS)
        self._checksums = {f.name: index.get(checksums_name(f)) for f in schema.payloads}
        self._find_files()

    def _find_files(self) -> None:
        manifest, paths, root = self.manifest, self._paths, self.manifest.root
        if not manifest.is_in_place and root == manifest.folder:
            paths = _relocated(*paths, manifest)
        remote = isinstance(root, S3Path)
        self.files: SpanFiles = (SpanObjects if remote else SpanFiles)(root, *paths)  # type: ignore[arg-type]
        self._fetcher = spec_for(manifest).fetcher(manifest, self.split)

    def repeated_if_updated(self, read: Callable[[], T], loading: bool = False) -> T:
        """Reads again if an update has moved this version's files meanwhile."""
        while True:
            seen = self._moved
            try:
                result = read()
            except FeedrateError as error:
                if isinstance(error, StorageError) or not self.has_moved(seen, True, loading):
                    raise
            else:
                if not self.has_moved(seen, loading=loading):
                    return result

    def has_moved(self, seen: object, now: bool = False, loading: bool = False) -> bool:
        """Whether its files are elsewhere than `seen`. Later reads then go to the new places."""
        if self.manifest.refresh(now) is seen:
            return False
        with self._lock:
            if (moved := self.manifest.version.moved) is not self._moved and not loading:
                self._find_files()
            self._moved = moved
        return True

    @property
    def places(self) -> object:
        """For `has_moved`, before a read."""
        return self._moved

    def checksums(self, field: Field) -> Checksums:
        """Of each record's payload."""
        if (found := self._checksums[field.name]) is None:
            pieces = self.table.checksums(field, self.start, self.stop)
            found = self._checksums[field.name] = np.concatenate([*pieces])
        return found

    def verified(self, field: Field) -> NDArray[np.bool_]:
        """For readers of parts, which note here the payloads that they have verified whole."""
        if field.name not in self._verified:
            self._verified[field.name] = np.zeros(len(self), bool)
        return self._verified[field.name]

    def map_if_small(self) -> None:
        """Mapped files count towards the resident size, which a scheduler may limit."""
        self.files.may_map = 4 * sum(file.size for file in self.manifest.files) <= machine.memory()

    def reopened(self) -> "Dataset":
        return Dataset(self.manifest, self.split, len(self.shards), checked=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.manifest, self.split, len(self.shards), self._checked)

    def __repr__(self) -> str:
        return (
            f"<feedrate dataset {str(self.manifest.folder)!r}, {self.split}: {len(self)} records>"
        )

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def classes(self) -> list[str]:
        return list(self.manifest.schema.classes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"record {index} is out of range: there are {len(self)}")
        return self.repeated_if_updated(partial(self._record, index % len(self)))

    def _record(self, index: int) -> dict[str, Any]:
        row = self.row(index)
        record = {"name": row.name, **row.values}
        for field in self.manifest.schema.payloads:
            if origin := row.values.get(field.name):
                data = memoryview(bytearray(origin.size))
                self._read_each(field, np.array([index]), data)
                if not origin.matches(data):
                    raise self._mismatch(field, index)
                record[field.name] = field.from_bytes(data)
        return record

    @cached_property
    def table(self) -> Table:
        def check() -> None:
            written = self.manifest.index_files[TABLE]
            placed = replace(written, name=self.manifest.place(TABLE))
            if problem := damage_of(self.manifest.folder, placed):
                raise self._damage(problem)

        if self._checked:
            self.repeated_if_updated(check)
        return self.manifest.table

    @cached_property
    def pixel_checksums(self) -> NDArray[np.uint64] | None:
        """Where a plugin stores images decoded."""
        if PIXELS not in self.manifest.index_files:
            return None
        return self._load_array(PIXELS, self.start, self.stop)

    @cached_property
    def _rows(self) -> Any:
        import pyarrow as pa

        return pa.concat_tables(self.table.blocks(self.start, self.stop))

    def row(self, index: int) -> Row:
        return next(self.table.unpack(self._rows.slice(index, 1)))

    def name(self, index: int) -> str:
        return next(self.table.column("name", self.start + index))

    def place(self, field: Field, index: int) -> str:
        """The file that holds a payload, for a message."""
        if self.manifest.in_database:
            return quoted(self.manifest.layout[DATABASE])
        paths = self._files_of(field, np.array([index]))
        if len(paths) > 1 and not self.manifest.remote:
            paths = [os.path.commonpath(paths)]
        return quoted(os.fsdecode(paths[0]) if len(paths) == 1 else self.manifest.folder)

    def data_files(self, indices: Integers) -> list[bytes]:
        """The files that hold these records' payloads, each once."""
        fields = self.manifest.schema.payloads
        return [*dict.fromkeys(path for f in fields for path in self._files_of(f, indices))]

    def _files_of(self, field: Field, indices: Integers) -> list[bytes]:
        spans = self.spans[field.name][indices]
        numbers = np.unique(spans["file"])
        paths = [self.files.path(number) for number in numbers[numbers != NO_FILE].tolist()]
        spanless = (spans["file"] == NO_FILE) & (spans["length"] > 0)
        if spanless.any():
            manifest = self.manifest
            names = self._fetcher.files(field, indices[spanless] + self.start, spans[spanless])
            paths += [os.fsencode(f"{manifest.root}/{manifest.place(name)}") for name in names]
        return paths

    def ends(self, field: Field, indices: Integers) -> Integers:
        """Where each payload ends when they are laid back to back."""
        return np.cumsum(np.maximum(self.spans[field.name]["length"][indices], 0))

    def read(
        self,
        field: Field,
        indices: Integers,
        take: Callable[[int], Any] | None = None,
        verify: bool = False,
    ) -> tuple[Bytes, Integers]:
        """The records' payloads back to back, in memory from `take`; and their lengths."""
        lengths = self.spans[field.name]["length"][indices]
        size = int(np.maximum(lengths, 0).sum())
        data = take(size) if take else np.empty(size, np.uint8)
        self.read_into(field, indices, data.data, verify)
        return data, lengths

    def read_into(
        self, field: Field, indices: Integers, target: memoryview, verify: bool = False
    ) -> None:
        """Lay the records' payloads back to back in `target`."""
        if not self.manifest.remote:
            self.repeated_if_updated(partial(self._read_each, field, indices, target, verify))
            return
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            for view in filter(None, RangeReads(self, field, indices, pool, verify=verify).views()):
                target[: len(view)], target = view, target[len(view) :]
        finally:
            pool.shutdown(cancel_futures=True)

    def read_parts(
        self, field: Field, indices: Integers, starts: Integers, lengths: Integers, target: Bytes
    ) -> None:
        """Lay a part of each payload back to back in `target`. They must have spans in files."""
        spans, places = self.spans[field.name].take(indices), lengths.cumsum() - lengths
        spans["offset"] += starts
        spans["length"] = lengths

        def read_one(n: int) -> None:
            (file, offset, length), place = spans[n].item(), places[n]
            with self._reading(int(indices[n])):
                self.files.read_into(file, offset, target.data[place : place + length])

        def read() -> None:
            rest = range(self.files.read_many(spans, places, target, False), len(spans))
            for_each(read_one, rest, concurrency(self.manifest.folder))

        self.repeated_if_updated(read)

    def verify(self, field: Field, indices: Integers, memory: Bytes, starts: Integers) -> None:
        """Raise unless the records' payloads are at these places in `memory`."""
        lengths, wanted = self.spans[field.name]["length"][indices], self.checksums(field)[indices]
        if (position := first_damaged(memory, starts, lengths, wanted)) is not None:
            raise self._mismatch(field, int(indices[position]))

    def _read_each(
        self, field: Field, indices: Integers, target: memoryview, verify: bool = False
    ) -> None:
        spans = self.spans[field.name].take(indices)  # several times as fast as indexing
        lengths = np.maximum(spans["length"], 0)
        places, memory = lengths.cumsum() - lengths, np.frombuffer(target, np.uint8)
        wanted = self.checksums(field).take(indices) if verify else None
        done = self.files.read_many(spans, places, memory, self.file_per_payload, wanted)
        if done == len(spans) and spans["file"].min(initial=0) != NO_FILE:
            return
        for index, start, (file, offset, length) in zip(
            indices[done:].tolist(), places[done:].tolist(), spans[done:].tolist(), strict=True
        ):
            if length > 0 and file != NO_FILE:
                self.read_span(index, file, offset, target[start : start + length])
        if (spanless := (spans["file"] == NO_FILE) & (lengths > 0)).any():
            self.fetch_into(field, indices[spanless], spans[spanless], places[spanless], target)
        if verify:
            rest = spanless | (np.arange(len(spans)) >= done)
            self.verify(field, indices[rest], memory, places[rest])

    def read_span(self, index: int, file: int, offset: int, target: memoryview) -> None:
        with self._reading(index):
            if self.file_per_payload:
                self.files.read_whole(file, target)
            else:
                self.files.read_into(file, offset, target)

    @contextmanager
    def _reading(self, index: int) -> Iterator[None]:
        """An error names the record at `index`."""
        try:
            with REQUESTING:
                yield
        except StorageError:
            raise
        except (OSError, FeedrateError) as error:
            raise self._failure(index, describe(error)) from None

    def chunk_numbers(self, field: Field, indices: Integers, spans: Spans) -> Integers | None:
        """For each record, what must be inflated from its start to get at the payload.

        None if a payload costs no more alone than beside its neighbours.
        """
        if not self.manifest.compressed:
            return None
        return self._fetcher.chunk_numbers(field, indices + self.start, spans)

    def chunk_bytes(self, field: Field) -> int:
        """For a field that has `chunk_numbers`: the size of all chunks, or 0 if they differ."""
        return self._fetcher.chunk_bytes(field)

    def fetch_into(
        self, field: Field, indices: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None:
        """Put what these records' spans without a file stand for at its places in `target`."""
        try:
            with REQUESTING:
                self._fetcher.fill(field, indices + self.start, spans, places, target)
        except StorageError:
            raise
        except Exception as error:
            reach(self.manifest.folder)
            for n in range(len(indices)) if len(indices) > 1 else ():  # find the sample to blame
                self.fetch_into(field, indices[[n]], spans[[n]], places[[n]], target)
            index, problem = int(indices[0]), describe(error)
            if isinstance(error, WrongLength):
                problem = f"{self.place(field, index)} lacks its bytes"
            raise self._failure(index, problem) from error

    def _failure(self, index: int, problem: str) -> FeedrateError:
        self.manifest.refresh(
            now=True
        )  # first, as the name would come from the new dataset's table
        return self._damage(f"cannot read {quoted(self.name(index))}: {problem}")

    def _mismatch(self, field: Field, index: int) -> FeedrateError:
        return self._failure(index, f"{self.place(field, index)} holds other bytes")

    def _damage(self, problem: str) -> FeedrateError:
        self.manifest.refresh(now=True)
        return FeedrateError(f"{problem}. Run feedrate verify {quoted(self.manifest.folder)}.")


def open(path: str | os.PathLike[str] | S3Path, split: str | None = None) -> Dataset:
    """A `data/<format>` folder or S3 URL. `split=None` means the only split, or else `train`."""
    manifest = Manifest.load(locate(path))
    manifest.refuse_if_plugged()
    return Dataset(manifest, manifest.find_split(split), checked=True)
