"""The start and the end of a run, in Snakemake's own process."""

import atexit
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
from feedrate.console import LIVE, say
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats import format_names
from feedrate.native import build as kernels
from feedrate.pipeline import description, guards, invocation, plan_file, replacement, slurm_status
from feedrate.pipeline.estimate import check_and_estimate
from feedrate.pipeline.invocation import SCAN_RULES, Invocation
from feedrate.pipeline.live_display import LiveLine, MessageRelay, is_terminal
from feedrate.pipeline.outdir import DIAGNOSE, FINAL, PROFILE, Outdir, trials_name
from feedrate.pipeline.plan.bench import needs_gpu
from feedrate.pipeline.plan.context import formats_for
from feedrate.pipeline.plan.scan import needs_listing_job, source_is_remote
from feedrate.pipeline.run import Run
from feedrate.pipeline.terminal_output import faults, filter_log, show_last_lines
from feedrate.sources import demo, folder
from feedrate.sources.detection import detect
from feedrate.sources.listing import missing_source
from feedrate.sources.questions import asking_about
from feedrate.sources.registry import AUTO, FOLDER, PYTHON, check_options, read_options
from feedrate.sources.summary import SourceSummary
from feedrate.storage import reach

_DECIDE_THE_KIND = (
    "kind",
    "path",
    "files",
    "splits",
    "label",
    "label_pattern",
    "patterns",
    "lists",
)


def start(given: Mapping[str, Any], home: Path, in_a_job: bool) -> Run:
    """Plan the run. Bad input ends it here, with one line and before any work."""
    try:
        return Run.from_json(plan_file.load()) if in_a_job else _start(given, home)
    except (FeedrateError, OSError) as error:
        say(f"feedrate: {describe(error)}")
        raise SystemExit(1) from None


def _start(given: Mapping[str, Any], home: Path) -> Run:
    kernels.build_all()  # a checkout need not be installed
    asked = invocation.read(home / "Snakefile")
    given = invocation.read_file(home / "config" / "config.yaml") | asked.config(given)
    outdir = Outdir(config.parse(given).outdir)
    remembered = read_json(outdir.settings) or {}
    # A run that names its source says all that it wants, so a key that it drops is gone.
    settings = config.parse(given, {} if "source" in given else remembered)
    submits, last_plan = asked.cluster, read_json(outdir.plan) or {}
    asked = _with_implied(asked, settings, last_plan)
    guards.check_places(settings, outdir)
    guards.check_cluster(settings, asked.cluster)
    if asked.formats(settings.formats):
        guards.check_server(settings, given, last_plan.get("server"))
        for location in settings.locations.values():
            reach(location)

    guards.check_functions(settings)
    kind = _source_kind(settings, asked, last_plan)
    if kind != AUTO:
        check_options(kind, settings.source.options)
    formats = asked.formats(formats_for(settings, kind))
    timed = {*asked.formats(formats_for(settings, kind), benchmarked=True)}
    timed |= {FINAL, DIAGNOSE, PROFILE} & {*asked.targets}
    if timed and needs_gpu(settings) and not asked.cluster:  # a submit host may have none
        guards.check_gpu()
    summary = _summarise_now(settings, outdir, asked.cluster, kind)
    # The last run may have named a plugin that is gone.
    unnamed = dict.fromkeys(("formats", "loaders", "variants"))
    before = config.parse({"outdir": outdir.path} | unnamed, remembered)
    replacement.check(settings, before, outdir, formats)

    if asked.executes:
        _lock_outdir(outdir)
    run = Run(settings, asked, summary, kind=kind)
    if not run.bench.reported and {*invocation.REPORT_RULES, FINAL, DIAGNOSE} & set(asked.targets):
        raise FeedrateError(
            f"outdir {quoted(outdir.path)} has no benchmarks for this source and these settings. "
            "Run with no target, or with a format's name."
        )
    if not run.scan.is_listed and settings.source.path:
        guards.check_source_exists(settings.source.path)
    # A job would refuse these options too, but they change with no new scan.
    if scanned := read_json(Path(run.scan.receipt)):
        read_options(settings.source.options).choose(scanned["fields"])
        description.check_size(settings.view, scanned["subject"])
    estimate, seconds = check_and_estimate(run) if run.scan.is_listed else ("", 0)
    for line in filter(None, (settings.line(), _listing_note(run), estimate)):
        say(f"feedrate: {line}")
    if asked.executes:
        _prepare_outdir(run, submits, last_plan.get("server"))
        _take_over_terminal(run, seconds)
    return run


