"""The steps from the table to a verified dataset. Each gives its receipt's content."""

import os
import time
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from feedrate import console
from feedrate.bench.cells import is_users_shards
from feedrate.console import counted, say
from feedrate.dataset.convert import INDEXED, Conversion
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, Unsupported, quoted, some
from feedrate.formats import spec_of
from feedrate.formats.variants import LOSSLESS
from feedrate.pipeline.job_params import (
    SHARD_KINDS,
    ConvertParams,
    JobParams,
    Receipt,
    RecodeParams,
    ScanParams,
)
from feedrate.pipeline.outdir import TABLE
from feedrate.pipeline.replacement import identity_in, reading_changed, was_read_otherwise
from feedrate.records.table import Table
from feedrate.sources.copies import is_zip
from feedrate.sources.reading import Reading
from feedrate.sources.registry import FOLDER, KINDS
from feedrate.storage import S3Path, locate


def scanned_table(job: JobParams) -> Table:
    scanned = read_json(Path(job.scan))
    root, staging = locate(scanned["root"]), scanned.get("staging")
    table = Table(job.outdir.path / TABLE, root, staging and Path(staging))
    table.borrowed = scanned.get("downloaded", False)
    if table.id != scanned["table"]:
        raise FeedrateError(
            f"{quoted(table.path)} is not the scan's table. Run again with -R scan."
        )
    return table


def reading_of(job: ScanParams | ConvertParams, path: Path) -> Reading:
    ours = job.outdir.written_folders(map(locate, job.source.storages))
    if path.is_relative_to(job.outdir.state):
        ours = []
    elif not path.is_relative_to(job.outdir.path):
        ours.append(job.outdir.path)
    return Reading(path, job.source.options, (*ours,))


def existing_table(
    job: ScanParams | ConvertParams, kind: str, reading: Reading | None = None
) -> Table:
    """The table of the user's shards in their own order. It is made once for a listing."""
    from feedrate.sources.kinds.shards.in_place import table_in_place

    work = job.outdir.listing / "existing"
    if kind not in SHARD_KINDS:
        raise Unsupported(f"the source is {KINDS[kind].description}, and not shards")
    if isinstance(path := locate(job.source.path), S3Path) or is_zip(path):
        raise Unsupported("shards are timed as they stand only on a disk, and outside a zip file")
    if job.source.options.get("val_fraction"):
        raise Unsupported("your shards mix the samples that val_fraction holds out with the others")
    lock = job.outdir.lock(work.name)  # each storage has a job that asks for it
    try:
        if (made := read_json(work / "made.json")) is None:
            made = {"refused": ""}
            try:
                table_in_place(kind, reading or reading_of(job, path), work, job.source.limit)
            except Unsupported as refusal:
                made["refused"] = str(refusal)
            write_json(work / "made.json", made)
    finally:
        os.close(lock)
    if made["refused"]:
        raise Unsupported(made["refused"])
    return Table(work / TABLE)


def recode(job: RecodeParams) -> Receipt:
    from feedrate.sources.recode import recode as recode_table

    images, _, side = job.encoding.partition("-")
    staging, start = job.outdir.recoded(job.encoding), time.perf_counter()
    short_side, used = int(side) if side else None, time.process_time()
    table = recode_table(
        scanned_table(job), images, short_side, staging, staging / TABLE, job.threads
    )
    say(f"{job.encoding}: {counted(len(table), 'image')} encoded, {console.size(table.bytes)}")
    # As the other costs are summed over their parts, this is over its threads.
    return {"seconds": max(time.perf_counter() - start, time.process_time() - used)}


def _table(job: ConvertParams) -> Table:
    if spec_of(job.variant.format).users_shards:
        return existing_table(job, read_json(Path(job.scan)).get("kind", FOLDER))
    if not job.recoded:
        return scanned_table(job)
    staging = job.outdir.recoded(job.variant.encoding)
    return Table(staging / TABLE, staging)


