"""One Snakemake job: runs a step, and writes its receipt."""

import errno
import json
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

from feedrate import machine
from feedrate.bench.isolation import start_fork_server
from feedrate.bench.plan import BenchOptions
from feedrate.console import LIVE, divert_to_log, say, status
from feedrate.durable import write_json, write_text
from feedrate.errors import FeedrateError, SourceChanged, describe, log_traceback, quoted
from feedrate.pipeline import plan_file
from feedrate.pipeline.job_params import from_json
from feedrate.pipeline.outdir import Outdir, clear_other_receipts

# A job imports only the module of its own step.
_STEPS = {
    "scan_steps": ("list_source", "scan_part", "scan"),
    "conversion_steps": (
        *("recode", "prepare", "convert", "index", "verify_part", "verify"),
        *("convert_all", "dataset"),
    ),
    "transform_step": ("try_transform",),
    "timed_steps": ("bench",),
    "ranked_steps": ("final", "diagnose", "profile"),
    "write_step": ("write",),
    "report_steps": ("aggregate", "report"),
}


def _error_line(error: Exception, step: str, log: str) -> str:
    line = f"feedrate: {describe(error)}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{line}. Make room and run the same command: finished shards are kept."
    if isinstance(error, FeedrateError):
        return line
    log_traceback()
    return f"{line} (in {step}; see {quoted(log)})"


def main(step: str, params_json: str, receipt: str, log: str, threads: str = "1") -> int:
    params = json.loads(params_json) | {"receipt": receipt, "threads": int(threads)}
    outdir, cluster = from_json(Outdir, params["outdir"]), params["cluster"]
    if cluster and step in ("list_source", "recode"):  # SLURM may have given it a whole node
        params["threads"] = machine.cores()
    error_file = outdir.error(Path(receipt))
    # A cancelled or preempted job clears up after itself.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        relayed = cluster or LIVE in os.environ
        divert_to_log(Path(log), outdir.messages / error_file.name if relayed else None)
        status(step.replace("_", " "), plain=False)
        outdir.lock("jobs", shared=True)
        # Without locks, or after a wait in the queue, a later run may be at work.
        plan_file.load(outdir, params["is_module"])
        error_file.unlink(missing_ok=True)  # that of an earlier attempt
        clear_other_receipts(Path(receipt))
        if step in ("bench", "diagnose"):  # its imports take longer than the step's own
            start_fork_server(BenchOptions(**params["options"]).libraries)
        module = next(module for module, steps in _STEPS.items() if step in steps)
        function = getattr(import_module(f"feedrate.pipeline.{module}"), step)
        write_json(Path(receipt), function(from_json(get_type_hints(function)["job"], params)))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if isinstance(error, SourceChanged):  # perhaps with the same size and dates
            outdir.known.unlink(missing_ok=True)
        line = _error_line(error, step, log)
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)  # into the log
        try:
            write_text(error_file, line)  # the run ends with it, once for all jobs that agree
        except OSError:
            is_told = False
        else:
            is_told = not params["is_module"]  # whose run is not ours to end
        if not is_told:
            say(line)
        return 1
    return 0
