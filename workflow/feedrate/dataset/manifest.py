"""`dataset.json`: one version of a dataset. A folder without it is unfinished."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from feedrate.dataset.claim import claimed_id
from feedrate.durable import StoredFile, fingerprint, read_json
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import format_names
from feedrate.formats.info import DatasetInfo
from feedrate.records.fields import Schema
from feedrate.records.filenames import MANIFEST, SHARDS_KEYS
from feedrate.records.shards import Shard
from feedrate.storage import Location, S3Path

IDS_ARE_ROWS, IDS_IN_TABLE = SHARDS_KEYS  # the format versions


@dataclass(frozen=True)
class Manifest(DatasetInfo):
    format_version: int = IDS_ARE_ROWS

    def refuse_if_plugged(self) -> None:
        if self.plugged:
            raise FeedrateError(
                f"{quoted(self.folder)} is in the format {self.format}, which only its own library "
                f"reads. For the code, run: feedrate loader OUTDIR {self.format}"
            )

    def find_split(self, wanted: str | None) -> str:
        splits = list(self.splits)
        if wanted is None and len(splits) == 1:
            return splits[0]
        for name in (wanted or "train", (wanted or "train").lower()):
            if name in splits:
                return name
        raise FeedrateError(f"{quoted(self.folder)}: {unknown('split', wanted or 'train', splits)}")

    def to_json(self) -> dict[str, Any]:
        shards = [{"name": s.name, "split": s.split, "records": len(s)} for s in self.shards]
        content = {
            "version": self.format_version,
            "format": self.format,
            "id": self.id,
            "records": sum(map(len, self.shards)),
            **self.schema.to_json(),
            "splits": self.splits,
            **({"provenance": self.provenance} if self.provenance else {}),
            SHARDS_KEYS[self.format_version]: shards,
            "layout": self.layout,
            "checksums": {f.name: {"size": f.size, "xxh3_64": f.checksum} for f in self.files},
        }
        return {**content, "seal": fingerprint(content)}

    @classmethod
    def from_json(cls, folder: Location, value: dict[str, Any]) -> "Manifest":
        shards = value[SHARDS_KEYS[value["version"]]]
        return cls(
            folder=folder,
            format=value["format"],
            id=value["id"],
            schema=Schema.from_json(value),
            shards=_numbered((s["name"], s["split"], s["records"]) for s in shards),
            files=tuple(
                StoredFile(name, f["size"], f["xxh3_64"]) for name, f in value["checksums"].items()
            ),
            layout=value["layout"],
            provenance=value.get("provenance", {}),
            format_version=value["version"],
        )

    @classmethod
    def load(cls, folder: Location) -> "Manifest":
        folder = folder.absolute()
        path = folder / MANIFEST
        if (value := read_json(path)) is None and not path.exists():
            raise FeedrateError(_why_not_a_dataset(folder))
        if isinstance(value, dict):
            if isinstance(version := value.get("version"), int) and version > IDS_IN_TABLE:
                raise FeedrateError(
                    f"{quoted(path)} has version {version}, and this feedrate reads up to "
                    f"{IDS_IN_TABLE}. Upgrade feedrate."
                )
            if value.pop("seal", None) == fingerprint(value):
                return cls.from_json(folder, value)
        raise FeedrateError(f"{quoted(path)} is damaged or was edited. Run the pipeline again.")


def _numbered(entries: Iterable[tuple[str, str, int]]) -> tuple[Shard, ...]:
    """From each shard's name, split and number of records."""
    shards: list[Shard] = []
    for name, split, count in entries:
        start = shards[-1].stop if shards else 0
        shards.append(Shard(len(shards), name, split, start, start + count))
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
