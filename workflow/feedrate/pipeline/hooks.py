"""The start and the end of a run, in Snakemake's own process."""

import atexit
import logging
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from feedrate import config
from feedrate.console import say
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats import FORMATS
from feedrate.pipeline import closing, estimate, guards, invocation, replacement
from feedrate.pipeline.outdir import FINAL, Outdir, trials_name
from feedrate.pipeline.run import Run
from feedrate.sources import demo, folder


def start(given: Mapping[str, Any], home: Path) -> Run:
    """Plan the run. Bad input ends it here, with one line and before any work."""
    try:
        return _start(given, home)
    except (FeedrateError, OSError) as error:
        say(f"feedrate: {describe(error)}")
        raise SystemExit(1) from None


def _start(given: Mapping[str, Any], home: Path) -> Run:
    asked = invocation.read(home / "Snakefile")
    given = invocation.read_file(home / "config" / "config.yaml") | asked.config(given)
    outdir = Outdir(config.parse(given).outdir)
    remembered = read_json(outdir.settings) or {}
    settings = config.parse(given, remembered)
    guards.check_places(settings, outdir)
    survey = demo.SURVEY
    if settings.source.path:
        ours = outdir.written_folders(settings.locations.values())
        survey = folder.survey(settings.source.path, ours, settings.source.splits)
    before = config.parse({"outdir": outdir.path}, remembered)
    replacement.check(settings, before, survey, outdir, asked.formats(settings.formats))
    if asked.executes:
        _take_over(outdir)
    run = Run(settings, asked, survey)
    if not run.reported and {"report", "aggregate", FINAL} & set(asked.targets):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has no benchmarks for this source and these settings. "
            "Run with no target, or with a format's name."
        )
    needs = estimate.disk(run)
    if asked.executes and settings.disk_check:
        estimate.refuse_small_disks(needs)
    say(f"feedrate: {settings.line()}")
    if line := estimate.line(run, needs):
        say(f"feedrate: {line}")
    if asked.executes:
        write_json(outdir.settings, settings.to_remember())
        outdir.errors.unlink(missing_ok=True)
        for path, copy in outdir.keep_edits():
            say(f"feedrate: your changes to {quoted(path)} are kept in {copy.name}")
        os.environ["FEEDRATE_TIMEOUT"] = str(settings.timeout)  # not a reason to measure again
        _hush_scheduler()
        atexit.register(closing.say_last_lines, run)  # after Snakemake's own
    return run


def begin(run: Run) -> None:
    """Now that jobs will run, drop the trials that the user wants measured afresh."""
    again = [name for name in FORMATS if run.remeasures(name)]
    for name in again + [FINAL] * (run.invocation.forces(FINAL) and run.invocation.decides):
        (run.outdir.path / trials_name(name)).unlink(missing_ok=True)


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


def succeed(run: Run) -> None:
    """A failed cell does not fail its job, so that the report gets written. It fails the run."""
    if closing.faults(run):
        raise SystemExit(1)
