"""Reads the payloads that have no span. Only compressed dense fields need the library."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from feedrate.durable import Buffer
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Fetcher
from feedrate.formats.tiledb import framing, layout
from feedrate.formats.tiledb.framing import BY_LIBRARY, DENSE_FILE, FRAGMENT_SHIFT
from feedrate.formats.tiledb.reading import Arrays, as_bytes
from feedrate.formats.tiledb.tiles import FragmentFiles, Inflater
from feedrate.records.fields import Field
from feedrate.records.spans import Integers, Spans
from feedrate.storage import names_under, read_range


class TileFetcher(Fetcher):
    def __init__(self, info: DatasetInfo, split: str) -> None:
        super().__init__(info, split)
        self._first, self._arrays = info.split_start(split), Arrays(info, split)
        self._tile = min(info.layout["tile"], info.splits[split])
        self._inflaters: dict[Field, Inflater] = {}
        self._lost = WeakKeyDictionary[Any, list[str]]()  # as each array was opened

    @cached_property
    def _files(self) -> FragmentFiles:
        files = defaultdict(list)
        for name in sorted(file.name for file in self.info.files):
            if match := re.match(r"([^/]+)/__fragments/__(\d+)_", name):
                files[match[1], int(match[2])].append(name)
        return files

    @cached_property
    def _dense_files(self) -> FragmentFiles:
        return {key: [n for n in self._files[key] if n.endswith(DENSE_FILE)] for key in self._files}

    def _dense(self, field: Field) -> Field | None:
        return field if layout.is_dense(self.info.layout, field) else None

    def chunk_numbers(self, field: Field, numbers: Integers, spans: Spans) -> Integers:
        return (numbers - self._first) // self._tile

    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        """The library needs a fragment's offsets and metadata too, so these are whole shards."""
        dense, shards = self._dense(field), self.info.shards_of(numbers)
        array = layout.array_name(self.split, dense)
        unframed = dense and (spans["offset"] != BY_LIBRARY).all()
        files = self._dense_files if unframed else self._files
        stamps = (layout.timestamp(self.info.layout, shard) for shard in shards)
        return [name for stamp in stamps for name in files.get((array, stamp), ())]

    def fill(
        self, field: Field, numbers: Integers, spans: Spans, places: Integers, target: memoryview
    ) -> None:
        if self.info.compressed and not self._dense(field):
            with self.lock:
                if field not in self._inflaters:
                    self._inflaters[field] = Inflater(self.info, self.split, field, self._files)
            if self._inflaters[field].fill(numbers, spans, places, target):
                return
        super().fill(field, numbers, spans, places, target)

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> Sequence[Buffer]:
        if not self._dense(field) or (spans["offset"] == BY_LIBRARY).any():
            return self._by_library(field, numbers)
        shards = self.info.shard_numbers(numbers).tolist()
        places = zip(numbers.tolist(), shards, spans["offset"].tolist(), strict=True)
        return [self._unframed(field, *place) for place in places]

    def _unframed(self, field: Field, number: int, shard: int, place: int) -> bytes:
        fragment, offset = divmod(place, 1 << FRAGMENT_SHIFT)
        stamp = layout.timestamp(self.info.layout, self.info.shards[shard])
        key = layout.array_name(self.split, field), stamp
        path = self.info.path(self._dense_files[key][fragment])
        row, size = number - self._first, field.fixed_size or 0
        pieces = framing.pieces(row, self._tile, size, layout.chunk(field))
        if len(data := memoryview(read_range(path, offset, pieces[-1].stop))) < pieces[-1].stop:
            raise FeedrateError(f"{quoted(path)} is cut short")
        return b"".join(data[piece] for piece in pieces)

    def _lost_commits(self, dense: Field) -> list[str]:
        """The library would give fill values for their rows, which look like any other numbers."""
        commits = f"{layout.array_name(self.split, dense)}/__commits"
        there = {f"{commits}/{name}" for name in names_under(self._arrays.root / commits)}
        names = (file.name for file in self.info.files)
        return [name for name in names if name.startswith(f"{commits}/") and name not in there]

    def _by_library(self, field: Field, numbers: Integers) -> list[Any]:
        dense = self._dense(field)
        with self.lock:
            if (array := self._arrays.get(dense)) not in self._lost:
                self._lost[array] = self._lost_commits(dense) if dense else []
        for name in self._lost[array]:
            shards = self.info.shards_of(numbers)
            if any(layout.name_start(self.info.layout, shard) in name for shard in shards):
                raise FeedrateError(f"{quoted(self.info.path(name))} is missing")
        rows, back = np.unique(numbers - self._first, return_inverse=True)
        query = array.query(attrs=None if dense else [field.key], dims=[])
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        found = query.multi_index[[slice(int(run[0]), int(run[-1])) for run in runs]]
        values = as_bytes(found, field) if dense else found[field.key]
        return [values[position] for position in back.tolist()]