def _with_implied(asked: Invocation, settings: Settings, last_plan: dict[str, Any]) -> Invocation:
    """Adds what the command line leaves unsaid."""
    if set(asked.targets) == {"report"} and last_plan and not asked.forces(*SCAN_RULES):
        # It submits nothing, so it needs no profile to find a cluster's results.
        return replace(asked, cluster=last_plan["invocation"]["cluster"])
    if PROFILE in asked.targets and settings.profile.format:
        return replace(asked, targets=(*asked.targets, settings.profile.format))
    return asked


def _source_kind(settings: Settings, asked: Invocation, last_plan: dict[str, Any]) -> str:
    """AUTO if only the compute nodes can see the source."""
    source = settings.source
    if not source.path:  # the demo
        return FOLDER
    if isinstance(source.path, Path) and not source.path.exists():
        if asked.cluster:
            return source.kind
        raise missing_source(source.path)
    if source.kind != AUTO:
        return source.kind
    if source_is_remote(settings, asked.cluster) and not asked.forces(*SCAN_RULES):
        last = last_plan.get("settings", {}).get("source", {})
        same = {"kind": AUTO, "path": str(source.path)} | source.options
        if (
            all(last.get(key) == same.get(key) for key in _DECIDE_THE_KIND)
            and last_plan.get("reading") == replacement.READING
        ):
            return last_plan["decided"]["kind"]
    with asking_about(source.path, source.kind, source.options):
        kind, notes = detect(source.path, source.options)
    for note in notes:
        say(f"feedrate: {note}")
    return kind


def _summarise_now(
    settings: Settings, outdir: Outdir, cluster: bool, kind: str
) -> SourceSummary | None:
    if needs_listing_job(settings, cluster, kind):
        return None
    if not settings.source.path:
        return demo.SUMMARY
    ours = outdir.written_folders(settings.locations.values())
    with asking_about(settings.source.path, settings.source.kind, settings.source.options):
        return folder.summarise(settings.source.path, ours, settings.source.options.get("splits"))


def _listing_note(run: Run) -> str:
    """For a source whose changes no run notices by itself."""
    is_function = run.kind == PYTHON and run.scan.is_listed
    unwatched = is_function or source_is_remote(run.settings, run.cluster)
    if not run.scan.listing or not unwatched or run.settings.demo:
        return ""
    if not run.scan.is_listed:
        return "a job will list the source, once. If it changes later, add -R scan."
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(os.path.getmtime(run.scan.listing)))
    return f"using the source as it was listed on {when}. If it has changed, add -R scan."


def _prepare_outdir(run: Run, submits: bool, server: str | None) -> None:
    outdir = run.outdir
    server = guards.server_of(run.settings) if run.converted or not server else server
    outdir.create_id()
    write_json(outdir.settings, run.settings.to_remember())
    plan_file.save(outdir.plan, run.to_json() | {"server": server, "reading": replacement.READING})
    shutil.rmtree(outdir.errors, ignore_errors=True)
    for path, copy in outdir.keep_edits():
        say(f"feedrate: your changes to {quoted(path)} are kept in {copy.name}")
    os.environ["FEEDRATE_TIMEOUT"] = str(run.settings.timeout)  # not a reason to measure again
    if submits:
        os.environ.setdefault("SBATCH_MEM_PER_NODE", "0")  # see `resources`
        slurm_status.install()


def _take_over_terminal(run: Run, expected_s: float) -> None:
    os.environ.pop(LIVE, None)
    live = LiveLine(expected_s) if is_terminal() else None
    failed = filter_log(run.outdir.state, live.clear if live else None)
    atexit.register(show_last_lines, run, failed.reports)  # after Snakemake's own
    if run.cluster or live:
        atexit.register(MessageRelay(run.outdir.messages, live, run.cluster).close)


def begin(run: Run) -> None:
    """Now that jobs will run, drop the trials that the user wants measured afresh."""
    forced = [name for name in format_names() if run.bench.is_forced(name)]
    if forced and {*run.bench.reported} <= {*forced}:
        run.outdir.cache_memory.unlink(missing_ok=True)
    if run.invocation.reaches_final:
        forced += filter(run.invocation.forces, (FINAL, DIAGNOSE))
    for name in forced:
        (run.outdir.path / trials_name(name)).unlink(missing_ok=True)


def _lock_outdir(outdir: Outdir) -> None:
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
    if faults(run):
        raise SystemExit(1)
