"""The steps from the source to the table. Each gives its receipt's content."""

import shutil
from pathlib import Path
from typing import Any

from feedrate import console
from feedrate.console import counted, say
from feedrate.errors import FeedrateError, StorageError, quoted
from feedrate.pipeline import admission, handover
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import RELIST, SKIPPED, TABLE
from feedrate.pipeline.run import Run
from feedrate.records.table import Table
from feedrate.sources import demo
from feedrate.sources import scan as scanning
from feedrate.storage import Location, locate


def _root(job: Job) -> Location:
    return locate(job.source or job.outdir.demo(job.seed))


def _listing(job: Job) -> dict[str, Any]:
    """How to list the source, once it is there."""
    if not job.source:
        demo.make_demo(job.outdir.demo(job.seed), demo.SURVEY.files, job.seed, job.threads)
    ours = job.outdir.written_folders(map(locate, job.locations)) if job.source else []
    return {"seed": job.seed, "splits": job.splits, "ours": ours}


def _examining(job: Job) -> dict[str, Any]:
    return {key: vars(job)[key] for key in ("limit", "on_bad_sample", "threads")}


def list_source(job: Job) -> Receipt:
    survey = scanning.list_source(_root(job), job.outdir.listing, **_listing(job))
    say(f"scan: listed {counted(survey.files, 'image')}, {console.size(survey.bytes)}")
    if line := admission.admit(Run.from_json(handover.load(), survey)):
        say(f"feedrate: {line}")
    return {"survey": survey.to_json()}


def scan_part(job: Job) -> Receipt:
    scanning.scan_part(_root(job), job.outdir.listing, int(job.part), job.parts, **_examining(job))
    return {}


def _scanned(job: Job, table: Path, skipped: Path) -> scanning.Scanned:
    options = _examining(job) | {"max_bad_percent": job.max_bad_percent}
    if not job.parts:
        return scanning.scan_folder(_root(job), table, skipped, **_listing(job), **options)
    try:
        return scanning.join_parts(
            _root(job), job.outdir.listing, job.parts, table, skipped, **options
        )
    except FeedrateError as error:
        if not isinstance(error, StorageError):  # the user will mend the source
            (job.outdir.listing / RELIST).touch()
        raise


def scan(job: Job) -> Receipt:
    # Snakemake deletes a failed job's outputs, and an error may point at this list.
    skipped, table_path = job.outdir.state / SKIPPED, job.outdir.output(TABLE)
    found = _scanned(job, table_path, skipped)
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
    return {key: value for key, value in vars(found).items() if key != "survey"} | {
        "provenance": identity | {"folders": found.survey.folders},
        "source": str(_root(job)),
        "source_files": max(found.survey.files, len(table)),
        "source_bytes": found.survey.bytes,
        "table": table.id,
        "records": len(table),
        "bytes": table.bytes,
        "splits": splits,
        "classes": classes,
        "media": table.schema.payloads[0].media,
    }
