"""What a loader yields from a dataset: some fields of each record, or of each window of them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.dataset.reader import Dataset
from feedrate.errors import Unsupported
from feedrate.loader.payload_file import whole_or_as_files
from feedrate.records.fields import CLIPS, Field
from feedrate.records.windows import ReadOptions, window_starts
from feedrate.workloads.blobs import Blobs

Indices = NDArray[np.int64]


class Samples:
    subset: Sequence[int] = ()  # see `WindowGrid`

    def __init__(self, dataset: Dataset, view: ReadOptions) -> None:
        self.dataset, self.view, schema = dataset, view, dataset.manifest.schema
        chosen = view.choose([field.name for field in schema.fields])
        self.fields = tuple(field for field in schema.payloads if field.name in chosen)
        self.scalars = [f for f in schema.scalars if f.name in chosen and f is not schema.label]
        if not self.fields:
            raise Unsupported("a loader reads bytes or arrays, and these fields have neither")
        self.frames = view.frames if schema.content == CLIPS else 0
        self.starts: Indices | None = None  # each window's first record
        if self.frames:
            present = [dataset.spans[field.name]["length"] >= 0 for field in self.fields]
            groups = self._column("group").to_numpy()
            self.starts = window_starts(groups, np.all(present, axis=0), self.frames)
            if not len(self.starts):
                raise Unsupported(
                    f"no video has {self.frames} frames running with all of "
                    f"{', '.join(f.name for f in self.fields)}. Lower seq_len, or set modalities"
                )

    def __len__(self) -> int:
        return len(self.dataset if self.starts is None else self.starts)

    def first_records(self, indices: Any) -> Any:
        return indices if self.starts is None else self.starts[indices]

    def records(self, indices: Indices) -> Indices:
        """Those of all the samples, one sample after the other."""
        if self.starts is None:
            return indices
        return (self.starts[indices, None] + np.arange(self.frames)).reshape(-1)

    def stored(self, indices: Indices) -> Indices:
        """The dataset's records that these samples are made of, each once."""
        return np.unique(self.records(indices))

    def in_epoch(self, seed: int, epoch: int) -> "Samples":
        """For training, where the samples differ from epoch to epoch."""
        return self

    @property
    def marks(self) -> dict[str, Any]:
        """For a saved state: what else tells these samples from others of the same dataset."""
        return {}

    def name_of(self, record: int) -> str:
        return self.dataset.name(record)

    def bytes_of(self, records: Indices) -> int:
        lengths = (self.dataset.spans[field.name]["length"][records] for field in self.fields)
        return sum(int(np.maximum(own, 0).sum()) for own in lengths)

    @cached_property
    def mean_bytes(self) -> int:
        """The first samples do for a mean, as the stored order is a shuffle."""
        first = np.arange(min(len(self), 1 << 16))
        return max(1, self.bytes_of(self.records(first)) // len(first))

    @property
    def read_bytes(self) -> int:
        """What is read for a sample, which may be more than it holds."""
        return self.mean_bytes

    @property
    def delivered_bytes(self) -> int:
        """Of a sample that is not decoded."""
        return self.mean_bytes

    def read(
        self, field: Field, records: Indices, take: Callable[[int], Any] | None, verify: bool
    ) -> Blobs:
        return Blobs(*self.dataset.read(field, records, take, verify))

    def read_or_open(self, field: Field, records: Indices, verify: bool) -> Sequence[Any]:
        return whole_or_as_files(self.dataset, field, records, verify)

    def _column(self, key: str) -> Any:
        import pyarrow as pa

        dataset = self.dataset
        return pa.concat_tables(dataset.table.blocks(dataset.start, dataset.stop, [key]))[key]

    @cached_property
    def _columns(self) -> dict[str, Any]:
        label = self.dataset.manifest.schema.label
        keys = {field.name: field.key for field in (*self.scalars, *filter(None, [label]))}
        return {name: self._column(key) for name, key in ({"name": "name"} | keys).items()}

    @cached_property
    def _scalars(self) -> dict[Field, Any]:
        import pyarrow as pa

        def held(field: Field) -> Any:
            column = self._column(field.key)
            if field.kind == "text":  # in one piece, or every `take` would join the pieces
                return column.cast(pa.large_string()).combine_chunks()
            return column.combine_chunks() if field.optional else column.to_numpy()

        return {field: held(field) for field in self.scalars}

    def scalar(self, field: Field, records: Indices) -> Any:
        """From the table: an array of numbers that all records have, or else a list."""
        column = self._scalars[field]
        return (
            column[records] if isinstance(column, np.ndarray) else column.take(records).to_pylist()
        )

    def about(self, record: int) -> dict[str, Any]:
        """For a user's function: the name and scalars of a sample's first record."""
        values = ((name, column[record].as_py()) for name, column in self._columns.items())
        return {name: value for name, value in values if value is not None}
