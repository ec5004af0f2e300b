"""The start and the end of a run, in Snakemake's own process."""

import atexit
import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from feedrate import config
from feedrate.config import Settings
from feedrate.console import LIVE, say
from feedrate.dataset import switch
from feedrate.durable import fingerprint, read_json, write_json
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.native import build as kernels
from feedrate.pipeline import (
    description,
    guards,
    invocation,
    plan_file,
    public_files,
    replacement,
    slurm_status,
)
from feedrate.pipeline.estimate import check_and_estimate
from feedrate.pipeline.host import HOME, Host
from feedrate.pipeline.invocation import SCAN_RULES, Invocation
from feedrate.pipeline.live_display import LiveLine, MessageRelay, is_terminal
from feedrate.pipeline.outdir import DIAGNOSE, FINAL, PROFILE, Outdir
from feedrate.pipeline.plan.bench import needs_gpu
from feedrate.pipeline.plan.context import formats_for
from feedrate.pipeline.plan.scan import needs_listing_job, source_is_remote, summarise
from feedrate.pipeline.run import Run
from feedrate.pipeline.terminal_output import faults, filter_log, show_last_lines
from feedrate.sources.detection import detect
from feedrate.sources.listing import missing_source
from feedrate.sources.questions import asking_about
from feedrate.sources.registry import AUTO, FOLDER, PYTHON, check_options, read_options
from feedrate.storage import reach
from feedrate.storage.cassandra_url import CassandraUrl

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


_WHY_NOT = {
    "delete_all_output": "the shards are no rule's outputs, and stay. To free their space, delete "
    "their folders. Without its dataset.json, a copy is unfinished until the next run.",
    "touch": "--touch marks none of feedrate's steps as done, as they go by the source and the "
    "settings, and not by dates.",
}


def start(given: Mapping[str, Any], workflow: Any) -> Run:
    """Plan the run. Bad input ends it here, with one line and before any work."""
    host = Host.of(workflow)
    try:
        if not host.is_module:
            return _inherited(None, host) if host.in_a_job else _start(given, host)
        given, known = _module_config(given, host), vars(workflow).setdefault("feedrate_runs", {})
        if (key := fingerprint(given)) not in known:  # each `use rule` reads the module again
            outdir = Outdir(config.parse({"outdir": given["outdir"]}).outdir)
            known[key] = _inherited(outdir, host) if host.in_a_job else _start(given, host)
        return known[key]
    except (FeedrateError, OSError) as error:
        say(f"feedrate: {describe(error)}")
        raise SystemExit(1) from None


def _inherited(module: Outdir | None, host: Host) -> Run:
    return Run.from_json(plan_file.inherited(module), host=host)


def _module_config(given: Mapping[str, Any], host: Host) -> dict[str, Any]:
    """Our keys, with the folders under the module's prefix. A key that is nearly ours is a slip."""
    known = [*Settings.model_fields]
    own = {
        k: v for k, v in given.items() if k in known or get_close_matches(str(k), known, 1, 0.85)
    }
    if "source" not in own:
        raise FeedrateError("as a module, feedrate needs the key source in the module's config.")

    def prefixed(path: Any) -> Any:
        if isinstance(path, Mapping):
            return {name: prefixed(place) for name, place in path.items()}
        text = os.path.expanduser(str(path))
        return text if "://" in text else host.prefixed(text)

    folders = {"outdir": own.get("outdir") or "results", "storage": own.get("storage") or {}}
    return own | prefixed(folders)


