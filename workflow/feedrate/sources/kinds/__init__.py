"""A reader for each kind of source in the `registry`, imported when it is first needed."""

import shutil
from collections.abc import Iterator
from importlib import import_module
from itertools import chain
from pathlib import Path

from feedrate.errors import FeedrateError
from feedrate.records.fields import CLIPS, TILES
from feedrate.sources.copies import is_zip, unzip
from feedrate.sources.detection import detect
from feedrate.sources.reading import Incoming, Reading, Skip, role_by_name
from feedrate.sources.registry import AUTO, KINDS, check_options, read_options
from feedrate.sources.scan.inventory import Inventory
from feedrate.sources.scan.list_records import list_records
from feedrate.sources.scan.order import whole_windows
from feedrate.sources.scan.skipped import DEFAULT_POLICY, Policy


def read(kind: str, reading: Reading) -> Iterator[Incoming | Skip]:
    reading.kind = kind
    return import_module(f"{__name__}.{KINDS[kind].module}").read(reading)


def open_source(kind: str, reading: Reading, unzip_to: Path) -> Iterator[Incoming | Skip]:
    """Of a path of any kind. For a zip file, `reading.path` becomes the folder that it held."""
    links = []
    if is_zip(reading.path):
        reading.watch(reading.path)
        shutil.rmtree(unzip_to, ignore_errors=True)
        links = unzip(reading.path, unzip_to)
        reading.path, reading.ours = unzip_to, ()
    if kind == AUTO:
        kind, notes = detect(reading.path, reading.options)
        reading.notes += notes
    check_options(kind, reading.options)
    unmade = (Skip(path, "a link in a zip file", bool(role_by_name(path))) for path in links)
    return chain(read(kind, reading), unmade)


def _refuse_for_tiles(reading: Reading) -> None:
    if "val_fraction" in reading.options:
        raise FeedrateError(
            "val_fraction cannot hold windows out, as they may overlap. Put whole files into "
            "train/ and val/."
        )
    if "transforms" in reading.options or (reading.limit and reading.kind != "arrays"):
        key = "transforms" if "transforms" in reading.options else "limit"
        raise FeedrateError(
            f"{key} is for whole samples, and this source has tiles of large arrays."
        )


def list_source(
    kind: str,
    reading: Reading,
    work: Path,
    *,
    seed: int = 0,
    limit: int | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Inventory:
    reading.limit, reading.seed = limit, seed
    items, first = open_source(kind, reading, work / "unzipped"), []
    for item in items:  # by its first record, the reader has said what the content is
        first.append(item)
        if isinstance(item, Incoming):
            break
    items = chain(first, items)
    if reading.content == TILES:
        _refuse_for_tiles(reading)
        return list_records(items, reading, work, seed=None, policy=policy)
    if reading.content == CLIPS and limit:
        items, limit = whole_windows(items, limit, seed, read_options(reading.options)), None
    if functions := reading.options.get("transforms"):
        from feedrate.sources.kinds.transforms import transformed  # which loads Pillow

        items = transformed(items, functions, reading)
    return list_records(items, reading, work, seed=seed, limit=limit, policy=policy)
