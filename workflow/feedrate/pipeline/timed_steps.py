"""The steps that measure. Each runs alone on its nodes, and alone on the storage."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from feedrate import console, machine
from feedrate.bench.cells import Cell, CopyKey, copy_key, copy_name, describe
from feedrate.bench.plan import Brief
from feedrate.bench.runner import Runner
from feedrate.bench.session import Session
from feedrate.bench.staging import Staged, stage
from feedrate.bench.team import Order, Team
from feedrate.bench.trials import TrialLog, environment, hardware, other_load
from feedrate.bench.usage import BUSY
from feedrate.config import TIMEOUT_S
from feedrate.console import say
from feedrate.durable import fingerprint, read_json
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats.claim import is_in_place
from feedrate.pipeline import description
from feedrate.pipeline.guards import check_outside
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import FINAL, TABLE, trials_name
from feedrate.plugins import environments
from feedrate.plugins.registry import plugins
from feedrate.records.table import Table
from feedrate.records.windows import View
from feedrate.storage import Location, locate
from feedrate.storage.scratch import Scratch

Copy = dict[str, Any]  # the receipt of a conversion


def _windows(job: Job) -> dict[str, Any]:
    if read_json(Path(job.scan)).get("noun") != "frame":
        return {}
    return description.windows(Table(job.outdir.path / TABLE), View(**job.brief["view"]))


def brief_of(job: Job, copies: Iterable[Copy]) -> Brief:
    """Training reads the whole source, whatever `limit` leaves for the benchmark."""
    scanned, view = read_json(Path(job.scan)), View(**job.brief["view"])
    files, frames = scanned["source_files"], view.frames * (scanned.get("noun") == "frame")
    sizes = {c["images"]: files * c["record_bytes"] for c in copies if "record_bytes" in c}
    brief = Brief(**job.brief).for_samples(scanned["bytes"] / scanned["records"], frames)
    return brief.on_a_machine(machine.memory(), sizes)


def _stage(copy: Copy, staged: Staged, keepers: Team | None) -> None:
    """Notes in `copy` how it went."""
    original = locate(copy["folder"])
    try:
        if not keepers:
            copy["stage_s"] = stage(original, staged)
        elif (done := keepers.run([Order(stage, (original, staged), None)] * keepers.size)).value:
            copy["stage_s"] = max(done.value)
        else:
            raise (Unsupported if done.status == "unsupported" else FeedrateError)(done.reason)
    except Unsupported as refusal:
        copy["refused"] = str(refusal)
    else:
        say(f"{copy['storage']}: {copy_name(copy)} staged in {console.duration(copy['stage_s'])}")


@contextmanager
def runner_of(job: Job, name: str, brief: Brief, copies: list[Copy], data: Any) -> Iterator[Runner]:
    loaders = map(environments.state, filter(None, map(plugins().get, brief.loaders)))
    conditions = fingerprint(
        data, job.brief, job.code, hardware(environment(brief.device)), *loaders
    )
    log = TrialLog(job.outdir.output(trials_name(name)), conditions, brief.device)
    timeout = float(os.environ.get("FEEDRATE_TIMEOUT", TIMEOUT_S))
    folders: dict[CopyKey, Location | Staged] = {copy_key(c): locate(c["folder"]) for c in copies}
    to_stage = [c for c in copies if c["storage"] in job.scratches and "refused" not in c]
    with ExitStack() as stack:
        keepers = None  # one on each node, whose copy lasts as long as it does
        if to_stage and brief.nodes > 1:
            keepers = stack.enter_context(closing(Team(brief.nodes, brief.nodes, True, timeout)))
        source = locate(read_json(Path(job.scan))["source"])
        for copy in to_stage:
            scratch, owner = Scratch(job.scratches[copy["storage"]]), fingerprint(job.outdir.path)
            check_outside(source, {f"storage {copy['storage']}": scratch.here().resolve()})
            folders[copy_key(copy)] = staged = Staged(scratch, owner, ".".join(copy_key(copy)))
            _stage(copy, staged, keepers)
        yield stack.enter_context(closing(Runner(log, folders, brief, timeout)))


def still_there(copies: dict[CopyKey, Copy]) -> set[CopyKey]:
    return {
        key
        for key, copy in copies.items()
        if "seal" in copy and is_in_place(locate(copy["folder"]), copy["seal"])
    }


def _close(log: TrialLog) -> Receipt:
    if (load := other_load(log.rows)) > BUSY:
        say(f"warning: other programs used {load:.0%} of the processors during these trials")
    faults = (f"{describe(row)}: {row['status']}: {row['reason']}" for row in log.faults)
    return {"faults": [*dict.fromkeys(faults)]}


def bench(job: Job) -> Receipt:
    copies = [read_json(Path(path)) for path in job.conversions]
    originals = [copy for copy in copies if copy["storage"] == job.staged_from]
    copies += [copy | {"storage": name} for name in job.scratches for copy in originals]
    data = [(copy_key(copy), copy["folder"], copy.get("writing")) for copy in copies]
    brief = brief_of(job, copies)
    with runner_of(job, job.format, brief, copies, [data, job.scratches]) as runner:
        session = Session(runner)
        for copy in (copy for copy in copies if "refused" in copy):
            session.refuse(copy_key(copy), copy["images"], copy["refused"])
        session.measure({copy_key(c): c["images"] for c in copies if "refused" not in c})
    return {"copies": copies, "cache": brief.cache, "windows": _windows(job), **_close(runner.log)}


def final(job: Job) -> Receipt:
    """The formats were timed one after the other. Here their leaders take turns."""
    from feedrate.pipeline.report_steps import gather
    from feedrate.report.levelling import undecided
    from feedrate.report.recommendation import finalists
    from feedrate.report.summary import summarise

    trials, copies, cache = gather(job, with_final=False)
    there = still_there(copies)
    rows = finalists([row for row in summarise(trials, copies, cache) if copy_key(row) in there])
    needed = [copies[key] for key in dict.fromkeys(map(copy_key, rows))]
    data = [trials, [row["cell"] for row in rows]]
    with runner_of(job, FINAL, brief_of(job, copies.values()), needed, data) as runner:
        rows = [row for row in rows if "refused" not in copies[copy_key(row)]]
        if rows:
            pairs = dict.fromkeys(f"{copy_name(row)} + {row['loader']}" for row in rows)
            say(f"final: {', '.join(pairs)}")
        Session(runner).final({Cell.from_columns(r): r["settings"] for r in rows}, undecided)
    return _close(runner.log)
