"""Finds the copy that a new scan follows, and stops a conversion that would contradict one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from feedrate.bench.cells import is_users_shards
from feedrate.console import counted
from feedrate.dataset.convert import INDEXED
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.preparation import FINISHED, PLAN
from feedrate.durable import damage_of, read_json
from feedrate.errors import FeedrateError, StorageError, quoted, some
from feedrate.formats import spec_of
from feedrate.pipeline.job_params import CopyParams
from feedrate.pipeline.outdir import Outdir
from feedrate.pipeline.replacement import identity_in, reading_changed, was_read_otherwise
from feedrate.records.filenames import TABLE
from feedrate.records.table import Table
from feedrate.storage import locate


def _last_finished(work: Path) -> Manifest | None:
    """The outdir's own note serves where `dataset.json` has been deleted."""
    if not (plan := read_json(work / PLAN)) or is_users_shards(plan):
        return None
    folder = locate(plan["folder"])
    try:
        return Manifest.load(folder)
    except StorageError:
        raise
    except (FeedrateError, OSError):
        return (noted := read_json(work / FINISHED)) and Manifest.from_json(folder, noted)


def latest_table(outdir: Outdir, identity: dict[str, Any]) -> Table | None:
    """That of the newest finished copy which was made with these settings."""
    found = []
    for work in outdir.conversions.glob("*"):
        # A storage that was used for another source may be out of reach.
        made = outdir.provenance((read_json(work / PLAN) or {}).get("id", ""))
        if (made and identity_in(made) != identity) or not (manifest := _last_finished(work)):
            continue
        if identity_in(outdir.provenance(manifest.id)) == identity:
            found.append((outdir.prepared_at(manifest.id), manifest))
    for _, manifest in sorted(found, key=lambda pair: -pair[0]):
        with suppress(FeedrateError):  # if another has taken its place, its table is not there
            manifest.refresh()
        table = replace(manifest.index_files[TABLE], name=manifest.place(TABLE))
        if not damage_of(manifest.folder, table):
            return Table(manifest.path(TABLE))
    return None


def _earlier_copy(
    outdir: Outdir, copy: CopyParams, provenance: Any
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The manifest and provenance of this copy as last written from the same source.

    Or else those of the newest other copy.
    """
    paths = outdir.conversions.glob(f"*/{INDEXED}")
    for path in sorted(paths, key=lambda p: (p.parent.name != copy.name, -os.path.getmtime(p))):
        # An update that never went live has numbered nothing.
        manifest = read_json(path.with_name(FINISHED)) or read_json(path)["manifest"]
        # The user's own shards have a table of their own.
        comparable = is_users_shards(manifest) == spec_of(copy.variant.format).users_shards
        made = outdir.provenance(manifest["id"])
        if comparable and identity_in(made) == identity_in(provenance):
            return manifest, made
    return None


def _check_same_reading(before: dict[str, Any], table: Table, source: str) -> None:
    for what, old, new in (
        (
            "fields",
            [field["name"] for field in before["fields"]],
            [f.name for f in table.schema.fields],
        ),
        ("splits", [*before["splits"]], [split.name for split in table.splits]),
        ("classes", before["classes"], table.schema.classes),
    ):
        has_grown = what == "classes" and old and {*old} < {*new}
        if {*old} != {*new} and not has_grown:
            how = f"it had the {what} {some(old) or 'none'}, and now has {some(new) or 'none'}"
            raise reading_changed(source, how)


def _check_class_numbers(before: Sequence[str], provenance: Any, classes: Sequence[str]) -> None:
    """A trained model depends on each class's number. A new class may take an unused one."""
    pairs = enumerate(zip_longest(before, classes, fillvalue=""))
    if not (changed := [(label, old, new) for label, (old, new) in pairs if old and old != new]):
        return
    label, old, new = changed[0]
    gone, added = sorted({*before} - {*classes, ""}), sorted({*classes} - {*before, ""})
    causes = [
        f"{what} {some(names)}"
        for what, names in (("lost the classes", gone), ("gained the classes", added))
        if names
    ]
    cause = " and ".join(causes) or "reordered its classes"
    raise FeedrateError(
        f"source {quoted(provenance['source'])} has {cause} "
        f"since it was converted, which would change {counted(len(changed), 'label')}: {label} "
        f"was {quoted(old)}, and would be {quoted(new) if new else 'unused'}. Restore the classes, "
        "or add overwrite=true to number them anew."
    )


def check_against_earlier(outdir: Outdir, copy: CopyParams, table: Table, provenance: Any) -> None:
    if earlier := _earlier_copy(outdir, copy, provenance):
        manifest, made = earlier
        if was_read_otherwise(made):
            _check_same_reading(manifest, table, provenance["source"])
        _check_class_numbers(manifest["classes"], provenance, table.schema.classes)
