"""Loose files, as torchvision's ImageFolder reads them. Annotations are held in memory."""

import os
from typing import Any

from feedrate.adapters.readers.base import RandomAccessReader, Record
from feedrate.adapters.split import Split
from feedrate.sequences import in_order


class FileNames:
    def __init__(self, split: Split, most: int) -> None:
        """Of the dataset's first `most` files."""
        self._split, self._ends = split, split.array("path-ends", slice(most))
        self._names = split.array("paths", slice(int(self._ends[-1:].sum())))

    def path(self, number: int) -> str:
        start = self._ends[number - 1] if number else 0
        name, split = os.fsdecode(self._names[start : self._ends[number]].tobytes()), self._split
        return f"{split.root}/{name}" if "source" in split.layout else split.path(name)


class LooseFiles(RandomAccessReader):
    def __init__(self, split: Split) -> None:
        super().__init__(split)
        names = [f"spans-{field.key}" for field in self.inputs]
        self._spans = [*in_order(split.array, names, len(names))]
        self._names = FileNames(split, max(int(own["file"].max()) for own in self._spans) + 1)
        self._beside = []
        if any(field.name in split.layout.get("beside", ()) for field in self.inputs):
            self._beside = split.read_all([split.path(f"{s}.beside") for s in split.shards])

    def _value(self, number: int, file: int, offset: int, length: int) -> Any:
        if length < 0:
            return None
        if file >= 0:
            return self.split.files.read(self._names.path(file))
        shard = self.split.edges.searchsorted(number, "right") - 1
        return self._beside[shard][offset : offset + length] if length else b""

    def record(self, number: int) -> Record:
        return [self._value(number, *spans[number].item()) for spans in self._spans]
