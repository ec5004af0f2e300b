"""The steps from the source to the table. Each gives its receipt's content."""

import shutil
from pathlib import Path
from typing import Any

from feedrate import console
from feedrate.console import counted, say
from feedrate.durable import copy, read_json
from feedrate.errors import FeedrateError, StorageError
from feedrate.pipeline import admission, description, handover
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import RELIST, SKIPPED, TABLE
from feedrate.pipeline.run import Run
from feedrate.pipeline.spooling import read_whole
from feedrate.records.table import Table
from feedrate.sources import demo, kinds
from feedrate.sources import scan as scanning
from feedrate.sources.detection import detect
from feedrate.sources.folder import Survey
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
    kind, receipt = job.kind, dict[str, Any]()
    if kind == kinds.AUTO:
        kind, _ = detect(_root(job), job.options.get("files"))
    if kinds.is_spooled(kind, job.options):
        survey, receipt = read_whole(job, kind)
    else:
        survey = scanning.list_source(_root(job), job.outdir.listing, **_listing(job))
        say(f"scan: listed {counted(survey.files, 'image')}, {console.size(survey.bytes)}")
    if line := admission.admit(Run.from_json(handover.load(), survey)):
        say(f"feedrate: {line}")
    return receipt | {"survey": survey.to_json()}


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


def _from_the_listing(job: Job, table: Path, skipped: Path) -> Receipt | None:
    """Where the job that listed the source has made the table."""
    listed = read_json(Path(job.listing)) if job.listing else {}
    if "found" not in listed:
        return None
    for name, target in ((TABLE, table), (SKIPPED, skipped)):
        copy(job.outdir.listing / name, target.parent, target.name)
    return listed["found"] | {"survey": Survey.from_json(listed["survey"])}


def scan(job: Job) -> Receipt:
    from feedrate.pipeline.overview import overview  # which loads Pillow

    # Snakemake deletes a failed job's outputs, and an error may point at this list.
    skipped, table_path = job.outdir.state / SKIPPED, job.outdir.output(TABLE)
    found = _from_the_listing(job, table_path, skipped) or {
        **vars(_scanned(job, table_path, skipped)),
        "root": str(_root(job)),
    }
    shutil.move(skipped, job.outdir.output(SKIPPED))
    job.outdir.seal(TABLE, SKIPPED)

    survey, staging = found.pop("survey"), found.get("staging")
    table = Table(table_path, locate(found["root"]), staging and Path(staging))
    receipt = found | description.facts(table, survey.spooled)
    receipt["notes"] = [*receipt["notes"], *description.workload_notes(table.schema)]
    for line in description.lines(receipt, table, kinds.view_of(job.options)):
        say(f"scan: {line}")
    return receipt | {
        "provenance": job.identity | {"folders": survey.folders},
        "source": str(_root(job)),
        "source_files": max(survey.files, len(table)),
        "source_bytes": survey.bytes,
        "loose": survey.loose,
        "overview": overview(table),
    }
