"""Refusals that come before any work, so that a run never harms what it did not make."""

import os
from itertools import combinations
from pathlib import Path

from feedrate.config import Settings
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline.outdir import Outdir


def check_outside(source: Path, places: dict[str, Path]) -> None:
    # Snakemake keeps its own files in the working directory.
    for what, path in {**places, "the working directory": Path.cwd()}.items():
        if path.is_relative_to(source):
            raise FeedrateError(
                f"{what}, {quoted(path)}, is inside the source {quoted(source)}, which is only "
                "ever read. Choose a folder outside it."
            )


def check_places(settings: Settings, outdir: Outdir) -> None:
    places = {"outdir": outdir.path} | {f"storage {n}": p for n, p in settings.locations.items()}
    if {"{", "}"} & set(str(outdir.path)):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has braces, which Snakemake takes for wildcards."
        )
    if source := settings.source.path:
        check_outside(source, places)
        for folder in outdir.written_folders(settings.locations.values()):
            if source.is_relative_to(folder):
                raise FeedrateError(
                    f"source {quoted(source)} is inside {quoted(folder)}, where feedrate writes. "
                    "Choose another outdir or storage."
                )
    for what, path in places.items():
        nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise FeedrateError(
                f"{what}: {quoted(nearest)} is not a folder that can be written to."
            )
    for (one, path), (other, other_path) in combinations(settings.locations.items(), 2):
        if path == other_path:
            raise FeedrateError(f"storages {one} and {other} are the same folder, {quoted(path)}.")
    outdir.refuse_foreign()
