"""The job that reads any source other than a plain folder of images, whole and in one pass."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from feedrate.console import say
from feedrate.durable import read_json, write_json
from feedrate.errors import Unsupported, quoted
from feedrate.formats import EXISTING
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import SKIPPED, TABLE
from feedrate.records.table import Table
from feedrate.sequences import in_order
from feedrate.sources import kinds
from feedrate.sources.detection import is_file
from feedrate.sources.folder import Survey
from feedrate.sources.listing import walk
from feedrate.sources.reading import Reading, matches
from feedrate.sources.skipped import Policy
from feedrate.sources.watching import Watch
from feedrate.storage import AT_ONCE, S3Path, download, locate

_MIRROR = "mirror"


def _mirrored(source: S3Path, pattern: str | None, folder: Path) -> Path:
    """The libraries that read these kinds need files."""
    say(f"scan: downloading {quoted(source)}")
    if is_file(source):
        download(source, folder / source.name)
        return folder / source.name
    paths = (e.path for e in walk(source) if not e.path.endswith("/") and (e.size or not e.skip))
    wanted = (path for path in paths if matches(path, pattern))
    folder.mkdir(parents=True)
    for _ in in_order(lambda path: download(source / path, folder / path), wanted, AT_ONCE):
        pass
    return folder


def _reading(job: Job, path: Path) -> Reading:
    ours = job.outdir.written_folders(map(locate, job.locations))
    if path.is_relative_to(job.outdir.state):
        ours = []
    elif not path.is_relative_to(job.outdir.path):
        ours.append(job.outdir.path)
    return Reading(path, job.options, (*ours,))


def as_they_stand(job: Job, kind: str, reading: Reading | None = None) -> Table:
    """The table of the user's shards in their own order. It is made once for a listing."""
    from feedrate.sources.kinds import shards

    work = job.outdir.listing / EXISTING
    if (about := kinds.KINDS[kind]).companion != EXISTING:
        raise Unsupported(f"the source is {about.words}, and not shards")
    if isinstance(source := locate(job.source), S3Path):
        raise Unsupported("shards are timed as they stand only on a disk")
    lock = job.outdir.lock(EXISTING)  # each storage has a job that asks for it
    try:
        if (made := read_json(work / "made.json")) is None:
            made = {"refused": ""}
            try:
                shards.as_they_stand(kind, reading or _reading(job, source), work, job.limit)
            except Unsupported as refusal:
                made["refused"] = str(refusal)
            write_json(work / "made.json", made)
    finally:
        os.close(lock)
    if made["refused"]:
        raise Unsupported(made["refused"])
    return Table(work / TABLE)


def read_whole(job: Job, kind: str) -> tuple[Survey, Receipt]:
    work, source = job.outdir.listing, locate(job.source)
    shutil.rmtree(work, ignore_errors=True)
    path = source
    if isinstance(path, S3Path):
        path = _mirrored(path, job.options.get("files"), work / _MIRROR)
    reading = _reading(job, path)
    reading.watch = watch = Watch(work)
    policy = Policy(job.on_bad_sample, job.max_bad_percent)
    how = {"seed": job.seed, "limit": job.limit, "policy": policy, "threads": job.threads}
    _, spooled = kinds.scan(kind, reading, work, work / TABLE, work / SKIPPED, **how)

    if job.stands:  # now, while `reading` remembers its survey of the shards
        with suppress(Unsupported):
            as_they_stand(job, kind, reading)

    table = spooled.table
    records = len(table) + spooled.left_out
    largest = max(table.schema.payloads, key=lambda f: table.field_bytes[f.name], default=None)
    loose = bool(largest and next(table.column(f"{largest.key}.offset")) is None) and path == source
    size = max(1, table.bytes * records // len(table))
    found = {name: value for name, value in vars(spooled).items() if name != "table"}
    found |= {"notes": reading.notes, "found": reading.found, "kind": kind}
    found |= {"root": str(table.root), "staging": str(table.staging), "downloaded": path != source}
    survey = Survey(table.id, records, size, {"": records}, spooled=True, loose=loose)
    return survey, {"found": found, "watched": watch.close()}
