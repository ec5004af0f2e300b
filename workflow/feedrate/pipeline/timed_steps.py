"""The steps that measure. Each runs alone on the machine."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from feedrate.bench.cells import Cell, copy_key, copy_name, describe
from feedrate.bench.plan import Brief
from feedrate.bench.runner import Runner
from feedrate.bench.session import Session
from feedrate.bench.trials import TrialLog, environment, other_load
from feedrate.bench.usage import BUSY
from feedrate.config import TIMEOUT_S
from feedrate.console import say
from feedrate.durable import fingerprint, read_json
from feedrate.formats.claim import is_in_place
from feedrate.pipeline.job import Job
from feedrate.pipeline.outdir import FINAL, trials_name


def _runner(job: Job, name: str, copies: Iterable[dict[str, Any]], data: Any) -> Runner:
    log = TrialLog(
        job.outdir.output(trials_name(name)), fingerprint(data, job.brief, environment())
    )
    folders = {copy_key(copy): Path(copy["folder"]) for copy in copies}
    timeout = float(os.environ.get("FEEDRATE_TIMEOUT", TIMEOUT_S))
    return Runner(log, folders, Brief(**job.brief), timeout)


def _close(log: TrialLog) -> dict[str, Any]:
    if (load := other_load(log.rows)) > BUSY:
        say(f"warning: other programs used {load:.0%} of the processors during these trials")
    faults = (f"{describe(row)}: {row['status']}: {row['reason']}" for row in log.faults)
    return {"faults": [*dict.fromkeys(faults)]}


def bench(job: Job) -> dict[str, Any]:
    copies = [read_json(Path(path)) for path in job.conversions]
    data = [(copy_key(copy), copy["folder"], copy.get("writing")) for copy in copies]
    runner = _runner(job, job.format, copies, data)
    session = Session(runner)
    for copy in (copy for copy in copies if "refused" in copy):
        session.refuse(copy_key(copy), copy["images"], copy["refused"])
    session.measure({copy_key(copy): copy["images"] for copy in copies if "refused" not in copy})
    return {"copies": copies, **_close(runner.log)}


def final(job: Job) -> dict[str, Any]:
    """The formats were timed one after the other. Here their leaders take turns."""
    from feedrate.pipeline.report_steps import gather
    from feedrate.report.levelling import undecided
    from feedrate.report.recommendation import finalists
    from feedrate.report.summary import summarise

    trials, copies = gather(job, with_final=False)
    there = {
        key: copy
        for key, copy in copies.items()
        if "seal" in copy and is_in_place(Path(copy["folder"]), copy["seal"])
    }
    summary = summarise(trials, copies, job.brief["cache"])
    rows = finalists([row for row in summary if copy_key(row) in there])
    cells = {Cell.from_columns(row): row["settings"] for row in rows}
    runner = _runner(job, FINAL, there.values(), [trials, [cell.id for cell in cells]])
    if rows:
        say("final: " + ", ".join(f"{copy_name(row)} + {row['loader']}" for row in rows))
    Session(runner).final(cells, undecided)
    return _close(runner.log)