def _start(given: Mapping[str, Any], host: Host) -> Run:
    kernels.build_all()  # a checkout need not be installed
    typed = invocation.read(host)
    asked = typed or Invocation(is_module=host.is_module)
    if not host.is_module:
        given = invocation.read_file(HOME / "config" / "config.yaml") | asked.config(given)
    outdir = Outdir(config.parse(given).outdir)
    remembered = read_json(outdir.settings) or {}
    # A run that names its source says all that it wants, so a key that it drops is gone.
    settings = config.parse(given, {} if "source" in given else remembered)
    submits, last_plan = asked.cluster, read_json(outdir.plan) or {}
    asked = _with_implied(asked, settings, last_plan)
    asked = public_files.with_rules(asked, settings, str(given.get("outdir") or "results"))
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
    guards.check_keyspace(settings, formats, outdir)
    timed = {*asked.formats(formats_for(settings, kind), benchmarked=True)}
    timed |= {FINAL, DIAGNOSE, PROFILE} & {*asked.targets}
    if timed and needs_gpu(settings) and not asked.cluster:  # a submit host may have none
        guards.check_gpu()
    summary = (
        None if needs_listing_job(settings, asked.cluster, kind) else summarise(settings, outdir)
    )
    # The last run may have named a plugin that is gone.
    unnamed = dict.fromkeys(("formats", "loaders", "variants"))
    before = config.parse({"outdir": outdir.path} | unnamed, remembered)
    replacement.check(settings, before, outdir, formats)

    # Otherwise it is not yet known whether any job of ours will run.
    is_sure = bool(typed) and not host.is_module
    if is_sure and asked.executes:
        _lock_outdir(outdir)
    run = Run(settings, asked, summary, kind=kind, host=host)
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
    server = last_plan.get("server")
    plan = run.to_json() | {"reading": replacement.READING}
    plan["server"] = guards.server_of(settings) if run.converted or not server else server
    plan = plan_file.export(plan, outdir if host.is_module else None)
    if why_not := _WHY_NOT.get(asked.flag):
        say(f"feedrate: {why_not}")

    if (note := _listing_note(run)) and host.is_module:  # also if none of its jobs will run
        say(f"feedrate: {note}")

    @cache
    def begin() -> None:
        executes = asked.executes and (is_sure or host.executes())
        if executes and not is_sure:
            _lock_outdir(outdir)
        estimate, seconds = check_and_estimate(run, executes) if run.scan.is_listed else ("", 0)
        for line in filter(None, (settings.line(), "" if host.is_module else note, estimate)):
            say(f"feedrate: {line}")
        if executes:
            _prepare_outdir(run, plan, submits)
            _take_over_terminal(run, seconds)

    run.begin = begin
    if is_sure:
        begin()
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
    if source.kind != AUTO or isinstance(source.path, CassandraUrl):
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


def _listing_note(run: Run) -> str:
    """For a source whose changes no run notices by itself."""
    is_function = run.kind == PYTHON and run.scan.is_listed
    unwatched = is_function or not run.scan.is_watched
    if not run.scan.listing or not unwatched or run.settings.demo:
        return ""
    again = f"add -R {run.host.rule_name('scan')}"
    if not run.scan.is_listed:
        return f"a job will list the source, once. If it changes later, {again}."
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(os.path.getmtime(run.scan.listing)))
    return f"using the source as it was listed on {when}. If it has changed, {again}."


def _prepare_outdir(run: Run, plan: dict[str, Any], submits: bool) -> None:
    outdir = run.outdir
    outdir.create_id()
    write_json(outdir.settings, run.settings.to_remember())
    write_json(outdir.plan, plan)
    shutil.rmtree(outdir.errors, ignore_errors=True)
    for folder in replacement.written_by(run.settings, run.converted):
        switch.delete_expired(folder)
    for path, copy in outdir.keep_edits():
        say(f"feedrate: your changes to {quoted(path)} are kept in {copy.name}")
    os.environ["FEEDRATE_TIMEOUT"] = str(run.settings.timeout)  # not a reason to measure again
    if submits:
        os.environ.setdefault("SBATCH_MEM_PER_NODE", "0")  # see `resources`
        slurm_status.install()


def _take_over_terminal(run: Run, expected_s: float) -> None:
    os.environ.pop(LIVE, None)
    if run.host.is_module:  # the terminal is the user's workflow's
        if run.cluster:
            atexit.register(MessageRelay(run.outdir.messages, None, True).close)
        return
    live = LiveLine(expected_s) if is_terminal() else None
    failed = filter_log(run.outdir.state, live.clear if live else None)
    atexit.register(show_last_lines, run, failed.reports)  # after Snakemake's own
    if run.cluster or live:
        atexit.register(MessageRelay(run.outdir.messages, live, run.cluster).close)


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


def succeed(run: Run) -> None:
    """A failed cell does not fail its job, so that the report gets written. It fails the run."""
    if faults(run):
        raise SystemExit(1)
