"""`dataset.json`: what a dataset holds. A folder without it is unfinished."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Stored, fingerprint, read_json
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import FORMATS
from feedrate.formats.claim import INDEX, MANIFEST, claimed_id
from feedrate.records.fields import Field, Schema
from feedrate.records.shards import Shard

VERSION = 1
TABLE = f"{INDEX}/samples.parquet"
LABELS = f"{INDEX}/labels.npy"
PATHS = f"{INDEX}/paths.npy"
PATH_ENDS = f"{INDEX}/path-ends.npy"


def spans_name(field: Field) -> str:
    return f"{INDEX}/spans-{field.key}.npy"


@dataclass(frozen=True)
class Manifest:
    folder: Path
    format: str
    id: str
    schema: Schema
    shards: tuple[Shard, ...]
    files: tuple[Stored, ...]
    layout: dict[str, Any]

    @property
    def root(self) -> Path:
        """Where the files that spans name are: the source, for loose files in place."""
        return Path(self.layout.get("source", self.folder))

    @property
    def splits(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for shard in self.shards:
            counts[shard.split] = counts.get(shard.split, 0) + len(shard)
        return counts

    def shards_of(self, numbers: ArrayLike) -> list[Shard]:
        """The shards that hold these records, each once."""
        found = np.searchsorted([shard.stop for shard in self.shards], numbers, side="right")
        return [self.shards[number] for number in np.unique(found).tolist()]

    def find_split(self, wanted: str | None) -> str:
        splits = list(self.splits)
        if wanted is None and len(splits) == 1:
            return splits[0]
        for name in (wanted or "train", (wanted or "train").lower()):
            if name in splits:
                return name
        raise FeedrateError(f"{quoted(self.folder)}: {unknown('split', wanted or 'train', splits)}")

    def to_json(self) -> dict[str, Any]:
        content = {
            "version": VERSION,
            "format": self.format,
            "id": self.id,
            "records": sum(map(len, self.shards)),
            **self.schema.to_json(),
            "splits": self.splits,
            "shards": [{"name": s.name, "split": s.split, "records": len(s)} for s in self.shards],
            "layout": self.layout,
            "checksums": {f.name: {"size": f.size, "xxh3_64": f.checksum} for f in self.files},
        }
        return {**content, "seal": fingerprint(content)}

    @classmethod
    def from_json(cls, folder: Path, value: dict[str, Any]) -> "Manifest":
        files = (Stored(name, f["size"], f["xxh3_64"]) for name, f in value["checksums"].items())
        schema, shards = Schema.from_json(value), _shards(value["shards"])
        return cls(folder, value["format"], value["id"], schema, shards, (*files,), value["layout"])

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        folder = folder.absolute()
        path = folder / MANIFEST
        if not path.exists():
            raise FeedrateError(_why_not_a_dataset(folder))
        value = read_json(path)
        if isinstance(value, dict):
            if isinstance(version := value.get("version"), int) and version > VERSION:
                raise FeedrateError(
                    f"{quoted(path)} has version {version}, and this feedrate reads up to "
                    f"{VERSION}. Upgrade feedrate."
                )
            if value.pop("seal", None) == fingerprint(value):
                return cls.from_json(folder, value)
        raise FeedrateError(f"{quoted(path)} is damaged or was edited. Run the pipeline again.")


def _shards(entries: Iterable[dict[str, Any]]) -> tuple[Shard, ...]:
    shards: list[Shard] = []
    for number, entry in enumerate(entries):
        start = shards[-1].stop if shards else 0
        shards.append(Shard(number, entry["name"], entry["split"], start, start + entry["records"]))
    return tuple(shards)


def _why_not_a_dataset(folder: Path) -> str:
    if not folder.exists():
        return f"{quoted(folder)} does not exist."
    if claimed_id(folder):
        return f"{quoted(folder)} is unfinished: it has no {MANIFEST}. Run the pipeline again."
    inside = (folder / parent / name for parent in (".", "data") for name in FORMATS)
    nearby = next((path for path in inside if (path / MANIFEST).exists()), None)
    hint = f"Did you mean {quoted(nearby)}?" if nearby else "Give a data/<format> folder."
    return f"{quoted(folder)} has no {MANIFEST}. {hint}"
