"""`dataset.json`: what a dataset holds. A folder without it is unfinished."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from feedrate.durable import Stored, fingerprint, read_json
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import format_names
from feedrate.formats.claim import INDEX, MANIFEST, claimed_id
from feedrate.records.fields import Field, Schema
from feedrate.records.shards import Shard
from feedrate.storage import Location, S3Path, locate

if TYPE_CHECKING:
    from feedrate.records.table import Table

VERSION = 1
TABLE = f"{INDEX}/samples.parquet"
LABELS = f"{INDEX}/labels.npy"
PATHS = f"{INDEX}/paths.npy"
PATH_ENDS = f"{INDEX}/path-ends.npy"
PIXELS = f"{INDEX}/pixels.npy"  # for each image that a plugin stores decoded, a checksum; else 0
PLUGIN = "plugin"  # in the layout of a plugin's format: what wrote it


def spans_name(field: Field) -> str:
    return f"{INDEX}/spans-{field.key}.npy"


@dataclass(frozen=True)
class Manifest:
    folder: Location
    format: str
    id: str
    schema: Schema
    shards: tuple[Shard, ...]
    files: tuple[Stored, ...]
    layout: dict[str, Any]

    @property
    def root(self) -> Location:
        """Where the files that spans name are: the source, for files that stay in place."""
        return locate(self.layout.get("source", self.folder))

    @property
    def remote(self) -> bool:
        return isinstance(self.folder, S3Path)

    @property
    def compressed(self) -> bool:
        return "compression" in self.layout

    @property
    def plugged(self) -> bool:
        """Whether only a plugin can read it."""
        return PLUGIN in self.layout

    @cached_property
    def table(self) -> "Table":
        from feedrate.records.table import Table  # loaders do without Arrow

        return Table(self.folder / TABLE)

    @property
    def splits(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for shard in self.shards:
            counts[shard.split] = counts.get(shard.split, 0) + len(shard)
        return counts

    def refuse_if_plugged(self) -> None:
        if self.plugged:
            raise FeedrateError(
                f"{quoted(self.folder)} is in the format {self.format}, which only its own library "
                f"reads. For the code, run: feedrate loader OUTDIR {self.format}"
            )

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
    def from_json(cls, folder: Location, value: dict[str, Any]) -> "Manifest":
        files = (Stored(name, f["size"], f["xxh3_64"]) for name, f in value["checksums"].items())
        schema, shards = Schema.from_json(value), _shards(value["shards"])
        return cls(folder, value["format"], value["id"], schema, shards, (*files,), value["layout"])

    @classmethod
    def load(cls, folder: Location) -> "Manifest":
        folder = folder.absolute()
        path = folder / MANIFEST
        if (value := read_json(path)) is None and not path.exists():
            raise FeedrateError(_why_not_a_dataset(folder))
        if isinstance(value, dict):
            if isinstance(version := value.get("version"), int) and version > VERSION:
                raise FeedrateError(
                    f"{quoted(path)} has version {version}, and this feedrate reads up to "
                    f"{VERSION}. Upgrade feedrate."
                )
            if _is_sealed(value):
                return cls.from_json(folder, value)
        raise FeedrateError(f"{quoted(path)} is damaged or was edited. Run the pipeline again.")


def _is_sealed(value: dict[str, Any]) -> bool:
    if (seal := value.pop("seal", None)) is None:
        return False
    try:
        return seal == fingerprint(value)
    except ModuleNotFoundError:  # on a bare machine, the loader takes it on trust
        return True


def _shards(entries: Iterable[dict[str, Any]]) -> tuple[Shard, ...]:
    shards: list[Shard] = []
    for number, entry in enumerate(entries):
        start = shards[-1].stop if shards else 0
        shards.append(Shard(number, entry["name"], entry["split"], start, start + entry["records"]))
    return tuple(shards)


def _why_not_a_dataset(folder: Location) -> str:
    if not (any(folder.objects(page=1)) if isinstance(folder, S3Path) else folder.exists()):
        return f"{quoted(folder)} does not exist."
    if claimed_id(folder):
        return f"{quoted(folder)} is unfinished: it has no {MANIFEST}. Run the pipeline again."
    inside = (parent / name for parent in (folder, folder / "data") for name in format_names())
    nearby = next((path for path in inside if (path / MANIFEST).exists()), None)
    hint = f"Did you mean {quoted(nearby)}?" if nearby else "Give a data/<format> folder."
    return f"{quoted(folder)} has no {MANIFEST}. {hint}"
