"""When a finished dataset may be replaced. Each is judged by what it was itself made from."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from feedrate.config import Settings
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import claim
from feedrate.pipeline.outdir import Outdir, dataset_folders
from feedrate.sources.folder import Survey
from feedrate.storage import Location, locate

_OF_A_WINDOW = ("modalities", "num_seq", "seq_len")
_FEW = 10  # losing this many images is taken for an edit, whatever their share


def identity(settings: Settings) -> dict[str, Any]:
    source = settings.source
    chosen = {"splits": source.splits, "limit": settings.limit, "seed": settings.seed}
    # How records are read as samples shapes the table only where `limit` counts windows.
    ignored = ["splits", *(n for n in source.view if not (settings.limit and n in _OF_A_WINDOW))]
    options = {name: value for name, value in source.options.items() if name not in ignored}
    return {"source": str(source.path or ""), **chosen, **options}


def _written(settings: Settings, formats: Iterable[str]) -> list[Location]:
    names = [variant.folder for format in formats for variant in settings.copies(format)]
    return [location / name for location in settings.locations.values() for name in names]


def _finished(folders: Iterable[Location], outdir: Outdir) -> Iterator[tuple[Location, Any]]:
    """Each with what it was made from, or None if this outdir did not make it."""
    for folder in folders:
        if (folder / claim.MANIFEST).exists():
            yield folder, outdir.provenance(claim.claimed_id(folder) or "")


def check(settings: Settings, before: Settings, outdir: Outdir, formats: Iterable[str]) -> None:
    """`formats` are those that the run converts, and `before` the outdir's last settings."""
    for folder in (written := _written(settings, formats)):
        claim.refuse_foreign(folder)
    if settings.overwrite:
        return
    # A new source makes all of the outdir's datasets stale, not only those that this run writes.
    others = []
    if identity(settings) != identity(before):
        # A bucket that is no longer named may be out of reach, and nothing will touch it.
        earlier = (at for at in before.locations.values() if isinstance(at, Path))
        others = dataset_folders({*earlier, *settings.locations.values()})
    for folder, provenance in _finished(written + sorted(others, key=str), outdir):
        if provenance is None and folder in written:
            raise FeedrateError(
                f"{quoted(folder)} holds a finished dataset from another outdir. "
                "Choose another storage, or add overwrite=true to replace it."
            )
        # The demo's data is nobody's work, so it gives way without being asked.
        if provenance and provenance["source"]:
            _same_identity(folder, provenance, identity(settings))


def check_mounted(
    settings: Settings, survey: Survey, outdir: Outdir, formats: Iterable[str]
) -> None:
    for _, made in _finished([] if settings.overwrite else _written(settings, formats), outdir):
        if made and made["source"]:
            _still_mounted(locate(made["source"]), made["folders"], survey)


def _same_identity(folder: Location, old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in (key for key in new | old if key != "folders"):
        if (was := old.get(key)) != new.get(key):
            shown = quoted(was) if isinstance(was, str | list) else str(was).lower()
            how = f"with {key}={shown}" if key in old else f"without the option {key}"
            raise FeedrateError(
                f"{quoted(folder)} holds finished data made {how}. "
                "Choose another outdir, or add overwrite=true to replace the data."
            )


def _still_mounted(source: Location, had: dict[str, int], survey: Survey) -> None:
    """With part of the source out of reach, our copy may be the only one of those images."""
    noun = "samples" if survey.spooled else "images"
    for path, count in had.items():
        left = survey.folders.get(path)
        emptied = left is not None and count - left > _FEW and left < (1 if path else count / 2)
        if emptied or (count and path in survey.unreachable):
            raise FeedrateError(
                f"{quoted(source / path)} had {count:,} {noun} when it was converted, and now has "
                f"{left or 0:,}. Check that its disk is mounted, or add overwrite=true to go on "
                "without them."
            )
