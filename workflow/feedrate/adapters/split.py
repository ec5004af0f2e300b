"""What the torch and DALI loaders take from a dataset's own index: shards, labels and scalars."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedrate.adapters.spec import Spec
from feedrate.errors import FeedrateError, quoted
from feedrate.loader.batch import INDEX, STORED_LABELS, Batch
from feedrate.records.filenames import SHARDS_KEYS
from feedrate.records.versions import Version
from feedrate.records.windows import window_starts
from feedrate.sequences import in_order
from feedrate.workloads.blobs import by_clip
from feedrate.workloads.spec import Input

Numbers = NDArray[np.int64]


class Split:
    """Its records are numbered from 0. A sample is a record, or a window of them."""

    def __init__(self, spec: Spec, manifest: dict[str, Any] | None = None) -> None:
        """With `manifest`, it stays with that version of the dataset."""
        self.spec, self.files, self.frames = spec, spec.files(), spec.workload.frames
        manifest = manifest or json.loads(self.files.read(f"{spec.path}/dataset.json"))
        if manifest["version"] not in SHARDS_KEYS:
            raise FeedrateError(f"{quoted(spec.path)} is newer than this loader. Export it again.")
        self.manifest, self.version = manifest, Version(spec.path, manifest["id"], self.files.read)
        self.moved = self.version.refresh()
        self.name = spec.split if spec.split in manifest["splits"] else spec.split.lower()
        if self.name not in manifest["splits"]:
            raise ValueError(f"no split is named {self.name!r}. There are: {[*manifest['splits']]}")
        shards, self.layout = manifest[SHARDS_KEYS[manifest["version"]]], manifest["layout"]
        own = [n for n, shard in enumerate(shards) if shard["split"] == self.name][: spec.shards]
        self.shard_numbers, self.shards = own, [shards[n]["name"] for n in own]
        self.edges = np.cumsum([0, *(shards[n]["records"] for n in own)])  # of the shards
        self.records, first = int(self.edges[-1]), sum(s["records"] for s in shards[: own[0]])
        self.rows = slice(first, first + self.records)  # in the whole dataset
        self.key = self.shards[0].rpartition("-")[0]  # the split in the names of files
        self.root: str = self.layout.get("source", spec.path)  # of files that stay in place
        self._lengths: dict[str, Numbers] = {}
        self.starts = self._window_starts() if self.frames else np.arange(self.records)

    def __len__(self) -> int:
        return len(self.starts)

    def path(self, name: str) -> str:
        """Of one of the dataset's files."""
        return f"{self.spec.path}/{self.version.place(name)}"

    @property
    def read_fraction(self) -> float:
        """The part of the split that is read."""
        return self.records / self.manifest["splits"][self.name]

    def _window_starts(self) -> Numbers:
        present = [self.lengths(field) >= 0 for field in self.spec.workload.inputs]
        groups = self.table["group"].to_numpy()
        return window_starts(groups, np.all(present, axis=0), self.frames)

    def first_records(self, samples: Numbers) -> Numbers:
        return self.starts[samples]

    def records_of(self, index: Numbers) -> Numbers:
        """Those of the samples that start at these, one sample after the other."""
        return (index[:, None] + np.arange(self.frames)).ravel() if self.frames else index

    def array(self, name: str, rows: slice | None = None) -> NDArray[Any]:
        return self.files.array(self.path(f"_feedrate/{name}.npy"), rows or self.rows)

    def lengths(self, field: Input) -> Numbers:
        """Of each record's stored bytes, or -1 where it has none."""
        if field.name not in self._lengths:
            self._lengths[field.name] = self.array(f"spans-{field.key}")["length"]
        return self._lengths[field.name]

    def read_all(self, paths: Sequence[str]) -> list[bytes]:
        return [*in_order(self.files.read, paths, 32 if self.files.remote else 1)]

    def shard_files(self, extension: str) -> list[dict[str, Any]]:
        """Each shard's path, size and compression. With no extension, they are the user's own."""
        if extension:
            names = (f"{shard}.{extension}" for shard in self.shards)
            compression, stored = self.layout.get("compression"), self.manifest["checksums"]
            return [
                {"path": self.path(name), "compression": compression} | stored[name]
                for name in names
            ]
        files = [self.layout["files"][number] for number in self.shard_numbers]
        files = [file | {"path": os.path.join(self.root, file["path"])} for file in files]
        for file in files:
            if os.path.getsize(file["path"]) != file["size"]:
                raise FeedrateError(f"{quoted(file['path'])} has changed. Run feedrate again.")
        return files

    @cached_property
    def labels(self) -> Numbers:
        return self.array("labels")

    @cached_property
    def table(self) -> Any:
        """The columns that batches need."""
        columns = [field.key for field in self.spec.scalars]
        columns += ["group"] if self.frames else []
        if self.spec.workload.function:
            columns += ["name", "label"] if self.spec.labelled else ["name"]
        return self._read_columns(columns)

    def records_with(self, ids: Numbers) -> Numbers:
        """From the ids that the shards hold."""
        if self.manifest["version"] == 1:
            return ids - self.rows.start
        order, known = self._sorted_ids
        return order[known.searchsorted(ids)]

    @cached_property
    def _sorted_ids(self) -> tuple[Numbers, Numbers]:
        ids = self._read_columns(["record-id"])[0].to_numpy()
        return (order := ids.argsort()), ids[order]

    def name_of(self, record: int) -> str:
        return self._read_columns(["name"])["name"][record].as_py()

    def _read_columns(self, columns: list[str]) -> Any:
        """Only the row groups of this split."""
        import pyarrow.parquet as pq

        with self.files.stream(self.path("_feedrate/samples.parquet")) as stream:
            file = pq.ParquetFile(stream, pre_buffer=False)
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            edges = np.cumsum([0, *sizes])
            first = edges.searchsorted(self.rows.start, "right") - 1
            groups = range(first, edges.searchsorted(self.rows.stop))
            table = file.read_row_groups(groups, columns, use_threads=False)
        return table.slice(self.rows.start - edges[first], self.records).combine_chunks()

    def about(self, index: Numbers) -> list[dict[str, Any]]:
        """For a user's function: each sample's name, label and other scalars."""
        names = {field.key: field.name for field in self.spec.scalars}
        return [
            {names.get(key, key): v for key, v in row.items() if v is not None and key != "group"}
            for row in self.table.take(index).to_pylist()
        ]

    def known(self, index: Numbers) -> Batch:
        """The part of a batch that takes no reading."""
        batch: Batch = {INDEX: torch.from_numpy(index)}
        if self.spec.labelled:
            batch["label"] = torch.from_numpy(self.labels[index])
            if self.spec.proof:
                batch[STORED_LABELS] = batch["label"]
        for field in self.spec.scalars:
            column = self.table[field.key].take(self.records_of(index))
            if field.kind == "text" or field.optional:
                batch[field.name] = by_clip(column.to_pylist(), self.frames)
            else:
                values = torch.tensor(column.to_numpy())
                batch[field.name] = values.view(-1, self.frames) if self.frames else values
        return batch


def split_of(spec: Spec, manifest: dict[str, Any] | None = None) -> Split:
    return (spec.split_class or Split)(spec, manifest)
