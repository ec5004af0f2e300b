"""The steps from the source to the table. Each gives its receipt's content."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import feedrate
from feedrate import console, machine, usercode
from feedrate.console import counted, say
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, StorageError, Unsupported, quoted
from feedrate.pipeline import description, plan_file
from feedrate.pipeline.conversion_steps import existing_table, reading_of
from feedrate.pipeline.earlier_copies import latest_table
from feedrate.pipeline.estimate import check_and_estimate
from feedrate.pipeline.job_params import Receipt, ScanParams
from feedrate.pipeline.outdir import RELIST, SKIPPED, TABLE
from feedrate.pipeline.replacement import reading_note
from feedrate.pipeline.run import Run
from feedrate.records.table import Table
from feedrate.sources import demo, kinds
from feedrate.sources.copies import download_source, is_zip
from feedrate.sources.dependencies import Watch
from feedrate.sources.detection import detect
from feedrate.sources.folder import refuse_empty
from feedrate.sources.questions import asking_about
from feedrate.sources.reading import Reading, matches
from feedrate.sources.registry import AUTO, FOLDER, PYTHON, is_plain_folder, read_options
from feedrate.sources.scan import growth, unusual_pictures
from feedrate.sources.scan.holdout import Holdout
from feedrate.sources.scan.inventory import Inventory
from feedrate.sources.scan.list_folder import list_folder
from feedrate.sources.scan.parts import ScanResult, check_part, join_parts
from feedrate.storage import S3Path, locate
from feedrate.storage.cassandra_url import CASSANDRA


def _list_any_kind(job: ScanParams) -> tuple[Inventory, Receipt]:
    with asking_about(job.source.path, job.source.kind, job.source.options):
        return _list(job)


def _list(job: ScanParams) -> tuple[Inventory, Receipt]:
    source, work = job.source, job.outdir.listing
    shutil.rmtree(work, ignore_errors=True)
    kind = source.kind
    if kind == AUTO:
        kind, notes = detect(locate(source.path), source.options)
        for note in notes:
            say(f"scan: {note}")
    if is_plain_folder(kind, source.options, locate(source.path)):
        inventory = _list_plain_folder(job, work)
        summary = refuse_empty(locate(inventory.root), inventory.summary)
        say(f"scan: listed {counted(summary.files, 'image')}, {console.size(summary.bytes)}")
        return inventory, {"kind": kind, "downloaded": False}

    path = location = locate(source.path)
    if isinstance(path, S3Path):
        say(f"scan: downloading {quoted(path)}")
        wanted = partial(matches, pattern=source.options.get("files"))
        path = download_source(path, wanted, work / "mirror")
    reading = (
        Reading(work, source.options, url=source.path)
        if kind == CASSANDRA
        else reading_of(job, path)
    )
    reading.watch = watch = Watch(work)
    inventory = kinds.list_source(
        kind, reading, work, seed=source.seed, limit=source.limit, policy=source.policy
    )
    if kind == PYTHON or source.options.get("transforms"):
        for file in usercode.loaded_files():
            watch(file)
    is_copy = isinstance(location, S3Path) or kind == CASSANDRA or is_zip(location)
    if job.times_existing and inventory.record_count:
        with suppress(Unsupported):  # now, as `reading` still has its first pass over the shards
            existing_table(job, kind, reading)
    return inventory, {"kind": reading.kind, "downloaded": is_copy, "watched": watch.close()}


def _list_plain_folder(job: ScanParams, work: Path) -> Inventory:
    source = job.source
    if source.path:
        root, ours = locate(source.path), job.outdir.written_folders(map(locate, source.storages))
    else:
        root, ours = job.outdir.demo(source.seed), []
        demo.make_demo(root, demo.SUMMARY.files, source.seed, job.threads)
    splits = source.options.get("splits")
    return list_folder(root, work, seed=source.seed, limit=source.limit, splits=splits, ours=ours)


def _forget_if_asked(job: ScanParams) -> None:
    if job.overwrite:
        job.outdir.known.unlink(missing_ok=True)


def list_source(job: ScanParams) -> Receipt:
    _forget_if_asked(job)
    inventory, receipt = _list_any_kind(job)
    if not inventory.record_count:  # the join raises, and says why there is none
        _join(job, inventory, parts=0)
    summary = inventory.summary
    if receipt["downloaded"]:  # no dataset may point at our own download
        summary = replace(summary, loose=False)
    line, seconds = check_and_estimate(
        Run.from_json(plan_file.load(job.outdir, job.is_module), summary)
    )
    if line:
        say(f"feedrate: {line}")
        console.expect(seconds)
    return receipt | {"survey": summary.to_json()}


@contextmanager
def _listed(job: ScanParams) -> Iterator[Inventory]:
    """After an error the user will mend the source, so the next run must list it again."""
    try:
        yield replace(Inventory.read(job.outdir.listing), known=job.outdir.known)
    except FeedrateError as error:
        if not isinstance(error, StorageError):
            (job.outdir.listing / RELIST).touch()
        raise


def scan_part(job: ScanParams) -> Receipt:
    threads = 1 if job.cluster else math.ceil(machine.cores() / job.parts)
    with _listed(job) as inventory:
        check_part(inventory, job.part, job.parts, job.source.policy, threads)
    return {}


def _join(job: ScanParams, inventory: Inventory, parts: int) -> ScanResult:
    # Snakemake deletes a failed job's outputs, and an error may point at `skipped.csv`.
    table, skipped = job.outdir.output(TABLE), job.outdir.state / SKIPPED
    fraction = job.source.options.get("val_fraction")
    holdout = Holdout(fraction, job.outdir.state / "held_out.npz") if fraction else None
    return join_parts(inventory, parts, table, skipped, job.source.policy, job.threads, holdout)


def _published(job: ScanParams, kind: str, scanned: Table) -> dict[str, Any]:
    """For `dataset.json`, which is shared. So it has no path, and nothing that a date changes."""
    transforms = job.source.options.get("transforms") or ()
    return {
        "source": {"kind": kind, "fingerprint": scanned.id},
        "limit": job.source.limit,
        "seed": job.source.seed,
        "transforms": [text.rpartition("/")[2] for text in transforms],
        "feedrate": feedrate.__version__,
    }


def scan(job: ScanParams) -> Receipt:
    from feedrate.pipeline.overview import overview  # which loads Pillow

    if job.listing:
        listing = read_json(Path(job.listing))
        with _listed(job) as inventory:
            result = _join(job, inventory, job.parts)
    else:
        listing, work = {"kind": FOLDER, "downloaded": False}, job.outdir.state / "scan"
        _forget_if_asked(job)
        try:
            inventory = replace(_list_plain_folder(job, work), known=job.outdir.known)
            result = _join(job, inventory, parts=0)
        finally:
            shutil.rmtree(work, ignore_errors=True)
    shutil.move(job.outdir.state / SKIPPED, job.outdir.output(SKIPPED))
    table, summary = result.table, inventory.summary
    keeps_order = job.overwrite or table.schema.tiling
    if not keeps_order and (earlier := latest_table(job.outdir, job.identity)):
        table = growth.follow(table, earlier, inventory.labels_are_names)
    job.outdir.seal(TABLE, SKIPPED)

    receipt = description.facts(table, is_plain_folder=inventory.layout is not None) | {
        "found": inventory.found,
        "bad": result.bad,
        "ignored": result.ignored,
        "left_out": result.left_out,
        "examples": result.examples,
        "video_frames": result.video_frames,
        "notes": [
            *result.notes,
            *description.workload_notes(table.schema),
            *unusual_pictures.notes(table.schema),
        ],
    }
    for line in description.lines(receipt, table, read_options(job.source.options)):
        say(f"scan: {line}")
    return receipt | {
        "kind": listing["kind"],
        "downloaded": listing["downloaded"],
        "root": inventory.root,
        "staging": table.staging and str(table.staging),
        "provenance": job.identity
        | {"folders": summary.folders, "reading": reading_note(listing["kind"])},
        "published": _published(job, listing["kind"], result.table),
        "source": job.source.path or inventory.root,
        "source_files": max(summary.files, len(table)),
        "source_bytes": summary.bytes,
        "loose": summary.loose and not listing["downloaded"],
        "overview": overview(table),
    }
