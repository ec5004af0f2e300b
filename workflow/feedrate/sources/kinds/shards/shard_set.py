"""A source's shards, and what the first pass over them finds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedrate.console import Progress
from feedrate.containers.detection import open_as
from feedrate.containers.stream import Stream
from feedrate.errors import quoted
from feedrate.media import audio, images
from feedrate.records.fields import RESERVED, Schema
from feedrate.records.filenames import TABLE
from feedrate.records.table import Table
from feedrate.sources.reading import AUDIO, IMAGE, Reading, Skip
from feedrate.sources.scan.skipped import as_text

NO_LABEL = "none"
MOST_CLASSES = 1_000_000


@dataclass
class ShardFile:
    path: str  # from the source's folder
    split: str
    records: int = 0
    compression: str = ""
    size: int = 0
    unsupported: dict[str, str] = field(default_factory=dict)  # by library: why it would misread


@dataclass
class ShardSet:
    container: str
    reading: Reading
    root: Path
    files: list[ShardFile]
    others: list[Skip]
    rules: Any = None
    keys: dict[str, list[str]] = field(default_factory=dict)  # what the files call each field
    expect: dict[str, str] = field(default_factory=dict)
    media: dict[str, str] = field(default_factory=dict)
    unsupported: dict[str, str] = field(default_factory=dict)  # as for a file, but of them all

    def streams(self) -> Iterator[tuple[ShardFile, Stream]]:
        progress = Progress("scan, checking shards", len(self.files))
        for file in self.files:
            with open_as(self.container, self.root / file.path) as stream:
                file.compression, file.size = stream.compression, stream.stored_size
                yield file, stream
            progress.advance()

    def note(self, text: str) -> None:
        self.reading.notes.append(text)

    def name_field(self, wanted: str, keys: Iterable[str], taken: Iterable[str] = ()) -> str:
        """Gives a field the nearest name that is free."""
        name = as_text(wanted) or "_"
        while name in RESERVED or name in self.keys or name in taken:
            name += "_"
        if name != wanted:
            self.note(f"The field {quoted(wanted)} is kept as {quoted(name)}.")
        self.keys[name] = sorted(keys)
        return name

    def use_as_classes(self, texts: Iterable[bytes]) -> list[str] | None:
        """Takes labels that are names as the classes. None, if they are no plain text."""
        names = sorted(text.decode(errors="replace") for text in texts)
        if not all(name and name.isprintable() and "\ufffd" not in name for name in names):
            return None
        self.reading.classes = tuple(names)
        self.unsupported["dali"] = "DALI cannot number labels that are names"
        return names

    def feedrate_schema(self) -> Schema | None:
        """Of a dataset that we wrote, and whose dataset.json is gone."""
        if not (path := self.root / TABLE).is_file():
            return None
        self.reading.watch(path)
        try:
            return Table(path).schema
        except (OSError, ValueError, KeyError, TypeError):
            return None


def content_of(head: bytes) -> str:
    if images.media_of(head):
        return IMAGE
    return AUDIO if audio.media_of(head) and head[0] != 0xFF else ""  # too short a signature
