"""When a finished dataset may be replaced. Each is judged by what it was itself made from."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from feedrate.config import Settings
from feedrate.dataset import claim
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline.outdir import Outdir, dataset_folders
from feedrate.records.filenames import MANIFEST
from feedrate.sources.registry import PAIRED
from feedrate.sources.summary import SourceSummary
from feedrate.storage import Location, locate

_WINDOW_OPTIONS = ("modalities", "num_seq", "seq_len", "window", "stride")
READING = 2  # raise it when the same source may be read otherwise than before
_NO_SETTINGS = ("folders", "reading")  # in a dataset's provenance
_FEW = 10  # losing this many images is taken for an edit, whatever their share


def identity(settings: Settings) -> dict[str, Any]:
    """The settings that decide which records a dataset holds, and in which order."""
    source = settings.source
    chosen = {"splits": source.splits, "limit": settings.limit, "seed": settings.seed}
    # How records are read as samples shapes the table only where `limit` counts windows.
    ignored = ["splits", *(n for n in source.view if not (settings.limit and n in _WINDOW_OPTIONS))]
    ignored += ("fill_is_data", "stored_values")  # they let a scan go on, and change no record
    options = {name: value for name, value in source.options.items() if name not in ignored}
    options |= {"tiled": True} if source.window else {}
    return {"source": str(source.path or ""), **chosen, **options}


def identity_in(provenance: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (provenance or {}).items() if key not in _NO_SETTINGS}


def reading_note(kind: str) -> dict[str, Any]:
    """For a dataset's provenance."""
    return {"version": READING, "kind": kind}


def was_read_otherwise(provenance: dict[str, Any]) -> bool:
    """Whether an earlier release made it, whose rules for reading a source were not ours."""
    return provenance.get("reading", {}).get("version") != READING


def reading_changed(source: str, how: str) -> FeedrateError:
    return FeedrateError(
        f"the reading of source {quoted(source)} has changed since an earlier release converted "
        f"it: {how}. That data still opens. Add overwrite=true to replace it, or choose another "
        "outdir."
    )


def written_by(settings: Settings, formats: Iterable[str]) -> list[Location]:
    return [
        location / variant.folder
        for format in formats
        for location in settings.locations_of(format).values()
        for variant in settings.copies(format)
    ]


def _finished(folders: Iterable[Location], outdir: Outdir) -> Iterator[tuple[Location, Any]]:
    """Each with what it was made from, or None if this outdir did not make it."""
    for folder in folders:
        if (folder / MANIFEST).exists():
            yield folder, outdir.provenance(claim.claimed_id(folder) or "")


def check(settings: Settings, before: Settings, outdir: Outdir, formats: Iterable[str]) -> None:
    """`formats` are those that the run converts, and `before` the outdir's last settings."""
    for folder in (written := written_by(settings, formats)):
        outdir.owner(settings.overwrite).check(folder)
    if settings.overwrite:
        return
    # A new source makes all of the outdir's datasets stale, not only those that this run writes.
    others = []
    if identity(settings) != identity(before):
        # A bucket that is no longer named may be out of reach, and nothing will touch it.
        earlier = (at for at in before.locations.values() if isinstance(at, Path))
        others = dataset_folders({*earlier, *settings.locations.values()})
    for folder, provenance in _finished(written + sorted(others, key=str), outdir):
        # The demo's data is nobody's work, so it gives way without being asked.
        if provenance and provenance["source"]:
            _check_same_identity(folder, provenance, identity(settings))


def check_mounted(
    settings: Settings, summary: SourceSummary, outdir: Outdir, formats: Iterable[str], kind: str
) -> None:
    for _, made in _finished([] if settings.overwrite else written_by(settings, formats), outdir):
        if made and made["source"]:
            if kind == PAIRED and was_read_otherwise(made):
                raise reading_changed(
                    made["source"], "its annotations were not read with its files"
                )
            if summary.spooled and len(made["folders"]) > 1 and was_read_otherwise(made):
                continue  # its folders are no longer counted, and `prepare` compares the tables
            _check_still_mounted(locate(made["source"]), made["folders"], summary)


def _check_same_identity(folder: Location, old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in new | identity_in(old):
        if (was := old.get(key)) != new.get(key):
            shown = quoted(was) if isinstance(was, str | list) else str(was).lower()
            how = f"with {key}={shown}" if key in old else f"without the option {key}"
            if new.get(key) is None:
                how += ", which this run does not give"
            raise FeedrateError(
                f"{quoted(folder)} holds finished data made {how}. "
                "Choose another outdir, or add overwrite=true to replace the data."
            )


def _check_still_mounted(source: Location, counts: dict[str, int], summary: SourceSummary) -> None:
    """With part of the source out of reach, our copy may be the only one of those images."""
    noun = "samples" if summary.spooled else "images"
    shrunk = (
        counts.get("", 0) - summary.folders.get("", 0) > _FEW
    )  # else a missing folder was renamed
    for path, count in counts.items():
        left = summary.folders.get(path, 0 if shrunk else None)
        emptied = left is not None and count - left > _FEW and left < (1 if path else count / 2)
        if emptied or (count and path in summary.unreachable):
            raise FeedrateError(
                f"{quoted(source / path)} had {count:,} {noun} when it was converted, and now has "
                f"{left or 0:,}. Check that its disk is mounted, or add overwrite=true to go on "
                "without them."
            )
