"""The steps from the table to a verified dataset. Each gives its receipt's content."""

import time
from pathlib import Path

from feedrate import console
from feedrate.console import counted, say
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats import EXISTING
from feedrate.formats.convert import Conversion
from feedrate.formats.variants import LOSSLESS, Variant
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import TABLE
from feedrate.pipeline.spooling import as_they_stand
from feedrate.records.table import Table
from feedrate.sources.kinds import FOLDER
from feedrate.storage import locate


def scanned_table(job: Job) -> Table:
    scanned = read_json(Path(job.scan))
    root, staging = locate(scanned.get("root", scanned["source"])), scanned.get("staging")
    table = Table(job.outdir.path / TABLE, root, staging and Path(staging))
    table.borrowed = scanned.get("downloaded", False)
    if table.id != scanned["table"]:
        raise FeedrateError(
            f"{quoted(table.path)} is not the scan's table. Run again with -R scan."
        )
    return table


def recode(job: Job) -> Receipt:
    from feedrate.sources.recode import recode as encode_anew

    images, _, side = job.encoding.partition("-")
    staging, start = job.outdir.recoded(job.encoding), time.perf_counter()
    short_side, used = int(side) if side else None, time.process_time()
    table = encode_anew(
        scanned_table(job), images, short_side, staging, staging / TABLE, job.threads
    )
    say(f"{job.encoding}: {counted(len(table), 'image')} encoded, {console.size(table.bytes)}")
    # As the other costs are summed over their parts, this is over its threads.
    return {"seconds": max(time.perf_counter() - start, time.process_time() - used)}


def _table(job: Job) -> Table:
    if job.dataset == EXISTING:
        return as_they_stand(job, read_json(Path(job.scan)).get("kind", FOLDER))
    if not job.recoded:
        return scanned_table(job)
    staging = job.outdir.recoded(Variant.from_json(job.variant).encoding)
    return Table(staging / TABLE, staging)


def _work(job: Job) -> Path:
    return job.outdir.conversions / f"{job.storage}.{job.dataset}"


def _earlier(job: Job, stage: str) -> Receipt:
    return read_json(job.receipt.with_name(f"{job.receipt.name.partition('.')[0]}.{stage}.json"))


def _refusal(job: Job) -> Receipt:
    """Empty, unless the format refused the data: beforehand, or once it had met some record."""
    stages = ("prepared", *(f"part{part}" for part in range(job.parts)))
    return next(filter(None, (_earlier(job, stage) for stage in stages)), {})


def _refused(job: Job, refusal: Unsupported) -> Receipt:
    say(f"{job.dataset}: unsupported: {refusal}")
    return {"refused": str(refusal)}


def prepare(job: Job) -> Receipt:
    variant = Variant.from_json(job.variant)
    size = 1 if variant.format == EXISTING else variant.shard_size  # a shard for each of the files
    where = (locate(job.folder), _work(job))
    try:
        conversion = Conversion.prepare(_table(job), variant.format, *where, size, variant.options)
    except Unsupported as refusal:
        return _refused(job, refusal)
    provenance = read_json(Path(job.scan))["provenance"]
    job.outdir.note_provenance(conversion.id, _work(job).name, provenance)
    return {}


def convert(job: Job) -> Receipt:
    try:
        if not _refusal(job):
            Conversion(_table(job), _work(job)).write_part(int(job.part), job.parts)
    except Unsupported as refusal:
        return _refused(job, refusal)
    return {}


def index(job: Job) -> Receipt:
    if not _refusal(job):
        Conversion(_table(job), _work(job)).write_indices()
    return {}


def verify_part(job: Job) -> Receipt:
    if _refusal(job):
        return {}
    return {"seconds": Conversion(_table(job), _work(job)).verify_part(int(job.part), job.parts)}


def verify(job: Job) -> Receipt:
    variant = Variant.from_json(job.variant)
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
    parts = (_earlier(job, f"verified{part}")["seconds"] for part in range(job.verified_parts))
    cost = Conversion(table, _work(job)).finish([*parts])
    cost["write_s"] += sum(read_json(Path(path))["seconds"] for path in job.recoded)
    say(f"{job.dataset}: {counted(len(table), 'record')} verified in {quoted(job.folder)}")
    return receipt | cost
