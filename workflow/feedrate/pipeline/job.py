"""One Snakemake job: runs a step, and writes its receipt."""

import errno
import json
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from feedrate import machine
from feedrate.console import divert_to_log, say
from feedrate.durable import write_json, write_text
from feedrate.errors import FeedrateError, describe, log_traceback, quoted
from feedrate.pipeline import handover
from feedrate.pipeline.outdir import Outdir

Job = SimpleNamespace  # what `Run.job` describes, with `outdir`, `receipt` and `threads`

Receipt = dict[str, Any]
_MODULES = {
    **dict.fromkeys(("list_source", "scan_part", "scan"), "scan_steps"),
    **dict.fromkeys(("recode", "prepare", "convert", "index"), "conversion_steps"),
    **dict.fromkeys(("verify_part", "verify"), "conversion_steps"),
    **dict.fromkeys(("bench", "final"), "timed_steps"),
    "diagnose": "diagnosis_step",
    "profile": "profile_step",
    **dict.fromkeys(("aggregate", "report"), "report_steps"),
}


def _clear_other_receipts(receipt: Path) -> None:
    """Receipts with other tokens describe what this job is about to replace."""
    token = receipt.name.partition(".")[0]
    for other in receipt.parent.iterdir():
        if not other.name.lstrip(".").startswith(f"{token}."):
            other.unlink(missing_ok=True)


def _complaint(error: Exception, step: str, log: str) -> str:
    line = f"feedrate: {describe(error)}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{line}. Make room and run the same command: finished shards are kept."
    if isinstance(error, FeedrateError):
        return line
    log_traceback()
    return f"{line} (in {step}; see {quoted(log)})"


def main(step: str, description: str, receipt: str, log: str, threads: str = "1") -> int:
    job = Job(**json.loads(description), receipt=Path(receipt), threads=int(threads))
    job.outdir = Outdir(Path(job.outdir))
    if job.cluster:  # where a job has what SLURM gave it, which may be a whole node
        job.threads = machine.cores() if step in ("list_source", "recode") else job.threads
    name = f"{job.receipt.parent.name}.{job.receipt.stem}"
    # A cancelled or preempted job clears up after itself.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        divert_to_log(Path(log), job.outdir.said / name if job.cluster else None)
        job.outdir.lock("jobs", shared=True)
        if job.cluster:
            handover.load()
        (job.outdir.errors / name).unlink(missing_ok=True)  # that of an earlier attempt
        _clear_other_receipts(job.receipt)
        function = getattr(import_module(f"feedrate.pipeline.{_MODULES[step]}"), step)
        write_json(job.receipt, function(job))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        say(line := _complaint(error, step, log))
        with suppress(OSError):
            write_text(job.outdir.errors / name, line)
        return 1
    return 0
