"""The kinds of source. Each is a module that fulfils `reading.Kind`, imported when first needed."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from feedrate.errors import FeedrateError
from feedrate.formats import EXISTING, MEMMAP
from feedrate.records.fields import CLIPS
from feedrate.records.windows import View
from feedrate.sources.reading import Incoming, Reading, Skip
from feedrate.sources.subset import whole_windows

if TYPE_CHECKING:
    from feedrate.sources.spool import Spooled

AUTO, FOLDER, PYTHON = "auto", "folder", "python"
VIEW_OPTIONS = tuple(option.name for option in fields(View))


class About(NamedTuple):
    module: str
    words: str
    options: str  # beside `transforms`
    companion: str = ""  # a format that joins the usual six


_SOUND, _FRAMES = " sample_rate seconds", " modalities num_seq seq_len jitter"
_COLUMNS = " root path_column label split_column split_file multi_label label_separator header"
KINDS = {
    FOLDER: About("loose", "a folder of images", "files splits label_pattern"),
    "audio": About("loose_audio", "a folder of audio", "files splits label_pattern" + _SOUND),
    "table": About("table", "a list or table", "files splits" + _COLUMNS + _SOUND),
    "coco": About("coco", "COCO annotations", "files splits root"),
    "clips": About("clips", "video clips", "files splits root" + _FRAMES),
    "arrays": About("arrays", "arrays", "files splits fields label records", MEMMAP),
    "tar": About("shards.tar", "tar shards", "files splits label" + _SOUND, EXISTING),
    "tfrecord": About(
        "shards.tfrecord", "TFRecord shards", "files splits label" + _SOUND, EXISTING
    ),
    "recordio": About("shards.recordio", "RecordIO shards", "files splits" + _SOUND, EXISTING),
    "feedrate": About("converted", "a dataset that feedrate wrote", _SOUND + _FRAMES),
    PYTHON: About("python", "a Python function", "function" + _SOUND),
}


def check_options(kind: str, options: Mapping[str, Any]) -> None:
    about = KINDS[kind]
    for name in options:
        if name not in (taken := [*about.options.split(), "transforms"]):
            raise FeedrateError(
                f"the source is {about.words}, which takes no option {name}. It takes "
                f"{', '.join(taken)}. If it is of another kind, say so with the option kind."
            )


def is_spooled(kind: str, options: Mapping[str, Any]) -> bool:
    """A plain folder of images has a scan of its own, which can be dealt out to many jobs."""
    return kind != FOLDER or not {*options} <= {"splits"}


def view_of(options: Mapping[str, Any]) -> View:
    return View(**{name: options[name] for name in VIEW_OPTIONS if name in options})


def read(kind: str, reading: Reading) -> Iterator[Incoming | Skip]:
    return import_module(f"{__name__}.{KINDS[kind].module}").read(reading)


def scan(
    kind: str, reading: Reading, work: Path, table: Path, skipped: Path, **how: Any
) -> "tuple[Reading, Spooled]":
    """`how` is passed on to `spool`."""
    from feedrate.sources.detection import detect
    from feedrate.sources.spool import spool
    from feedrate.sources.transforms import transformed

    if kind == AUTO:
        kind, notes = detect(reading.path, reading.options.get("files"))
        reading.notes += notes
    check_options(kind, reading.options)
    items, first = read(kind, reading), []
    for item in items:  # after which the reader has said what the content is
        first.append(item)
        if isinstance(item, Incoming):
            break
    items = chain(first, items)
    if reading.content == CLIPS and (limit := how.pop("limit", None)):
        items = whole_windows(items, limit, how.get("seed", 0), view_of(reading.options))
    if functions := reading.options.get("transforms"):
        items = transformed(items, functions, reading)
    return reading, spool(items, reading, work, table, skipped, **how)
