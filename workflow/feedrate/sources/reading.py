"""What the reader of a kind of source is given, and what it yields.

A reader is a function `read(reading)` that yields an `Incoming` for each record, and a `Skip` for
all else in the source. It raises `FeedrateError` where the whole cannot be trusted or understood.
"""

import fnmatch
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from braceexpand import braceexpand

from feedrate.errors import FeedrateError, quoted
from feedrate.media.audio import named_like_audio
from feedrate.media.images import named_like_image
from feedrate.media.video import named_like_video
from feedrate.records.fields import Schema
from feedrate.sources.listing import Entry, walk

IMAGE, AUDIO, VIDEO = "image", "audio", "video"
NOT_IN_FILES = "not named by the option files"


def role_by_name(path: str) -> str:
    """IMAGE, AUDIO, VIDEO or ""."""
    if named_like_video(path):
        return VIDEO
    return IMAGE if named_like_image(path) else AUDIO if named_like_audio(path) else ""


class Part(NamedTuple):
    """Bytes that stay where they are: the whole of a file, or `size` bytes from `offset`."""

    path: str  # absolute
    offset: int | None = None
    size: int | None = None


class Blob(NamedTuple):
    """A value of bytes, with what is known about them."""

    data: bytes | Part
    expect: str = ""  # IMAGE, AUDIO or VIDEO: a sample that does not decode as such is bad
    media: str = ""  # such as "json". Images and audio are told by their content.
    dimensions: tuple[int, int] | None = None  # the upright width and height that it must have


class Block(NamedTuple):
    """An array that lies in a file as we store it: little-endian, in C order."""

    part: Part
    dtype: str
    shape: tuple[int, ...]


# A list with no items, which becomes an array or JSON as the field's other values are.
EMPTY = Blob(b"[]", media="json")

# Blob, bytes, Block, a NumPy array, int, float or str; None for an absent field. Or a function
# that gives one of them, which `limit` may spare us calling.
Value = Any


@dataclass(frozen=True)
class Incoming:
    """A record. Text under `label` is a class's name, and the classes are numbered when sorted.

    Functions among `values` may raise `BadSample`. They are called before the next record is
    asked for, except with clips and a `limit`.
    """

    name: str
    values: dict[str, Value] | Callable[[], dict[str, Value]]
    split: str = "train"
    group: str | None = None  # records of one group stay together, in the order they came


class Skip(NamedTuple):
    """Something in the source that is not in the table."""

    name: str
    reason: str
    bad: bool = False  # it was meant as a sample
    split: str = ""  # of a bad one, where that is known
    label: int | str | None = None


@cache
def _patterns(pattern: str) -> tuple[set[str], list[str]]:
    """The plain names, and the patterns."""
    try:
        each = {*braceexpand(pattern)}
    except ValueError:  # its braces are not in pairs
        each = {pattern}
    return each, [one for one in each if {*"*?["} & {*one}]


def matches(path: str, pattern: str | None) -> bool:
    """Whether a path from the source is one that the option `files` names."""
    if not pattern:
        return True
    names, globs = _patterns(pattern)
    return path in names or any(fnmatch.fnmatchcase(path, glob) for glob in globs)


@dataclass
class Reading:
    path: Path  # a file or a folder
    options: Mapping[str, Any] = field(default_factory=dict)  # only those that were given
    ours: tuple[Path, ...] = ()  # our output folders, which no walk may enter
    # Call it before a file is read or a folder is listed: a change then leads to a new scan.
    watch: Callable[[str | Path], None] = lambda path: None
    limit: int | None = None  # for a reader of tiles, where it counts windows
    kind: str = ""  # for a reader that has several
    seed: int = 0  # of the stored order
    url: str = ""  # of a table in a database. `path` is then a folder of ours.
    # For `feedrate inspect`, which reads only a part of a large source:
    sample: list[Entry] | None = None  # in place of the source's walk
    most_rows: int | None = None  # of each table

    # What the reader finds. `content` and `schema` must be set before the first record.
    found: str = ""  # such as "a CSV table of 470 rows"
    notes: list[str] = field(default_factory=list)  # choices that the user might make otherwise
    classes: tuple[str, ...] = ()  # by label, where the reader numbers them itself
    labels_are_names: bool = False  # the source gives no numbers, so an update may choose others
    content: str = ""  # see `Schema.content`
    varying: set[str] = field(default_factory=set)  # arrays of no fixed shape, even if all agree
    schema: Schema | None = None  # where the source states it exactly
    first_pass: Any = None  # over shards, kept for the format `existing`

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def walk(self, top: Path) -> Iterator[Entry]:
        """Everything under a folder, or a file by its name. All of it is watched."""
        self.watch(top)
        if not top.is_dir():
            yield Entry(top.name, top.stat().st_size)
            return
        is_sampled = self.sample is not None and top == self.path
        for entry in self.sample or () if is_sampled else walk(top, self.ours):
            if not entry.skip or entry.bad:
                self.watch(os.path.join(top, entry.path))
            yield entry

    def entries(self) -> Iterator[Entry]:
        """The source's walk, with a reason to skip each file that `files` does not name."""
        pattern = self.options.get("files") if self.path.is_dir() else None
        names, globs = _patterns(pattern) if pattern else (set(), [])
        missing = (name for name in names - {*globs} if not os.path.lexists(self.path / name))
        if name := min(missing, default=None):
            raise FeedrateError(
                f"{quoted(pattern)} names {quoted(name)}, but there is none in {quoted(self.path)}."
            )
        for entry in self.walk(self.path):
            if entry.path.endswith("/") or matches(entry.path, pattern):
                yield entry
            else:
                yield entry._replace(skip=NOT_IN_FILES, bad=False)
