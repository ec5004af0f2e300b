"""Copies a dataset to a node's own disk for the length of one job."""

import atexit
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from feedrate import console
from feedrate.durable import write_json
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats import BASELINE, claim
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.formats.verify import verify
from feedrate.sequences import batched, in_order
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


def _files(manifest: Manifest, folder: Path) -> Iterator[tuple[Location, Path]]:
    for name in (claim.CLAIM, *(file.name for file in manifest.files)):
        yield manifest.folder / name, folder / name
    if manifest.format != BASELINE:
        return
    root, loose = manifest.root, folder / _LOOSE if "source" in manifest.layout else folder
    for split in manifest.splits:
        dataset = Dataset(manifest, split)
        for indices in batched(range(len(dataset)), 4096):
            for path in dataset.data_files(np.array(indices)):
                name = os.fsdecode(path).removeprefix(f"{root}/")
                yield root / name, loose / name


def stage(original: Location, staged: Staged) -> float:
    """Gives the seconds that copying took. The copy is verified, and goes when the process ends."""
    manifest, folder = Manifest.load(original), staged.here()
    _take(folder.parent)
    in_place = "source" in manifest.layout
    loose = manifest.table.bytes if manifest.format == BASELINE else 0
    need, free = loose + sum(f.size for f in manifest.files), shutil.disk_usage(folder.parent).free
    if need > free:
        raise Unsupported(
            f"{quoted(staged.scratch.here())} on {node_name()} has {console.size(free)} free, "
            f"{NO_ROOM} {console.size(need)}. "
            f"Set limit, or make room and add -R bench_{manifest.format}"
        )

    start = time.perf_counter()
    for _ in in_order(lambda pair: download(*pair), _files(manifest, folder), AT_ONCE):
        pass
    seconds = time.perf_counter() - start

    layout = manifest.layout | ({"source": str(folder / _LOOSE)} if in_place else {})
    copy = replace(manifest, folder=folder, layout=layout)
    if problems := verify(copy):
        raise FeedrateError(f"staging {quoted(original)} failed: {problems[0]}.")
    write_json(folder / claim.MANIFEST, copy.to_json())
    return seconds
