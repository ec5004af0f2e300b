"""Rows of Cassandra by their keys, with the requests of several batches in flight."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedrate.adapters.readers.base import Assignment, RandomAccessReader, Record
from feedrate.adapters.split import Numbers, Split
from feedrate.sequences import in_order
from feedrate.storage.cassandra_table import KeyedTable, key_texts, keys_name


class CassandraRows(RandomAccessReader):
    def __init__(self, split: Split) -> None:
        super().__init__(split)
        self._table = KeyedTable.of_layout(split.layout)
        self._names = [split.layout["columns"][field.name] for field in self.inputs]
        self._keys = split.files.array(split.path(keys_name(split.key)), slice(split.records))

    def record(self, number: int) -> Record:
        return [column[0] for column in self.columns(np.array([number]))]

    def columns(self, numbers: Numbers) -> list[Sequence[Any]]:
        return [
            *zip(*self._table.require(self._names, key_texts(self._keys[numbers])), strict=True)
        ]

    def batches(self, own: Assignment) -> Iterator[tuple[Numbers, list[Sequence[Any]]]]:
        at_once = max(1, self.requests // self.spec.batch_size)
        return in_order(lambda index: (index, self._read(index)), self._indices(own), at_once)
