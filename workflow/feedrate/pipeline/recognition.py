"""Settles the kind of the source as a run starts, and refuses options that cannot apply."""

from pathlib import Path
from typing import Any

from feedrate import usercode
from feedrate.config import Settings
from feedrate.console import say
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline.invocation import SCANNING, Invocation
from feedrate.pipeline.run import Run, is_far
from feedrate.sources import kinds
from feedrate.sources.detection import detect
from feedrate.sources.kinds import AUTO, FOLDER


def _look(settings: Settings, asked: Invocation, last: dict[str, Any]) -> str:
    source = settings.source
    assert source.path
    if isinstance(source.path, Path) and not source.path.exists():
        if asked.cluster:  # the compute nodes may see it
            return source.kind
        raise FeedrateError(
            f"source {quoted(source.path)} does not exist. Check the path, and that its disk is "
            "mounted."
        )
    if source.kind != AUTO:
        return source.kind
    before, known = last.get("settings", {}).get("source", {}), last.get("decided", {}).get("kind")
    same = (before.get("kind"), before.get("path"), before.get("files")) == (
        AUTO,
        str(source.path),
        source.files,
    )
    if known and same and is_far(settings, asked.cluster) and not asked.forces(*SCANNING):
        return known
    kind, notes = detect(source.path, source.files)
    for note in notes:
        say(f"feedrate: {note}")
    return kind


def kind_of(settings: Settings, asked: Invocation, last: dict[str, Any]) -> str:
    """`last` is the plan of the outdir's last run."""
    for function in filter(None, (settings.train_function, *(settings.source.transforms or ()))):
        if not usercode.file_of(function).is_file():
            raise FeedrateError(f"{quoted(usercode.file_of(function))} does not exist.")
    if settings.demo:
        return FOLDER
    if (kind := _look(settings, asked, last)) != AUTO:
        kinds.check_options(kind, settings.source.options)
    return kind


def check_view(run: Run) -> None:
    """It can change with no new scan, which would otherwise be what finds a mistyped name."""
    if scanned := read_json(Path(run.scanned)):
        kinds.view_of(run.settings.source.options).choose(scanned.get("fields", ["image"]))
