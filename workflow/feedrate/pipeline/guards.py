"""Refusals that come before any work, so that a run never harms what it did not make."""

import os
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from feedrate.config import Settings
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import FORMATS, claim
from feedrate.pipeline.outdir import Outdir


def check_places(settings: Settings, outdir: Outdir) -> None:
    places = {"outdir": outdir.path} | {f"storage {n}": p for n, p in settings.locations.items()}
    if {"{", "}"} & set(str(outdir.path)):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has braces, which Snakemake takes for wildcards."
        )
    if source := settings.source.path:
        # Snakemake keeps its own files in the working directory.
        for what, path in {**places, "the working directory": Path.cwd()}.items():
            if path.is_relative_to(source):
                raise FeedrateError(
                    f"{what}, {quoted(path)}, is inside the source {quoted(source)}, which is only "
                    "ever read. Choose a folder outside it."
                )
        for folder in output_folders(settings, outdir):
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


def output_folders(settings: Settings, outdir: Outdir) -> list[Path]:
    folders = [location / name for location in settings.locations.values() for name in FORMATS]
    return [folder.resolve() for folder in (outdir.state, outdir.path / "benchmarks", *folders)]


def check_replacement(settings: Settings, before: Settings) -> None:
    """The demo's data is nobody's work, so it gives way without being asked."""
    if settings.overwrite or before.demo:
        return
    folders = (location / name for location in before.locations.values() for name in FORMATS)
    if not any((folder / claim.MANIFEST).exists() for folder in folders):
        return
    for key in ("source", "limit", "seed"):
        if (old := getattr(before, key)) != getattr(settings, key):
            shown = quoted(old.path) if key == "source" else str(old).lower()
            raise FeedrateError(
                f"outdir {quoted(settings.outdir)} holds finished data made with another "
                f"{key}, {shown}. Choose another outdir, or add overwrite=true to replace the data."
            )


def check_datasets(settings: Settings, outdir: Outdir, formats: Iterable[str]) -> None:
    for format in formats:
        plans = [read_json(path) or {} for path in outdir.conversions.glob(f"*.{format}/plan.json")]
        ours = {plan.get(key) for plan in plans for key in ("id", "replaces")}
        for storage, location in settings.locations.items():
            folder = location / format
            claim.refuse_foreign(folder)
            finished = (folder / claim.MANIFEST).exists()
            if finished and not settings.overwrite and claim.claimed_id(folder) not in ours:
                raise FeedrateError(
                    f"{quoted(folder)} holds a finished dataset from another outdir. "
                    f"Give storage {storage} another folder, or add overwrite=true to replace it."
                )
