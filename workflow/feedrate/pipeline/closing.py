"""The last lines of a run: the ranking, what went wrong, what is stale, and the report's path."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from feedrate import console
from feedrate.bench.cells import copy_name
from feedrate.durable import read_json
from feedrate.errors import quoted
from feedrate.formats.claim import MANIFEST
from feedrate.pipeline.outdir import REPORT
from feedrate.pipeline.run import Run


def faults(run: Run) -> list[str]:
    receipts = (read_json(Path(path)) or {} for path in (*run.benchmarks, *run.finals))
    return [fault for receipt in receipts for fault in receipt.get("faults", [])]


def say_last_lines(run: Run) -> None:
    if profile := read_json(Path(run.profiling)):
        console.say("\n".join(["", *profile["lines"]]))
        if not faults(run):
            return
    report = read_json(Path(run.reporting("report")))
    shown = report and (run.benchmarked or not run.converted)
    lines = [*(report["lines"] if shown else ["", *_copies(run)]), *_stale(run, bool(report))]
    if failed := faults(run):
        lines += ["", *(f"feedrate: {fault}" for fault in failed)]
        lines.append("The same command retries these cells.")
    if errors := sorted(run.outdir.errors.glob("[!.]*"), key=os.path.getmtime):
        # Jobs that lose their server all say the same, each of another object.
        said = {re.sub(r'"s3://.*?": |; tried.*', "", t): t for t in map(Path.read_text, errors)}
        lines += ["", *said.values()]
    if shown:
        lines += ["", f"Report: {run.output(REPORT)}"]
    if any(lines):
        console.say("\n".join(lines))


def _copies(run: Run) -> Iterator[str]:
    for receipt in filter(None, (read_json(Path(path)) for path in run.verified(*run.converted))):
        if "refused" in receipt:
            yield f"{copy_name(receipt)}: unsupported: {receipt['refused']}"
        else:
            size = "in place" if receipt["in_place"] else console.size(receipt["disk_bytes"])
            yield f"{copy_name(receipt)}: verified, {size}: {receipt['folder']}"


def _stale(run: Run, report_is_current: bool) -> Iterator[str]:
    for (storage, variant), current in run.copies().items():
        path, format = run.folder(storage, variant), variant.format
        untouched = not current and format not in run.converted
        if untouched and isinstance(path, Path) and (path / MANIFEST).exists():
            yield f"{quoted(path)} is out of date. The target {format} renews it."
    if not report_is_current and Path(run.output(REPORT)).exists():
        yield f"{quoted(run.output(REPORT))} is out of date. A run with no target renews it."
