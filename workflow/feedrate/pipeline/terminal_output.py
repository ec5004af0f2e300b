"""What Snakemake's own process shows: its log, the messages of cluster jobs, and the last lines."""

import logging
import os
import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from feedrate import console
from feedrate.bench.cells import copy_name
from feedrate.console import say
from feedrate.durable import read_json
from feedrate.errors import quoted
from feedrate.pipeline.outdir import REPORT
from feedrate.pipeline.run import Run
from feedrate.records.filenames import MANIFEST

# Four lines a job would bury the progress, and no option hides only those.
_PROGRESS = ("Select jobs to execute", "Execute ", "Finished jobid", "No job memory")
_AFTER_A_FAILURE = re.compile(
    r"Exiting because a job execution failed|Removing output files of failed job"
    r"|WorkflowError:\s+At least one job did not complete"
)
_OUR_COMMAND = re.compile(r"CalledProcessError.*\}; +step \w+ ", re.DOTALL)
_RELAY_EVERY_S = 2.0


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
            for receipt in map(Path, details["output"]):
                if receipt.is_relative_to(self._receipts):
                    self.reports[receipt] = (
                        f"feedrate: the job {details['rule_name']} ended with no message, as when "
                        f"it is killed for its memory or time. See {' and '.join(details['log'])}."
                    )
        return True

    def is_shown(self, record: logging.LogRecord) -> bool:
        text = str(record.msg)
        explained = _OUR_COMMAND.search(text) or (self.reports and _AFTER_A_FAILURE.match(text))
        return not (explained or text.startswith(_PROGRESS))


def filter_log(receipts: Path) -> FailedJobs:
    """Only on the terminal. Snakemake's log file keeps everything."""
    from snakemake.logging import logger

    logger.addFilter(failed := FailedJobs(receipts))
    for handler in logger.handlers:
        is_file = isinstance(handler, logging.FileHandler)
        if isinstance(handler, logging.StreamHandler) and not is_file:
            handler.addFilter(failed.is_shown)
    return failed


class MessageRelay:
    """Each job of a cluster writes what it says to a file, which is followed here."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._seen = folder, defaultdict[str, int](int)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        while not self._ended.wait(_RELAY_EVERY_S):
            self._show()
        self._show()

    def _show(self) -> None:
        with suppress(OSError):
            found = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)]
            for status, path in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
                if status.st_size > self._seen[path]:
                    with open(path, "rb") as file:
                        file.seek(self._seen[path])
                        lines, end, _ = file.read().rpartition(b"\n")
                    self._seen[path] += len(lines + end)
                    if end:
                        say(lines.decode(errors="replace"))

    def close(self) -> None:
        self._ended.set()
        self._thread.join()


def faults(run: Run) -> list[str]:
    receipts = (
        read_json(Path(path)) or {} for path in (*run.bench.required, *run.bench.required_final)
    )
    return [fault for receipt in receipts for fault in receipt.get("faults", [])]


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
        lines.append("The same command retries these cells.")
    if errors := _errors(run, failed_jobs):
        lines += ["", *errors]
    if shown:
        lines += ["", f"Report: {run.output(REPORT)}"]
    if any(lines):
        say("\n".join(lines))


def _copies(run: Run) -> Iterator[str]:
    receipts = (read_json(Path(path)) for path in run.convert.verified(*run.converted))
    for receipt in filter(None, receipts):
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
