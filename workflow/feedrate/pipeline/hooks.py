"""The start and the end of a run, in Snakemake's own process."""

import atexit
import logging
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate import config
from feedrate.config import Settings
from feedrate.console import say
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats import format_names
from feedrate.pipeline import (
    admission,
    closing,
    guards,
    handover,
    invocation,
    recognition,
    replacement,
)
from feedrate.pipeline.outdir import DIAGNOSE, FINAL, PROFILE, Outdir, trials_name
from feedrate.pipeline.relay import Relay
from feedrate.pipeline.run import Run, formats_for, is_far, lists_in_a_job, needs_gpu
from feedrate.sources import demo, folder
from feedrate.sources.kinds import PYTHON
from feedrate.storage import reach


def start(given: Mapping[str, Any], home: Path, in_a_job: bool) -> Run:
    """Plan the run. Bad input ends it here, with one line and before any work."""
    try:
        return Run.from_json(handover.load()) if in_a_job else _start(given, home)
    except (FeedrateError, OSError) as error:
        say(f"feedrate: {describe(error)}")
        raise SystemExit(1) from None


def _start(given: Mapping[str, Any], home: Path) -> Run:
    asked = invocation.read(home / "Snakefile")
    given = invocation.read_file(home / "config" / "config.yaml") | asked.config(given)
    outdir = Outdir(config.parse(given).outdir)
    remembered = read_json(outdir.settings) or {}
    settings = config.parse(given, remembered)
    submits, last = asked.cluster, read_json(outdir.plan) or {}
    if set(asked.targets) == {"report"} and not asked.forces(*invocation.SCANNING):
        # It submits nothing, so it needs no profile to find a cluster's results.
        asked = replace(asked, cluster=last.get("invocation", {}).get("cluster", asked.cluster))
    if PROFILE in asked.targets and settings.profile.format:
        asked = replace(asked, targets=(*asked.targets, settings.profile.format))
    guards.check_places(settings, outdir)
    guards.check_cluster(settings, asked.cluster)
    if asked.formats(settings.formats):
        guards.check_server(settings, given, last.get("server"))
        for location in settings.locations.values():
            reach(location)

    kind = recognition.kind_of(settings, asked, last)
    formats = asked.formats(formats_for(settings, kind))
    timed = {*asked.formats(formats_for(settings, kind), benchmarked=True)}
    timed |= {FINAL, DIAGNOSE, PROFILE} & {*asked.targets}
    if timed and needs_gpu(settings) and not asked.cluster:  # a submit host may have none
        guards.check_gpu()
    survey = _survey(settings, outdir, asked.cluster, kind)
    # The last run may have named a plugin that is gone.
    unnamed = dict.fromkeys(("formats", "loaders", "variants"))
    before = config.parse({"outdir": outdir.path} | unnamed, remembered)
    replacement.check(settings, before, outdir, formats)

    if asked.executes:
        _take_over(outdir)
    run = Run(settings, asked, survey, kind=kind)
    if not run.reported and {*invocation.FROM_RESULTS, FINAL, DIAGNOSE} & set(asked.targets):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has no benchmarks for this source and these settings. "
            "Run with no target, or with a format's name."
        )
    if not run.survey and settings.source.path:
        guards.check_there(settings.source.path)
    recognition.check_view(run)
    estimate = admission.admit(run) if run.survey else ""
    for line in filter(None, (settings.line(), _about_the_listing(run), estimate)):
        say(f"feedrate: {line}")
    if asked.executes:
        _prepare_outdir(run, submits, last.get("server"))
    return run


def _survey(settings: Settings, outdir: Outdir, cluster: bool, kind: str) -> folder.Survey | None:
    if lists_in_a_job(settings, cluster, kind):
        return None
    if not settings.source.path:
        return demo.SURVEY
    ours = outdir.written_folders(settings.locations.values())
    return folder.survey(settings.source.path, ours, settings.source.splits)


def _about_the_listing(run: Run) -> str:
    unseen = is_far(run.settings, run.cluster) or (run.kind == PYTHON and run.survey)
    if not run.listing or not unseen or run.settings.demo:
        return ""
    if not run.survey:
        return "a job will list the source, once. If it changes later, add -R scan."
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(os.path.getmtime(run.listing)))
    return f"using the source as it was listed on {when}. If it has changed, add -R scan."


def _prepare_outdir(run: Run, submits: bool, server: str | None) -> None:
    outdir = run.outdir
    server = guards.server_of(run.settings) if run.converted or not server else server
    write_json(outdir.settings, run.settings.to_remember())
    handover.save(outdir.plan, run.to_json() | {"server": server})
    shutil.rmtree(outdir.errors, ignore_errors=True)
    for path, copy in outdir.keep_edits():
        say(f"feedrate: your changes to {quoted(path)} are kept in {copy.name}")
    os.environ["FEEDRATE_TIMEOUT"] = str(run.settings.timeout)  # not a reason to measure again
    if submits:
        os.environ.setdefault("SBATCH_MEM_PER_NODE", "0")  # see `resources`
    _hush_scheduler()
    atexit.register(closing.say_last_lines, run)  # after Snakemake's own
    if run.cluster:
        atexit.register(Relay(outdir.said).close)


def begin(run: Run) -> None:
    """Now that jobs will run, drop the trials that the user wants measured afresh."""
    again = [name for name in format_names() if run.remeasures(name)]
    if run.invocation.decides:
        again += filter(run.invocation.forces, (FINAL, DIAGNOSE))
    for name in again:
        (run.outdir.path / trials_name(name)).unlink(missing_ok=True)


def _hush_scheduler() -> None:
    """Four lines a job would bury the progress, and no option hides only those. Logs keep them."""
    from snakemake.logging import logger

    chatter = ("Select jobs to execute", "Execute ", "Finished jobid", "No job memory")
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
