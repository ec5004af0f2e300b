"""DALI's own readers, and how to tell from their outputs which records they gave."""

import io
import os
import re
import tempfile
from abc import abstractmethod
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali import math as dali_math
from nvidia.dali import tfrecord as dali_tfrecord

from feedrate.adapters.dali.graph import Graph, Nodes
from feedrate.adapters.dali.source import Source
from feedrate.adapters.readers.loose_files import FileNames
from feedrate.adapters.split import Numbers, Split
from feedrate.loader.order import Share


class NativeSource(Source):
    pads = True

    def __init__(self, split: Split) -> None:
        super().__init__(split)
        if self.spec.connect:
            self.spec.connect(self.spec.path)

    @abstractmethod
    def read(self, options: dict[str, Any]) -> tuple[Nodes, Any]:
        """The reader's nodes, and the output for `identify`."""

    @cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="dali-")

    def nodes(self, share: Share, epochs: range, graph: Graph) -> tuple[Nodes, list[Any]]:
        spec, count, ranks = self.spec, share.samples, share.world_size
        options = {
            "pad_last_batch": True,  # or a batch would run on into the next epoch
            "shuffle_after_epoch": spec.shuffle,
            "dont_use_mmap": not spec.settings.get("mmap", False),
            "read_ahead": spec.settings.get("read_ahead", False),
        }
        if spec.shuffle:
            options["shuffle_after_epoch_seed"] = (spec.seed + epochs.start) % 2**31
        if ranks > 1:  # the first ranks take those of DALI's shards that have a sample more
            shards = sorted(
                range(ranks), key=lambda n: count * n // ranks - count * (n + 1) // ranks
            )
            options |= {"shard_id": shards[share.rank], "num_shards": ranks}
            options["stick_to_shard"] = not spec.shuffle  # which a new order each epoch implies
        if spec.shuffle and (fill := spec.settings.get("shuffle_buffer")):
            if self.split.files.remote:  # it sends one request at a time, and refills at once
                fill = max(1, min(fill, count // ranks // 10))
            options |= {"random_shuffle": True, "initial_fill": fill}
        nodes, identifying = self.read(options)
        return nodes, [identifying]

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        return outputs[0].as_array().reshape(-1)[:count].astype(np.int64)


class FileSource(NativeSource):
    @cached_property
    def _paths(self) -> list[list[str]]:
        """For each input, the file of each record."""
        numbers = [self.split.array(f"spans-{field.key}")["file"].tolist() for field in self.inputs]
        names = FileNames(self.split, max(map(max, numbers)) + 1)
        return [[self._utf8(names.path(number), number) for number in own] for own in numbers]

    def _utf8(self, path: str, number: int) -> str:
        """DALI takes no other names."""
        if path.encode(errors="replace").decode() == path:
            return path
        if not os.path.lexists(link := f"{self.scratch.name}/{number}"):
            os.symlink(os.path.abspath(path), link)
        return link

    def read(self, options: dict[str, Any]) -> tuple[Nodes, Any]:
        nodes = {}
        # One seed keeps the readers in step.
        for field, paths in zip(self.inputs, self._paths, strict=True):
            nodes[field], numbers = fn.readers.file(files=paths, **options)
        return nodes, numbers


class CocoSource(NativeSource):
    parsed = ("boxes", "classes")

    def read(self, options: dict[str, Any]) -> tuple[Nodes, Any]:
        split = self.split
        if split.read_fraction < 1:
            files = split.array(f"spans-{self.inputs[0].key}")["file"].tolist()
            paths = map(FileNames(split, max(files) + 1).path, files)
            options = options | {"images": [os.path.relpath(path, split.root) for path in paths]}
        images, boxes, classes, numbers = fn.readers.coco(
            file_root=split.root,
            annotations_file=split.path(f"{split.key}.coco.json"),
            image_ids=True,
            avoid_class_remapping=True,
            size_threshold=-3e38,
            **options,
        )
        nodes = (images, boxes, fn.cast(classes, dtype=types.INT64))
        return dict(zip(self.inputs, nodes, strict=True)), numbers


class ShardSource(NativeSource):
    """With no `extension`, the shards are the user's own."""

    def __init__(self, split: Split, extension: str) -> None:
        super().__init__(split)
        files = split.shard_files(extension)
        self.paths = [file["path"] for file in files]
        # Where each starts, as if the shards were one file.
        sizes = accumulate((file["size"] for file in files), initial=0)
        self.before = dict(zip(self.paths, sizes, strict=False))

    def local_indices(self, names: list[str]) -> list[str]:
        """DALI takes shards from S3, but their indices only from files."""
        paths = [self.split.path(f"{name}.idx") for name in names]
        if not self.split.files.remote:
            return paths
        copies = [f"{self.scratch.name}/{name}.idx" for name in names]
        for copy, data in zip(copies, self.split.read_all(paths), strict=True):
            Path(copy).write_bytes(data)
        return copies

    def record_numbers(self, samples: Any, count: int, starts: Numbers) -> Numbers:
        origins = (samples[n].source_info().rpartition(" at index ") for n in range(count))
        return starts.searchsorted([self.before[path] + int(at) for path, _, at in origins])


class TarSource(ShardSource):
    """The input at the place `marker` is in every record, and its member tells the record."""

    def __init__(
        self, split: Split, extension: str, endings: list[str], headers: list[int], marker: int
    ) -> None:
        super().__init__(split, extension)
        self.endings, self._headers, self.marker = endings, headers, marker
        self.indices = self.local_indices(split.shards)

    def read(self, options: dict[str, Any]) -> tuple[Nodes, Any]:
        members = fn.readers.webdataset(
            paths=self.paths, index_paths=self.indices, ext=self.endings, **options
        )
        members = members if len(self.inputs) > 1 else [members]
        each = zip(self.inputs, members, self._headers, strict=True)
        nodes = {field: node[header:] if header else node for field, node, header in each}
        return nodes, members[self.marker]

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        """A member's name starts with its record's id."""
        names = (outputs[0][n].source_info().rpartition(":")[2] for n in range(count))
        return self.split.records_with(np.array([int(name.partition(".")[0]) for name in names]))


class UsersTarSource(TarSource):
    @cached_property
    def _numbers(self) -> dict[tuple[str, int], int]:
        """By the marker's shard and offset."""
        found, wanted = {}, self.endings[self.marker].encode()
        for path, index, first in zip(self.paths, self.indices, self.split.edges, strict=False):
            for number, line in enumerate(Path(index).read_bytes().splitlines()[1:], first):
                words = line.split()
                found[path, int(words[4 * words[::4].index(wanted) + 1])] = number
        return found

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        """Each origin is "path:offset:name", and both path and name may hold colons."""
        origins = (outputs[0][n].source_info() for n in range(count))
        places = (
            (origin[: found.start()], int(found[1]))
            for origin in origins
            for found in re.finditer(r":(\d+)(?=:)", origin)
        )
        return np.array([self._numbers[place] for place in places if place in self._numbers])


class TFRecordSource(ShardSource):
    """`features` has each input's kind, "bytes", "float" or "int64", by its feature's name."""

    def __init__(self, split: Split, extension: str, features: dict[str, str]) -> None:
        super().__init__(split, extension)
        self._features, self._indices = features, self.local_indices(split.shards)
        kinds = zip(self.inputs, features.values(), strict=True)
        self.parsed = tuple(field.name for field, kind in kinds if kind != "bytes")
        starts = (np.loadtxt(index, np.int64, usecols=0, ndmin=1) for index in self._indices)
        shifted = zip(starts, self.before.values(), strict=True)
        self._starts = np.concatenate([own + before for own, before in shifted])

    def read(self, options: dict[str, Any]) -> tuple[Nodes, Any]:
        kinds = {
            "bytes": dali_tfrecord.FixedLenFeature((), dali_tfrecord.string, ""),
            "float": dali_tfrecord.VarLenFeature(dali_tfrecord.float32, 0.0),
            "int64": dali_tfrecord.VarLenFeature(dali_tfrecord.int64, 0),
        }
        features = {name: kinds[kind] for name, kind in self._features.items()}
        example = fn.readers.tfrecord(
            path=self.paths, index_path=self._indices, features=features, **options
        )
        nodes = [example[name] for name in features]
        return dict(zip(self.inputs, nodes, strict=True)), nodes[0]

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        return self.record_numbers(outputs[0], count, self._starts)


class RecordIOSource(ShardSource):
    """A packed record has the lengths of so many `fields`, and then their bytes."""

    def __init__(
        self, split: Split, extension: str, fields: int = 0, places: list[int] | None = None
    ) -> None:
        super().__init__(split, extension)
        self._fields, self._places = fields, places or []
        self.parsed = () if fields else tuple(f.name for f in self.inputs if f.kind == "array")
        # DALI takes one index for all .rec files.
        with split.files.stream(split.path(f"{split.key}.idx")) as whole:
            lines = b"".join(whole.readline() for _ in range(split.records))
        (index := Path(self.scratch.name, "records.idx")).write_bytes(lines)
        self._index = str(index)
        self._starts = np.loadtxt(io.BytesIO(lines), np.int64, usecols=1, ndmin=1)

    def read(self, options: dict[str, Any]) -> tuple[Nodes, Any]:
        body, labels = fn.readers.mxnet(path=self.paths, index_path=[self._index], **options)
        if not self._fields:
            return {f: labels if f.name in self.parsed else body for f in self.inputs}, body
        values, at = [], 8 * self._fields
        lengths = dali_math.max(fn.reinterpret(body[:at], dtype=types.INT64), 0)
        for place in range(self._fields):
            values.append(body[at : (at := at + lengths[place])])
        return {f: values[place] for f, place in zip(self.inputs, self._places, strict=True)}, body

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        return self.record_numbers(outputs[0], count, self._starts)
