"""`dataset.json`: the list of a dataset's segments. A folder without it is unfinished.

Version 1 describes one segment, whose files are in the folder itself. Version 2 lists several such
descriptions under `segments`, each with the `path` of its folder: a subfolder's name, or "".
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from feedrate.dataset.claim import claimed_id
from feedrate.durable import StoredFile, fingerprint, read_json
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import format_names
from feedrate.formats.segment import Segment
from feedrate.records.fields import Schema
from feedrate.records.filenames import MANIFEST, TABLE
from feedrate.records.joining import JoinedTable, join_schemas
from feedrate.records.shards import Shard
from feedrate.records.table import Table
from feedrate.storage import Location, S3Path

ONE_SEGMENT, SEVERAL_SEGMENTS = 1, 2  # the versions


@dataclass(frozen=True)
class Manifest(Segment):
    """The whole dataset, in the terms of a segment. A format's functions take its `segments`.

    Each split has the records and shards of one segment after the other, so a later segment
    changes no record's index in its split. `layout` is that of the first segment.
    """

    joined: tuple[Segment, ...] = ()  # none, if it is its own only segment

    @property
    def segments(self) -> tuple[Segment, ...]:
        return self.joined or (self,)

    @classmethod
    def of(cls, folder: Location, segments: Sequence[Segment]) -> "Manifest":
        """Raises unless the segments can be read as one dataset."""
        first = segments[0]
        try:
            _check_joinable(folder, segments)
            schema = reduce(join_schemas, (segment.schema for segment in segments))
        except ValueError as error:
            raise FeedrateError(f"the segments of {quoted(folder)} do not fit: {error}.") from None
        alone = len(segments) == 1 and first.folder == folder
        shards, files = list[tuple[str, str, int]](), list[StoredFile]()
        for segment in segments:
            prefix = path_prefix(folder, segment)
            shards += ((prefix + s.name, s.split, len(s)) for s in segment.shards)
            files += (StoredFile(prefix + f.name, f.size, f.checksum) for f in segment.files)
        splits = [*dict.fromkeys(split for _, split, _ in shards)]
        return cls(
            folder=folder,
            format=first.format,
            id=first.id if alone else fingerprint(*(segment.id for segment in segments)),
            schema=schema,
            shards=_numbered(sorted(shards, key=lambda shard: splits.index(shard[1]))),
            files=tuple(files),
            layout=first.layout,
            joined=() if alone else tuple(segments),
        )

    @cached_property
    def table(self) -> Table:
        if not self.joined:
            return Table(self.folder / TABLE)
        return JoinedTable([segment.table for segment in self.joined], self.schema)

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
        if self.joined:
            segments = [
                {"path": path_prefix(self.folder, s).rstrip("/"), **_summary(s), **_storage(s)}
                for s in self.joined
            ]
            content = {"version": SEVERAL_SEGMENTS, **_summary(self), "segments": segments}
        else:
            content = {"version": ONE_SEGMENT, **_summary(self), **_storage(self)}
        return {**content, "seal": fingerprint(content)}

    @classmethod
    def from_json(cls, folder: Location, value: dict[str, Any]) -> "Manifest":
        if value["version"] == SEVERAL_SEGMENTS:
            entries = value["segments"]
            folders = (folder / entry["path"] if entry["path"] else folder for entry in entries)
            return cls.of(folder, [*map(cls._one_segment, folders, entries)])
        return cls._one_segment(folder, value)

    @classmethod
    def _one_segment(cls, folder: Location, value: dict[str, Any]) -> "Manifest":
        return cls(
            folder=folder,
            format=value["format"],
            id=value["id"],
            schema=Schema.from_json(value),
            shards=_numbered((s["name"], s["split"], s["records"]) for s in value["shards"]),
            files=tuple(
                StoredFile(name, f["size"], f["xxh3_64"]) for name, f in value["checksums"].items()
            ),
            layout=value["layout"],
        )

    @classmethod
    def load(cls, folder: Location) -> "Manifest":
        folder = folder.absolute()
        path = folder / MANIFEST
        if (value := read_json(path)) is None and not path.exists():
            raise FeedrateError(_why_not_a_dataset(folder))
        if isinstance(value, dict):
            if isinstance(version := value.get("version"), int) and version > SEVERAL_SEGMENTS:
                raise FeedrateError(
                    f"{quoted(path)} has version {version}, and this feedrate reads up to "
                    f"{SEVERAL_SEGMENTS}. Upgrade feedrate."
                )
            if value.pop("seal", None) == fingerprint(value):
                return cls.from_json(folder, value)
        raise FeedrateError(f"{quoted(path)} is damaged or was edited. Run the pipeline again.")


def path_prefix(folder: Location, segment: Segment) -> str:
    """What turns the name of a segment's file into its path from the dataset's folder."""
    return "" if segment.folder == folder else f"{segment.folder.name}/"


def _check_joinable(folder: Location, segments: Sequence[Segment]) -> None:
    folders = [segment.folder for segment in segments]
    if len({*folders}) < len(folders):
        raise ValueError("two are in one folder")
    for place in folders:
        if place != folder and (place.parent != folder or place.name == ".."):
            raise ValueError(f"{quoted(place)} is no subfolder")
    if len({(segment.format, segment.compressed) for segment in segments}) > 1:
        raise ValueError("they differ in format or compression")
    if segments[0].plugged and folders != [folder]:
        raise ValueError(f"the library of {segments[0].format} reads only one")


def _summary(segment: Segment) -> dict[str, Any]:
    return {
        "format": segment.format,
        "id": segment.id,
        "records": sum(map(len, segment.shards)),
        **segment.schema.to_json(),
        "splits": segment.splits,
    }


def _storage(segment: Segment) -> dict[str, Any]:
    return {
        "shards": [{"name": s.name, "split": s.split, "records": len(s)} for s in segment.shards],
        "layout": segment.layout,
        "checksums": {f.name: {"size": f.size, "xxh3_64": f.checksum} for f in segment.files},
    }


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