def _work(job: ConvertParams) -> Path:
    return job.outdir.conversions / f"{job.storage}.{job.variant.folder}"


def _earlier_receipt(job: ConvertParams, stage: str) -> Receipt:
    return read_json(job.receipt.with_name(f"{job.receipt.name.partition('.')[0]}.{stage}.json"))


def _refusal(job: ConvertParams) -> Receipt:
    """Empty, unless the format refused the data: beforehand, or once it had met some record."""
    stages = ("prepared", *(f"part{part}" for part in range(job.parts)))
    return next(filter(None, (_earlier_receipt(job, stage) for stage in stages)), {})


def _refused(job: ConvertParams, refusal: Unsupported) -> Receipt:
    say(f"{job.variant.folder}: unsupported: {refusal}")
    return {"refused": str(refusal)}


def _earlier_copy(
    job: ConvertParams, provenance: Any
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The manifest and provenance of this copy as last written from the same source.

    Or else those of the newest other copy.
    """
    paths = job.outdir.conversions.glob(f"*/{INDEXED}")
    for path in sorted(paths, key=lambda p: (p.parent != _work(job), -os.path.getmtime(p))):
        manifest = read_json(path)["manifest"]
        # The user's own shards have a table of their own.
        comparable = is_users_shards(manifest) == spec_of(job.variant.format).users_shards
        made = job.outdir.provenance(manifest["id"])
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
        if {*old} != {*new}:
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


def prepare(job: ConvertParams) -> Receipt:
    variant = job.variant
    # Each of the user's files is one shard.
    size = 1 if spec_of(variant.format).users_shards else variant.shard_size
    owner, provenance = job.outdir.owner(job.overwrite), read_json(Path(job.scan))["provenance"]
    # Since this run began, another may have claimed one of its folders. It then takes no other.
    for folder in job.all_folders:
        owner.check(locate(folder))
    try:
        table = _table(job)
        if not job.overwrite and (earlier := _earlier_copy(job, provenance)):
            manifest, made = earlier
            if was_read_otherwise(made):
                _check_same_reading(manifest, table, provenance["source"])
            _check_class_numbers(manifest["classes"], provenance, table.schema.classes)
        conversion = Conversion.prepare(
            table, variant.format, locate(job.folder), _work(job), size, variant.options, owner
        )
    except Unsupported as refusal:
        return _refused(job, refusal)
    job.outdir.note_provenance(conversion.id, _work(job).name, provenance)
    return {}


def convert(job: ConvertParams) -> Receipt:
    try:
        if not _refusal(job):
            Conversion(_table(job), _work(job)).write_part(job.part, job.parts)
    except Unsupported as refusal:
        return _refused(job, refusal)
    return {}


def index(job: ConvertParams) -> Receipt:
    if not _refusal(job):
        Conversion(_table(job), _work(job)).write_indices()
    return {}


def verify_part(job: ConvertParams) -> Receipt:
    if _refusal(job):
        return {}
    return {"seconds": Conversion(_table(job), _work(job)).verify_part(job.part, job.parts)}


def verify(job: ConvertParams) -> Receipt:
    variant = job.variant
    receipt = {
        "storage": job.storage,
        "format": variant.format,
        "variant": variant.name,
        "images": variant.encoding,
        "lossy": variant.encoding not in LOSSLESS,
        "folder": job.folder,
    }
    if refusal := _refusal(job):
        return receipt | refusal
    table = _table(job)
    parts = (
        _earlier_receipt(job, f"verified{part}")["seconds"] for part in range(job.verify_parts)
    )
    cost = Conversion(table, _work(job)).finish([*parts])
    cost["write_s"] += sum(read_json(Path(path))["seconds"] for path in job.recoded)
    say(f"{job.variant.folder}: {counted(len(table), 'record')} verified in {quoted(job.folder)}")
    return receipt | cost
