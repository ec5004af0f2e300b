"""What a format's functions are told of one version of a dataset."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import StoredFile
from feedrate.records.fields import Schema
from feedrate.records.filenames import OWN_FOLDER, STAGED, TABLE
from feedrate.records.shards import Shard
from feedrate.records.spans import Integers
from feedrate.records.table import Table
from feedrate.records.versions import Version
from feedrate.storage import Location, S3Path, locate
from feedrate.storage.cassandra_table import DATABASE

PLUGIN = "plugin"  # in the layout of a plugin's format: what wrote it


def _read(path: str) -> bytes:
    return locate(path).read_bytes()


@dataclass(frozen=True)
class DatasetInfo:
    """Its records are numbered from 0, split by split, as the rows of its own table."""

    folder: Location
    format: str
    id: str
    schema: Schema
    shards: tuple[Shard, ...]
    files: tuple[StoredFile, ...]
    layout: dict[str, Any]  # the format's own choices
    provenance: dict[str, Any] = field(default_factory=dict)
    staged: frozenset[str] = frozenset()  # before an update has switched: the files that it wrote

    @cached_property
    def version(self) -> Version:
        return Version(str(self.folder), self.id, _read)

    def refresh(self, now: bool = False) -> dict[str, str]:
        """The files that later updates have moved. It is another dict after each."""
        return self.version.moved if self.staged else self.version.refresh(now)

    def place(self, name: str) -> str:
        """Where one of its files is, from its folder."""
        return f"{STAGED}/{name}" if name in self.staged else self.version.place(name)

    def path(self, name: str) -> Location:
        return self.folder / self.place(name)

    @property
    def is_in_place(self) -> bool:
        """Whether every file is at its name."""
        return not (self.staged or self.version.moved)

    @property
    def root(self) -> Location:
        """Where the files that spans name are: the source, for files that stay in place."""
        return locate(self.layout.get("source", self.folder))

    @property
    def remote(self) -> bool:
        return isinstance(self.folder, S3Path)

    @property
    def in_database(self) -> bool:
        return DATABASE in self.layout

    @property
    def compressed(self) -> bool:
        return "compression" in self.layout

    @property
    def plugged(self) -> bool:
        """Whether only a plugin can read it."""
        return PLUGIN in self.layout

    @cached_property
    def table(self) -> Table:
        return Table(self.path(TABLE), find=self._find_table)

    def _find_table(self) -> Location:
        self.refresh()
        return self.path(TABLE)

    @cached_property
    def index_files(self) -> dict[str, StoredFile]:
        return {file.name: file for file in self.files if file.name.startswith(f"{OWN_FOLDER}/")}

    @property
    def splits(self) -> dict[str, int]:
        """The number of records in each."""
        counts: dict[str, int] = {}
        for shard in self.shards:
            counts[shard.split] = counts.get(shard.split, 0) + len(shard)
        return counts

    def split_start(self, split: str) -> int:
        """The number of the split's first record."""
        return next(shard.start for shard in self.shards if shard.split == split)

    @cached_property
    def _stops(self) -> Integers:
        return np.array([shard.stop for shard in self.shards])

    def shard_numbers(self, numbers: ArrayLike) -> Integers:
        """For each record, the shard that holds it."""
        return self._stops.searchsorted(np.asarray(numbers), side="right")

    def shards_of(self, numbers: ArrayLike) -> list[Shard]:
        """The shards that hold these records, each once."""
        return [self.shards[number] for number in np.unique(self.shard_numbers(numbers)).tolist()]
