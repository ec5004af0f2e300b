"""Copies a dataset to a node's own disk for the length of one job."""

import atexit
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from feedrate import console
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.dataset.verify import verify
from feedrate.durable import write_json
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats import spec_of
from feedrate.formats.files import loose_fields
from feedrate.records.filenames import CLAIM, MANIFEST
from feedrate.records.spans import NO_FILE
from feedrate.sequences import for_each
from feedrate.storage import AT_ONCE, Location, download
from feedrate.storage.scratch import Scratch, node_name

NO_ROOM = "and this copy takes"
_LOOSE = "source"  # holds the files that the original has in place


@dataclass(frozen=True)
class Staged:
    scratch: Scratch
    owner: str  # the same for every job of an outdir, so that each clears a killed one's remains
    name: str

    def here(self) -> Path:
        own = f"feedrate-{os.getuid()}-{self.owner}-{node_name()}"
        return self.scratch.here() / own / self.name


@cache
def _take(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700)  # fails if someone else has put one there
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _unlisted(manifest: Manifest) -> Iterator[str]:
    """The files that spans name and `dataset.json` does not, by their paths from the root."""
    if spec_of(manifest.format).users_shards:
        yield from (file["path"] for file in manifest.layout["files"])
    for split in manifest.splits if spec_of(manifest.format).file_per_payload else ():
        dataset = Dataset(manifest, split)
        for field in loose_fields(manifest.schema, manifest.layout):
            for number in dataset.spans[field.name]["file"]:
                if number != NO_FILE:
                    yield os.fsdecode(dataset.files.path(number)).removeprefix(f"{manifest.root}/")


def _unlisted_bytes(manifest: Manifest) -> int:
    if spec_of(manifest.format).users_shards:
        if manifest.schema.tiling:
            raise Unsupported("your own arrays are timed only where they are")
        return sum(file["size"] for file in manifest.layout["files"])
    if not spec_of(manifest.format).file_per_payload:
        return 0
    fields = loose_fields(manifest.schema, manifest.layout)
    return sum(manifest.table.field_bytes[field.name] for field in fields)


def _files(manifest: Manifest, folder: Path) -> Iterator[tuple[Location, Path]]:
    for name in (CLAIM, *(file.name for file in manifest.files)):
        yield manifest.folder / name, folder / name
    root, loose = manifest.root, folder / _LOOSE if "source" in manifest.layout else folder
    for name in _unlisted(manifest):
        yield root / name, loose / name


def stage(original: Location, staged: Staged) -> float:
    """Gives the seconds that copying took. The copy is verified, and goes when the process ends."""
    manifest, folder = Manifest.load(original), staged.here()
    _take(folder.parent)
    in_place = "source" in manifest.layout
    need = _unlisted_bytes(manifest) + sum(file.size for file in manifest.files)
    free = shutil.disk_usage(folder.parent).free
    if need > free:
        raise Unsupported(
            f"{quoted(staged.scratch.here())} on {node_name()} has {console.size(free)} free, "
            f"{NO_ROOM} {console.size(need)}. "
            f"Set limit, or make room and add -R bench_{manifest.format}"
        )

    start = time.perf_counter()
    for_each(lambda pair: download(*pair), _files(manifest, folder), AT_ONCE)
    seconds = time.perf_counter() - start

    layout = manifest.layout | ({"source": str(folder / _LOOSE)} if in_place else {})
    copy = replace(manifest, folder=folder, layout=layout)
    if problems := verify(copy):
        raise FeedrateError(f"staging {quoted(original)} failed: {problems[0]}.")
    write_json(folder / MANIFEST, copy.to_json())
    return seconds
