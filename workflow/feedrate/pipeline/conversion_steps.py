"""The steps from the source to a verified dataset. Each gives its receipt's content."""

import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedrate import console
from feedrate.console import counted, say
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.convert import Conversion
from feedrate.formats.variants import LOSSLESS, Variant
from feedrate.pipeline.job import Job
from feedrate.pipeline.outdir import SKIPPED, TABLE
from feedrate.records.table import Table
from feedrate.sources import demo, folder
from feedrate.sources.scan import scan_folder

Receipt = dict[str, Any]


def scan(job: Job) -> Receipt:
    root = Path(job.source or job.outdir.demo(job.seed))
    if not job.source:
        demo.make_demo(root, demo.SURVEY.files, job.seed, job.threads)
    ours = job.outdir.written_folders(map(Path, job.locations)) if job.source else []
    options = ("seed", "limit", "splits", "on_bad_sample", "max_bad_percent", "threads")
    # Snakemake deletes a failed job's outputs, and an error may point at this list.
    skipped = job.outdir.state / SKIPPED
    table_path = job.outdir.output(TABLE)
    found = scan_folder(
        root, table_path, skipped, ours=ours, **{key: vars(job)[key] for key in options}
    )
    shutil.move(skipped, job.outdir.output(SKIPPED))
    job.outdir.seal(TABLE, SKIPPED)
    identity = {key: vars(job)[key] for key in ("source", "splits", "limit", "seed")}

    table = Table(table_path)
    classes = table.schema.classes
    splits = {split.name: split.stop - split.start for split in table.splits}
    line = f"scan: {counted(len(table), 'image')}, {console.size(table.bytes)}, "
    line += counted(len(classes), "class", "classes") if classes else "no labels"
    if len(splits) > 1:
        line += "; splits " + ", ".join(
            f"{quoted(name)} ({count:,})" for name, count in splits.items()
        )
    say(line)
    if found.bad:
        name, reason = found.examples[0]
        say(
            f"scan: warning: {counted(found.bad, 'bad file')} skipped, "
            f"such as {quoted(name)} ({reason})"
        )
    if others := found.bad + found.ignored + found.left_out:
        say(f"scan: {SKIPPED} lists the {counted(others, 'entry', 'entries')} not in the table")
    for note in found.notes:
        say(f"scan: {note}")
    return asdict(found) | {
        "provenance": identity | {"folders": folder.survey(root, ours, job.splits).folders},
        "source": str(root),
        "table": table.id,
        "records": len(table),
        "bytes": table.bytes,
        "splits": splits,
        "classes": classes,
        "media": table.schema.payloads[0].media,
    }


def _scanned(job: Job) -> Table:
    scanned = read_json(Path(job.scan))
    table = Table(job.outdir.path / TABLE, Path(scanned["source"]))
    if table.id != scanned["table"]:
        raise FeedrateError(
            f"{quoted(table.path)} is not the scan's table. Run again with -R scan."
        )
    return table


def recode(job: Job) -> Receipt:
    from feedrate.sources.recode import recode as encode_anew

    images, _, side = job.encoding.partition("-")
    staging, start = job.outdir.recoded(job.encoding), time.perf_counter()
    short_side = int(side) if side else None
    table = encode_anew(_scanned(job), images, short_side, staging, staging / TABLE, job.threads)
    say(f"{job.encoding}: {counted(len(table), 'image')} encoded, {console.size(table.bytes)}")
    return {"seconds": time.perf_counter() - start}


def _table(job: Job) -> Table:
    if not job.recoded:
        return _scanned(job)
    staging = job.outdir.recoded(Variant.from_json(job.variant).encoding)
    return Table(staging / TABLE, staging)


def _work(job: Job) -> Path:
    return job.outdir.conversions / f"{job.storage}.{job.dataset}"


def _refusal(job: Job) -> Receipt:
    """What `prepare` left: empty, unless the format refused the data."""
    return read_json(job.receipt.with_name(f"{job.receipt.name.partition('.')[0]}.prepared.json"))


def prepare(job: Job) -> Receipt:
    variant = Variant.from_json(job.variant)
    where, how = (Path(job.folder), _work(job)), (variant.shard_size, variant.options)
    try:
        conversion = Conversion.prepare(_table(job), variant.format, *where, *how)
    except Unsupported as refusal:
        say(f"{job.dataset}: unsupported: {refusal}")
        return {"refused": str(refusal)}
    provenance = read_json(Path(job.scan))["provenance"]
    job.outdir.note_provenance(conversion.id, _work(job).name, provenance)
    return {}


def convert(job: Job) -> Receipt:
    if not _refusal(job):
        Conversion(_table(job), _work(job)).write_part(int(job.part), job.parts)
    return {}


def index(job: Job) -> Receipt:
    if not _refusal(job):
        Conversion(_table(job), _work(job)).write_indices()
    return {}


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
    cost = Conversion(table, _work(job)).finish()
    cost["write_s"] += sum(read_json(Path(path))["seconds"] for path in job.recoded)
    say(f"{job.dataset}: {counted(len(table), 'record')} verified in {quoted(job.folder)}")
    return receipt | cost
