"""A first pass over all shards settles the fields. A second one yields the records."""

import os
import re
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from feedrate.console import Progress, counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.formats import foreign
from feedrate.formats.foreign.found import Found, Piece
from feedrate.formats.foreign.opening import is_shard, mismatch, open_as
from feedrate.formats.foreign.stream import Stream
from feedrate.formats.manifest import TABLE
from feedrate.records.fields import RESERVED, Schema
from feedrate.records.table import Table
from feedrate.sources import audio, images
from feedrate.sources.reading import AUDIO, IMAGE, Blob, Block, Incoming, Part, Reading, Skip
from feedrate.sources.skipped import as_text
from feedrate.sources.splitting import splits_of

NO_LABEL = "none"


@dataclass
class File:
    path: str  # from the source's folder
    split: str
    records: int = 0
    compression: str = ""
    size: int = 0
    limits: dict[str, str] = field(default_factory=dict)  # why a library would misread it


@dataclass
class Survey:
    container: str
    reading: Reading  # a copy, which holds what was found
    root: Path
    files: list[File]
    others: list[Skip]
    rules: Any = None
    keys: dict[str, list[str]] = field(default_factory=dict)  # what the files call each field
    expect: dict[str, str] = field(default_factory=dict)
    media: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)  # those that hold for all files

    def streams(self) -> Iterator[tuple[File, Stream]]:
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

    def own_schema(self) -> Schema | None:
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


def _files(container: str, reading: Reading) -> tuple[list[File], list[Skip]]:
    paths, others, noun = [], [], f"{foreign.CONTAINERS[container]} file"
    for entry in reading.entries():
        if entry.skip:
            others.append(Skip(entry.path, entry.skip, entry.bad))
        elif entry.path.endswith("/"):
            continue
        elif not reading.path.is_dir() or is_shard(container, reading.folder / entry.path):
            paths.append(entry.path)
        else:
            others.append(Skip(entry.path, f"not a {noun}"))
    for other in others:  # which would count as one bad sample, and may hold a million
        if other.bad and is_shard(container, reading.folder / other.name):
            raise FeedrateError(f"{quoted(reading.folder / other.name)}: {other.reason}.")
    if not paths:
        raise FeedrateError(f"source {quoted(reading.path)} holds no {noun}.")
    splits = splits_of(paths, reading.options.get("splits"))
    return [File(path, splits[path]) for path in paths], others


def _note_gaps(survey: Survey) -> None:
    series = defaultdict(set)
    for file in survey.files if survey.reading.path.is_dir() else ():
        if match := re.fullmatch(r"(.*)-(\d+)-of-(\d+)\D*", file.path):
            series[match[1], int(match[3])].add(int(match[2]))
    for (stem, total), numbers in series.items():
        if len(numbers) < total:
            survey.note(
                f"Only {len(numbers):,} of the {total:,} shards of {quoted(stem)} are read."
            )
    if empty := [file.path for file in survey.files if not file.records]:
        survey.note(f"These shards hold no records: {some(empty)}.")


_surveys: dict[tuple[int, str], Survey] = {}  # for as long as their readings live


def survey_of(container: str, reading: Reading) -> Survey:
    if (key := (id(reading), container)) in _surveys:
        return _surveys[key]
    own = Reading(reading.path, reading.options, reading.ours, reading.watch)
    survey = Survey(container, own, reading.folder.absolute(), *_files(container, own))
    import_module(f"{__package__}.{container}").examine(survey)
    if not any(file.size for file in survey.files):
        raise mismatch(container, survey.root / survey.files[0].path, b"")
    _note_gaps(survey)
    if not own.classes and (schema := survey.own_schema()):
        own.classes = schema.classes
    packed = sorted({file.compression for file in survey.files} - {""})
    own.found = "{}{} with {}".format(
        counted(len(survey.files), f"{foreign.CONTAINERS[container]} shard"),
        f" ({', '.join(packed)})" * bool(packed),
        counted(sum(file.records for file in survey.files), "record"),
    )
    _surveys[key] = survey
    weakref.finalize(reading, _surveys.pop, key, None)
    return survey


def read_all(container: str, reading: Reading) -> Iterator[Incoming | Skip]:
    _surveys.pop((id(reading), container), None)
    survey = survey_of(container, reading)
    reading.found, reading.classes = survey.reading.found, survey.reading.classes
    reading.notes += survey.reading.notes
    reading.varying |= survey.reading.varying
    yield from survey.others
    for file in survey.files:
        yield from records_of(survey, file)
        if not file.records:
            yield Skip(file.path, "a shard with no records")


def records_of(survey: Survey, file: File, group: str | None = None) -> Iterator[Incoming | Skip]:
    count = 0
    with open_as(survey.container, survey.root / file.path) as stream:
        for found in foreign.load(survey.container).records(stream, survey.rules):
            if isinstance(found, Found):
                count += 1
                values = partial(_values, survey, stream, found)
                yield Incoming(file.path + found.name, values, found.split or file.split, group)
            else:
                yield Skip(file.path + found.name, found.reason, found.bad)
        if count != file.records:
            raise stream.error("it changed while it was read. Run again when it is complete.")


def _values(survey: Survey, stream: Stream, found: Found) -> dict[str, Any]:
    values = found.values()
    for name, value in values.items():
        if isinstance(value, Piece):
            part = Part(os.fspath(stream.name), value.offset, value.size)
            if stream.compression:
                value = value.value()
            else:
                value = part if value.shape is None else Block(part, "<f4", value.shape)
        if isinstance(value, bytes | Part):
            value = Blob(value, survey.expect.get(name, ""), survey.media.get(name, ""))
        values[name] = value
    # Protobuf writes features in any order, and the order of the fields should not depend on it.
    return {name: values[name] for name in sorted(values)}
