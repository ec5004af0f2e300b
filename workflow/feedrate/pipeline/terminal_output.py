"""What Snakemake's own process shows: what matters of its log, and the last lines."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from feedrate import console
from feedrate.bench.cells import copy_name
from feedrate.console import say
from feedrate.durable import read_json
from feedrate.errors import quoted
from feedrate.pipeline.outdir import REPORT
from feedrate.pipeline.run import Run
from feedrate.records.filenames import MANIFEST

# These would bury our own progress, and no option hides only them.
_ROUTINE = re.compile(
    "Assuming unrestricted|Building DAG|Using shell|Provided |Rules claiming more|Job stats:"
    "|Conda environments: ignored|Updating checkpoint|DAG of jobs will|No job memory"
    "|Select jobs to execute|Execute |Finished jobid|Complete log|Elapsed time"
)
_AFTER_A_FAILURE = re.compile(
    r"Exiting because a job execution failed|Removing output files of failed job"
    r"|WorkflowError:\s+At least one job did not complete"
)
_OUR_COMMAND = re.compile(r"CalledProcessError.*feedrate/pipeline/launch\.py", re.DOTALL)


class FailedJobs(logging.Filter):
    """Notes our jobs that fail. `show_last_lines` says why, in place of Snakemake's tracebacks."""

    def __init__(self, receipts: Path) -> None:
        super().__init__()
        self._receipts = receipts
        self.reports: dict[Path, str] = {}  # by receipt, what is known from outside the job

    def filter(self, record: logging.LogRecord) -> bool:
        from snakemake.logging import LogEvent

        details = vars(record)
        if details.get("event") == LogEvent.JOB_ERROR:
            for receipt in map(Path, details["output"][:1]):
                if receipt.is_relative_to(self._receipts):
                    self.reports[receipt] = (
                        f"feedrate: the job {details['rule_name']} ended with no message, as when "
                        f"it is killed for its memory or time. See {' and '.join(details['log'])}."
                    )
        return True

    def is_shown(self, record: logging.LogRecord) -> bool:
        from snakemake.logging import LogEvent

        if vars(record).get("event") in (LogEvent.PROGRESS, LogEvent.WORKFLOW_STARTED):
            return False
        text = str(record.msg)
        explained = _OUR_COMMAND.search(text) or (self.reports and _AFTER_A_FAILURE.match(text))
        return not (explained or _ROUTINE.match(text))


def filter_log(receipts: Path, before_a_line: Callable[[], None] | None) -> FailedJobs:
    """Only on the terminal. Snakemake's log file keeps everything."""
    from snakemake.logging import logger

    logger.addFilter(failed := FailedJobs(receipts))
    for handler in logger.handlers:
        is_file = isinstance(handler, logging.FileHandler)
        if isinstance(handler, logging.StreamHandler) and not is_file:
            handler.addFilter(failed.is_shown)
            if before_a_line:
                handler.addFilter(lambda _: before_a_line() or True)
    return failed


def faults(run: Run) -> list[str]:
    receipts = (
        read_json(Path(path)) or {}
        for path in (*run.bench.required, *run.bench.required_final, *run.bench.required_write)
    )
    copies = (read_json(Path(path)) or {} for path in run.convert.verified(*run.converted))
    failed = [f"{copy_name(copy)}: {copy['refused']}" for copy in copies if "failed" in copy]
    return failed + [fault for receipt in receipts for fault in receipt.get("faults", [])]


def _errors(run: Run, failed_jobs: Mapping[Path, str]) -> list[str]:
    files = sorted(run.outdir.errors.glob("[!.]*"), key=os.path.getmtime)
    # Jobs that lose their server all say the same, each of another object.
    distinct = {re.sub(r'"s3://.*?": |; tried.*', "", t): t for t in map(Path.read_text, files)}
    silent = (
        report
        for receipt, report in failed_jobs.items()
        if not receipt.exists() and run.outdir.error(receipt) not in files
    )
    return [*silent, *distinct.values()]


def show_last_lines(run: Run, failed_jobs: Mapping[Path, str]) -> None:
    """The ranking, what went wrong, what is stale, and the report's path."""
    if profile := read_json(Path(run.bench.profile)):
        say("\n".join(["", *profile["lines"]]))
        if not faults(run):
            return
    report = read_json(Path(run.report_receipt("report")))
    shown = report and (run.benchmarked or not run.converted)
    lines = [*(report["lines"] if shown else ["", *_copies(run)]), *_stale(run, bool(report))]
    if failed := faults(run):
        lines += ["", *(f"feedrate: {fault}" for fault in failed)]
        lines.append("The same command retries these.")
    if errors := _errors(run, failed_jobs):
        lines += ["", *errors]
    if shown:
        lines += ["", f"Report: {run.output(REPORT)}"]
    if any(lines):
        say("\n".join(lines))


def _copies(run: Run) -> Iterator[str]:
    receipts = (read_json(Path(path)) for path in run.convert.verified(*run.converted))
    for receipt in filter(None, receipts):
        if "failed" in receipt:
            continue
        if "refused" in receipt:
            yield f"{copy_name(receipt)}: unsupported: {receipt['refused']}"
        else:
            size = "in place" if receipt["in_place"] else console.size(receipt["disk_bytes"])
            yield f"{copy_name(receipt)}: verified, {size}: {receipt['folder']}"


def _stale(run: Run, report_is_current: bool) -> Iterator[str]:
    for path, variant in run.convert.outdated():
        format = variant.format
        if format not in run.converted and isinstance(path, Path) and (path / MANIFEST).exists():
            yield f"{quoted(path)} is out of date. The target {format} renews it."
    if not report_is_current and Path(run.output(REPORT)).exists():
        yield f"{quoted(run.output(REPORT))} is out of date. A run with no target renews it."
