"""The step `write`."""

import csv
import io
import os
from pathlib import Path

from feedrate.bench.cells import FAULTS
from feedrate.bench.writing.session import time_writing
from feedrate.config import TIMEOUT_S
from feedrate.durable import write_text
from feedrate.pipeline.conversion_steps import scanned_table
from feedrate.pipeline.job_params import Receipt, WriteParams
from feedrate.pipeline.outdir import WRITE, WRITES
from feedrate.report.writes import COLUMNS, summarise_writes
from feedrate.spreadsheets import guarded


def write(job: WriteParams) -> Receipt:
    trials = time_writing(
        table=scanned_table(job),
        formats=job.formats,
        storages={name: Path(path) for name, path in job.storages.items()},
        rounds=job.rounds,
        work=job.outdir.state / WRITE,
        timeout=float(os.environ.get("FEEDRATE_TIMEOUT", TIMEOUT_S)),
    )
    rows, text = summarise_writes(trials), io.StringIO()
    csv.writer(text).writerows([COLUMNS, *([*map(guarded, row.values())] for row in rows)])
    write_text(job.outdir.output(WRITES), text.getvalue())
    job.outdir.seal(WRITES)
    faults = (row for row in rows if row["status"] in FAULTS)
    lines = (f"writing {r['format']} + {r['writer']}: {r['status']}: {r['reason']}" for r in faults)
    return {"rows": rows, "faults": [*dict.fromkeys(lines)]}
