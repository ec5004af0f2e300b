"""The start and the end of a run, in Snakemake's own process."""

import atexit
import logging
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from feedrate import config, console
from feedrate.console import say
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats import FORMATS
from feedrate.formats.claim import MANIFEST
from feedrate.pipeline import guards, invocation
from feedrate.pipeline.outdir import FINAL, REPORT, Outdir, trials_name
from feedrate.pipeline.run import Run
from feedrate.sources import demo, folder


def start(given: Mapping[str, Any], shipped: Path) -> Run:
    """Plan the run. Bad input ends it here, with one line and before any work."""
    try:
        return _start(given, shipped)
    except (FeedrateError, OSError) as error:
        say(f"feedrate: {describe(error)}")
        raise SystemExit(1) from None


def _start(given: Mapping[str, Any], shipped: Path) -> Run:
    asked = invocation.read()
    given = invocation.read_file(shipped) | asked.config(given)
    outdir = Outdir(config.parse(given).outdir)
    remembered = read_json(outdir.settings) or {}
    settings = config.parse(given, remembered)
    guards.check_places(settings, outdir)
    if path := settings.source.path:
        survey = folder.survey(
            path, guards.output_folders(settings, outdir), settings.source.splits
        )
    else:
        survey = demo.SURVEY
    guards.check_replacement(settings, config.parse({"outdir": outdir.path}, remembered))
    guards.check_datasets(settings, outdir, asked.formats(settings.formats))
    if asked.executes:
        _take_over(outdir)
    run = Run(settings, asked, survey)
    if not run.reported and {"report", "aggregate", FINAL} & set(asked.targets):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has no benchmarks for this source and these settings. "
            "Run with no target, or with a format's name."
        )
    say(f"feedrate: {settings.line()}")
    if asked.executes:
        write_json(outdir.settings, settings.to_remember())
        outdir.errors.unlink(missing_ok=True)
        stale = [name for name in FORMATS if run.remeasures(name)]
        for name in stale + [FINAL] * (asked.forces(FINAL) and asked.decides):
            (outdir.path / trials_name(name)).unlink(missing_ok=True)
        os.environ["FEEDRATE_TIMEOUT"] = str(settings.timeout)  # not a reason to measure again
        _hush_scheduler()
        atexit.register(_close, run)  # after Snakemake's own last lines
    return run


def _hush_scheduler() -> None:
    """Four lines a job would bury the progress, and no option hides only those. Logs keep them."""
    from snakemake.logging import logger

    chatter = ("Select jobs to execute", "Execute ", "Finished jobid")
    for handler in logger.handlers:
        if isinstance(handler, logging.StreamHandler) and not isinstance(
            handler, logging.FileHandler
        ):
            handler.addFilter(lambda record: not str(record.msg).startswith(chatter))


def _take_over(outdir: Outdir) -> None:
    def refuse() -> None:
        raise FeedrateError(
            f"another run is using outdir {quoted(outdir.path)}. Wait for it to end."
        )

    outdir.lock("run", busy=refuse)
    # Jobs outlive a Snakemake that was killed, and would write beside ours.
    os.close(
        outdir.lock("jobs", busy=lambda: say("feedrate: waiting for an earlier run's jobs to end"))
    )


def shell_prefix(deployment: Iterable[Any]) -> str:
    """Defines `step` for the rules: this copy of feedrate, under the right Python."""
    python = "python" if "conda" in map(str, deployment) else sys.executable
    command = shlex.join([python, "-P", str(Path(__file__).with_name("launch.py"))])
    prefix = f'set -euo pipefail; step() {{ {command} "$@"; }}; '
    return prefix.replace("{", "{{").replace("}", "}}")


def _faults(run: Run) -> list[str]:
    receipts = (read_json(Path(path)) or {} for path in (*run.benchmarks, *run.finals))
    return [fault for receipt in receipts for fault in receipt.get("faults", [])]


def succeed(run: Run) -> None:
    """A failed cell does not fail its job, so that the report gets written. It fails the run."""
    if _faults(run):
        raise SystemExit(1)


def _close(run: Run) -> None:
    report = (
        read_json(Path(run.reporting("report"))) if run.benchmarked or not run.converted else None
    )
    lines = report["lines"] if report else ["", *_copies(run)]
    for (storage, format), current in run.copies().items():
        path = run.folder(storage, format)
        if not current and format not in run.converted and (path / MANIFEST).exists():
            lines.append(
                f"  {quoted(path)} is from an earlier source or settings. "
                f"Target {format} renews it."
            )
    if faults := _faults(run):
        lines += [
            "",
            *(f"feedrate: {fault}" for fault in faults),
            "The same command retries these cells.",
        ]
    if run.outdir.errors.exists():
        lines += ["", *dict.fromkeys(run.outdir.errors.read_text().splitlines())]
    if report:
        lines += ["", f"Report: {run.output(REPORT)}"]
    if any(lines):
        say("\n".join(lines))


def _copies(run: Run) -> list[str]:
    lines = []
    for receipt in filter(None, (read_json(Path(path)) for path in run.verified(*run.converted))):
        if "refused" in receipt:
            lines.append(f"{receipt['format']}: unsupported: {receipt['refused']}")
        else:
            size = "in place" if receipt["in_place"] else console.size(receipt["disk_bytes"])
            lines.append(f"{receipt['format']}: verified, {size}: {receipt['folder']}")
    return lines
