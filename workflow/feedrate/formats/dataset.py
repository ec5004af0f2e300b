"""One split of a converted dataset, in any format, read through its span index."""

import operator
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedrate import formats, machine
from feedrate.durable import checksum, measure
from feedrate.errors import FeedrateError, StorageError, describe, quoted
from feedrate.formats import claim, filling
from feedrate.formats.gathering import Gathering
from feedrate.formats.manifest import LABELS, PATH_ENDS, PATHS, PIXELS, Manifest, spans_name
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE, SpanFiles, SpanObjects, Spans, load_array
from feedrate.sequences import in_order
from feedrate.storage import AT_ONCE, S3Path, concurrency, locate, reach

if TYPE_CHECKING:
    from feedrate.formats.contract import Fill
    from feedrate.records.table import Row, Table

_LARGEST_CHECKED = 1 << 26  # of an index file. Reading a larger one would hold up the first batch.


class Dataset:
    """`len(ds)`, `ds.classes` and `ds[i]` are public. `shards` keeps only the split's first few."""

    def __init__(self, manifest: Manifest, split: str, shards: int | None = None) -> None:
        self.manifest, self.split = manifest, split
        self.shards = [shard for shard in manifest.shards if shard.split == split][:shards]
        self.start, self.stop = self.shards[0].start, self.shards[-1].stop
        self._whole = manifest.format == formats.BASELINE
        self._claim = str(manifest.folder / claim.CLAIM)
        self._claimed: tuple[int, int] | None = None
        self._load_index()
        self._fill: Fill | None = None
        self._opening = threading.Lock()

    def _load_index(self) -> None:
        folder, root, schema = self.manifest.folder, self.manifest.root, self.manifest.schema
        names = [*map(spans_name, schema.payloads), *[LABELS] * bool(schema.label)]
        loads: dict[str, Callable[[], Any]] = {
            name: partial(load_array, folder / name, self.start, self.stop) for name in names
        }
        most = self.stop * len(schema.payloads) if self._whole else None  # a path a payload
        loads[PATH_ENDS] = partial(load_array, folder / PATH_ENDS, 0, most)
        if not self._whole:
            loads[PATHS] = partial(load_array, folder / PATHS)
        if isinstance(folder, S3Path):
            loads |= {"time": (folder / PATHS).server_time, "claim": self._check_claim}
        loaded = in_order(lambda load: load(), loads.values(), concurrency(folder))
        found = dict(zip(loads, loaded, strict=True))
        if self._whole:
            found[PATHS] = load_array(folder / PATHS, 0, int(found[PATH_ENDS][-1:].sum()))

        self.spans = {field.name: found[spans_name(field)] for field in schema.payloads}
        self.labels: NDArray[np.int64] | None = found.get(LABELS)
        self._opened: float = found.get("time", 0)
        self.files: SpanFiles
        if isinstance(root, S3Path):
            self.files = SpanObjects(root, found[PATHS], found[PATH_ENDS])
        else:
            self.files = SpanFiles(root, found[PATHS], found[PATH_ENDS])
            self.refuse_if_replaced()

    def check_index(self) -> None:
        """A damaged index would give other bytes or labels, and the loader checks neither."""
        manifest = self.manifest
        index = {*map(spans_name, manifest.schema.payloads), LABELS, PATHS, PATH_ENDS}
        small = (f for f in manifest.files if f.name in index and f.size <= _LARGEST_CHECKED)
        with suppress(ModuleNotFoundError):  # a bare machine has no xxhash
            for file in () if manifest.remote else small:
                if measure(manifest.folder, file.name) != file:
                    self.refuse_if_replaced()
                    raise FeedrateError(
                        f"{quoted(manifest.folder / file.name)} is damaged. "
                        f"Run feedrate verify {quoted(manifest.folder)}."
                    )

    def map_if_small(self) -> None:
        """Mapped files count towards the resident size, which a scheduler may limit."""
        self.files.may_map = 4 * sum(file.size for file in self.manifest.files) <= machine.memory()

    def reopened(self) -> "Dataset":
        return Dataset(self.manifest, self.split, len(self.shards))

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.manifest, self.split, len(self.shards))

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
        index %= len(self)
        row = self.row(index)
        record = {"name": row.name, **row.values}
        for field in self.manifest.schema.payloads:
            if origin := row.values.get(field.name):
                data = memoryview(bytearray(origin.size))
                self._read_each(field, np.array([index]), data)
                if checksum(data) != origin.checksum:
                    raise self._failure(index, f"{self.place(field, index)} holds other bytes")
                record[field.name] = field.from_bytes(data)
        return record

    @property
    def table(self) -> "Table":
        return self.manifest.table

    @cached_property
    def pixel_checksums(self) -> NDArray[np.uint64] | None:
        """Where a plugin stores images decoded."""
        stored = any(file.name == PIXELS for file in self.manifest.files)
        return load_array(self.manifest.folder / PIXELS, self.start, self.stop) if stored else None

    @cached_property
    def _rows(self) -> Any:
        import pyarrow as pa

        return pa.concat_tables(self.table.blocks(self.start, self.stop))

    def row(self, index: int) -> "Row":
        return next(self.table.unpack(self._rows.slice(index, 1)))

    def name(self, index: int) -> str:
        return next(self.table.column("name", self.start + index))

    def called(self, index: int) -> str:
        """For a message. Its name is in the table, which takes Arrow to read."""
        try:
            return quoted(self.name(index))
        except ImportError:
            return f"record {index}"

    def place(self, field: Field, index: int) -> str:
        """The file that holds a payload, for a message."""
        paths = self._files_of(field, np.array([index]))
        if len(paths) > 1 and not self.manifest.remote:
            paths = [os.path.commonpath(paths)]
        return quoted(os.fsdecode(paths[0]) if len(paths) == 1 else self.manifest.folder)

    def data_files(self, indices: NDArray[np.int64]) -> list[bytes]:
        """The files that hold these records' payloads, each once."""
        fields = self.manifest.schema.payloads
        return [*dict.fromkeys(path for f in fields for path in self._files_of(f, indices))]

    def _files_of(self, field: Field, indices: NDArray[np.int64]) -> list[bytes]:
        spans = self.spans[field.name][indices]
        numbers = np.unique(spans["file"])
        paths = [self.files.path(number) for number in numbers[numbers != NO_FILE].tolist()]
        spanless = (spans["file"] == NO_FILE) & (spans["length"] > 0)
        if spanless.any():
            module: Any = formats.load(self.manifest.format)
            names = module.fetched_files(
                self.manifest, self.split, field, indices[spanless] + self.start, spans[spanless]
            )
            paths += (os.fsencode(f"{self.manifest.root}/{name}") for name in names)
        return paths

    def ends(self, field: Field, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where each payload ends when they are laid back to back."""
        return np.cumsum(np.maximum(self.spans[field.name]["length"][indices], 0))

    def read(
        self, field: Field, indices: NDArray[np.int64], take: Callable[[int], Any] | None = None
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The records' payloads back to back, in memory from `take`; and their lengths."""
        lengths = self.spans[field.name]["length"][indices]
        size = int(np.maximum(lengths, 0).sum())
        data = take(size) if take else np.empty(size, np.uint8)
        self.read_into(field, indices, data.data)
        return data, lengths

    def read_into(self, field: Field, indices: NDArray[np.int64], target: memoryview) -> None:
        """Lay the records' payloads back to back in `target`."""
        if not self.manifest.remote:
            self._read_each(field, indices, target)
            self.refuse_if_replaced()
            return
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            for view in filter(None, Gathering(self, field, indices, pool).views()):
                target[: len(view)], target = view, target[len(view) :]
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_each(self, field: Field, indices: NDArray[np.int64], target: memoryview) -> None:
        spans = self.spans[field.name].take(indices)  # several times as fast as indexing
        lengths = np.maximum(spans["length"], 0)
        places = lengths.cumsum() - lengths
        done = self.files.read_many(spans, places, np.frombuffer(target, np.uint8), self._whole)
        if done == len(spans) and spans["file"].min(initial=0) != NO_FILE:
            return
        for index, start, (file, offset, length) in zip(
            indices[done:].tolist(), places[done:].tolist(), spans[done:].tolist(), strict=True
        ):
            if length > 0 and file != NO_FILE:
                self.read_span(index, file, offset, target[start : start + length])
        if (spanless := (spans["file"] == NO_FILE) & (lengths > 0)).any():
            self.fetch_into(field, indices[spanless], spans[spanless], places[spanless], target)

    def read_span(self, index: int, file: int, offset: int, target: memoryview) -> None:
        """An error names the record at `index`."""
        try:
            if self._whole:
                self.files.read_whole(file, target)
            else:
                self.files.read_into(file, offset, target)
        except StorageError:
            raise
        except (OSError, FeedrateError) as error:
            raise self._failure(index, describe(error)) from None

    def refuse_if_replaced(self, spans_only: bool = False) -> None:
        """Our spans would cut nonsense out of a new dataset's files, which follow its claim."""
        stamp = None
        if isinstance(self.files, SpanObjects):
            if spans_only and self.files.newest < self._opened:  # which spares a request
                return
        else:
            try:
                status = os.stat(self._claim)
            except FileNotFoundError:
                return
            if (stamp := (status.st_ino, status.st_mtime_ns)) == self._claimed:
                return
        self._check_claim()
        self._claimed = stamp

    def _check_claim(self) -> None:
        folder = self.manifest.folder
        found = claim.claimed_id(folder)
        if found is None and (folder / claim.CLAIM).exists():
            raise FeedrateError(
                f"{quoted(folder / claim.CLAIM)} is damaged. Run the pipeline again."
            )
        if found not in (self.manifest.id, None):
            raise FeedrateError(
                f"{quoted(self.manifest.folder)} was converted anew while it was open. "
                "Open it again."
            )

    def fetch_into(
        self,
        field: Field,
        indices: NDArray[np.int64],
        spans: Spans,
        places: NDArray[np.int64],
        target: memoryview,
    ) -> None:
        """Put what these records' spans without a file stand for at its places in `target`."""
        try:
            with self._opening:
                self._fill = self._fill or filling.filler(self.manifest, self.split)
            self._fill(field, indices + self.start, spans, places, target)
        except StorageError:
            raise
        except Exception as error:
            reach(self.manifest.folder)
            for n in range(len(indices)) if len(indices) > 1 else ():  # find the sample to blame
                self.fetch_into(field, indices[[n]], spans[[n]], places[[n]], target)
            index, problem = int(indices[0]), describe(error)
            if isinstance(error, filling.Lacking):
                problem = f"{self.place(field, index)} lacks its bytes"
            raise self._failure(index, problem) from error

    def _failure(self, index: int, problem: str) -> FeedrateError:
        self.refuse_if_replaced()
        return FeedrateError(
            f"cannot read {self.called(index)}: {problem}. "
            f"Run feedrate verify {quoted(self.manifest.folder)}."
        )


def open(path: str | os.PathLike[str] | S3Path, split: str | None = None) -> Dataset:
    """A `data/<format>` folder or S3 URL. `split=None` means the only split, or else `train`."""
    manifest = Manifest.load(locate(path))
    manifest.refuse_if_plugged()
    dataset = Dataset(manifest, manifest.find_split(split))
    dataset.check_index()
    return dataset
