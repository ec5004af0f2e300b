"""The steps that measure. Each runs alone on the machine."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from feedrate.bench.cells import PRESETS, Cell
from feedrate.bench.session import Session
from feedrate.bench.trials import TrialLog, environment
from feedrate.console import say
from feedrate.durable import fingerprint, read_json
from feedrate.formats.claim import is_in_place
from feedrate.pipeline.job import Job
from feedrate.pipeline.outdir import FINAL, trials_name


def _session(job: Job, name: str, copies: Iterable[dict[str, Any]], data: Any) -> Session:
    timing = (job.loaders, job.workloads, job.batch_size, job.seed, job.preset)
    log = TrialLog(job.outdir.output(trials_name(name)), fingerprint(data, timing, environment()))
    folders = {(copy["storage"], copy["format"]): Path(copy["folder"]) for copy in copies}
    return Session(
        log, folders, job.preset, job.seed, float(os.environ.get("FEEDRATE_TIMEOUT", 300))
    )


def _faults(log: TrialLog) -> list[str]:
    return [
        f"{row['format']} + {row['loader']}, {row['workload']}: {row['status']}: {row['reason']}"
        for row in log.faults
    ]


def bench(job: Job) -> dict[str, Any]:
    copies = [read_json(Path(path)) for path in job.conversions]
    data = [(copy["storage"], copy["folder"], copy.get("writing")) for copy in copies]
    session = _session(job, job.format, copies, data)
    shared = {"format": job.format, "batch_size": job.batch_size}
    for copy in copies:
        cells = [
            Cell(
                storage=copy["storage"],
                loader=loader,
                workload=workload,
                tuned=bool(PRESETS[job.preset].tuning_s),
                **shared,
            )
            for workload in job.workloads
            for loader in job.loaders
        ]
        if "refused" in copy:
            for cell in cells:
                session.refuse(cell, copy["refused"])
        else:
            session.measure(cells)
    return {"copies": copies, "faults": _faults(session.log)}


def final(job: Job) -> dict[str, Any]:
    """The formats were timed one after the other. Here their leaders take turns."""
    from feedrate.pipeline.report_steps import gather
    from feedrate.report.recommendation import finalists
    from feedrate.report.summary import summarise

    trials, copies = gather(job, with_final=False)
    there = {
        key: copy
        for key, copy in copies.items()
        if "seal" in copy and is_in_place(Path(copy["folder"]), copy["seal"])
    }
    rows = [row for row in summarise(trials, copies) if (row["storage"], row["format"]) in there]
    cells = {Cell.from_columns(row): row["settings"] for row in finalists(rows)}
    session = _session(job, FINAL, there.values(), [trials, [cell.id for cell in cells]])
    if cells:
        say(f"final: {', '.join(f'{cell.format} + {cell.loader}' for cell in cells)}")
    session.time(cells, FINAL, PRESETS[job.preset].final_rounds)
    return {"faults": _faults(session.log)}
