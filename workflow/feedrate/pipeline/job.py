"""One Snakemake job: runs a step, and writes its receipt."""

import errno
import json
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from feedrate.console import divert_to_log, say
from feedrate.durable import write_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.pipeline.outdir import Outdir

Job = SimpleNamespace  # what `Run.job` describes, with `outdir`, `receipt` and `threads`

_MODULES = {
    **dict.fromkeys(("scan", "recode"), "conversion_steps"),
    **dict.fromkeys(("prepare", "convert", "index", "verify"), "conversion_steps"),
    **dict.fromkeys(("bench", "final"), "timed_steps"),
    **dict.fromkeys(("aggregate", "report"), "report_steps"),
}


def main(step: str, description: str, receipt: str, log: str, threads: str = "1") -> int:
    job = Job(**json.loads(description), receipt=Path(receipt), threads=int(threads))
    job.outdir = Outdir(Path(job.outdir))
    try:
        divert_to_log(Path(log))
        job.outdir.lock("jobs", shared=True)
        # Receipts with other tokens describe what this job is about to replace.
        token = job.receipt.name.partition(".")[0]
        for other in job.receipt.parent.iterdir():
            if not other.name.lstrip(".").startswith(f"{token}."):
                other.unlink(missing_ok=True)
        function = getattr(import_module(f"feedrate.pipeline.{_MODULES[step]}"), step)
        write_json(job.receipt, function(job))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        line = f"feedrate: {describe(error)}"
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            line += ". Make room and run the same command: finished shards are kept."
        elif not isinstance(error, FeedrateError):
            with suppress(OSError):
                traceback.print_exc()
            line += f" (in {step}; see {quoted(log)})"
        say(line)
        with suppress(OSError), open(job.outdir.errors, "a", errors="backslashreplace") as errors:
            errors.write(line + "\n")
        return 1
    return 0
