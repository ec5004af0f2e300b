"""One split of a converted dataset, in any format, read through its span index."""

import operator
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedrate import formats
from feedrate.durable import checksum
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats import claim
from feedrate.formats.manifest import LABELS, PATH_ENDS, PATHS, TABLE, Manifest, spans_name
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE, SpanFiles, load_array

if TYPE_CHECKING:
    from feedrate.formats.contract import Fetch
    from feedrate.records.table import Row, Table


class Dataset:
    """`len(ds)`, `ds.classes` and `ds[i]` are public. `shards` keeps only the split's first few."""

    def __init__(self, manifest: Manifest, split: str, shards: int | None = None) -> None:
        self.manifest, self.split = manifest, split
        self.shards = [shard for shard in manifest.shards if shard.split == split][:shards]
        self.start, self.stop = self.shards[0].start, self.shards[-1].stop
        folder, rows = manifest.folder, slice(self.start, self.stop)
        self.spans = {
            f.name: load_array(folder / spans_name(f))[rows] for f in manifest.schema.payloads
        }
        self.labels = load_array(folder / LABELS)[rows] if manifest.schema.label else None
        self.files = SpanFiles(
            manifest.root, load_array(folder / PATHS), load_array(folder / PATH_ENDS)
        )
        self._claim = str(folder / claim.CLAIM)
        self._claimed: tuple[int, int] | None = None
        self._refuse_if_replaced()
        self._fetch: Fetch | None = None
        self._opening = threading.Lock()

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
                self.read_into(field, np.array([index]), data)
                if checksum(data) != origin.checksum:
                    raise self._failure(index, f"{self.place(field, index)} holds other bytes")
                record[field.name] = field.from_bytes(data)
        return record

    @cached_property
    def table(self) -> "Table":
        from feedrate.records.table import Table  # loaders do without Arrow

        return Table(self.manifest.folder / TABLE)

    @cached_property
    def _rows(self) -> Any:
        import pyarrow as pa

        return pa.concat_tables(self.table.blocks(self.start, self.stop))

    def row(self, index: int) -> "Row":
        return next(self.table.unpack(self._rows.slice(index, 1)))

    def name(self, index: int) -> str:
        return next(self.table.column("name", self.start + index))

    def place(self, field: Field, index: int) -> str:
        """The file that holds a payload, for a message."""
        paths = self._files_of(field, np.array([index]))
        return quoted(os.fsdecode(os.path.commonpath(paths)) if paths else self.manifest.folder)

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
            folder = os.fsencode(self.manifest.folder) + b"/"
            paths += (folder + name.encode() for name in names)
        return paths

    def ends(self, field: Field, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where each payload ends when they are laid back to back."""
        return np.cumsum(np.maximum(self.spans[field.name]["length"][indices], 0))

    def read_into(self, field: Field, indices: NDArray[np.int64], target: memoryview) -> None:
        """Lay the records' payloads back to back in `target`."""
        spans, files = self.spans[field.name][indices], self.files
        whole = self.manifest.format == formats.BASELINE
        spanless, start = [], 0
        for position, (file, offset, length) in enumerate(spans.tolist()):
            if length <= 0:
                continue
            piece, start = target[start : start + length], start + length
            try:
                if file == NO_FILE:
                    spanless.append((position, piece))
                elif whole:
                    files.read_whole(file, piece)
                else:
                    files.read_into(file, offset, piece)
            except (OSError, FeedrateError) as error:
                raise self._failure(int(indices[position]), describe(error)) from None
        if spanless:
            positions, pieces = zip(*spanless, strict=True)
            self._fetch_into(field, indices[list(positions)], pieces)
        self._refuse_if_replaced()

    def _refuse_if_replaced(self) -> None:
        """Our spans would cut nonsense out of a new dataset's files, which follow its claim."""
        try:
            status = os.stat(self._claim)
        except FileNotFoundError:
            return
        if (stamp := (status.st_ino, status.st_mtime_ns)) != self._claimed:
            if claim.claimed_id(self.manifest.folder) != self.manifest.id:
                raise FeedrateError(
                    f"{quoted(self.manifest.folder)} was converted anew while it was open. "
                    "Open it again."
                )
            self._claimed = stamp

    def _fetch_into(
        self, field: Field, indices: NDArray[np.int64], pieces: Sequence[memoryview]
    ) -> None:
        try:
            with self._opening:
                if self._fetch is None:
                    module: Any = formats.load(self.manifest.format)
                    self._fetch = module.fetcher(self.manifest, self.split)
            values = self._fetch(
                field, (indices + self.start).tolist(), self.spans[field.name][indices]
            )
        except Exception as error:
            if len(indices) > 1:  # find the sample to blame
                for position, piece in enumerate(pieces):
                    self._fetch_into(field, indices[position : position + 1], [piece])
            raise self._failure(int(indices[0]), describe(error)) from error
        for index, piece, value in zip(indices.tolist(), pieces, values, strict=True):
            if len(value) != len(piece):  # TileDB fills in for a fragment that is gone
                raise self._failure(index, f"{self.place(field, index)} lacks its bytes")
            piece[:] = memoryview(value).cast("B")

    def _failure(self, index: int, problem: str) -> FeedrateError:
        self._refuse_if_replaced()
        return FeedrateError(
            f"cannot read {quoted(self.name(index))}: {problem}. "
            f"Run feedrate verify {quoted(self.manifest.folder)}."
        )


def open(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Open a `data/<format>` folder. `split=None` means the only split, or else `train`."""
    manifest = Manifest.load(Path(path))
    return Dataset(manifest, manifest.find_split(split))
