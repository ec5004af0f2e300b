"""The step `bench`, and what all timed steps share. Each has its nodes and the storage alone."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from feedrate import console, machine
from feedrate.bench.cells import CopyKey, copy_key, copy_name, describe, measured_split
from feedrate.bench.plan import BenchOptions
from feedrate.bench.ranks import RankCall, RankGroup
from feedrate.bench.runner import Runner
from feedrate.bench.scratch_copy import Staged, stage
from feedrate.bench.session import Session
from feedrate.bench.timing.usage import BUSY
from feedrate.bench.trials import Trial, TrialLog, environment, hardware, other_load
from feedrate.config import TIMEOUT_S
from feedrate.console import say
from feedrate.dataset.manifest import Manifest
from feedrate.durable import fingerprint, read_json, write_json
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats import format_names
from feedrate.pipeline import description
from feedrate.pipeline.guards import check_outside
from feedrate.pipeline.job_params import BenchParams, Receipt, TimedParams
from feedrate.pipeline.outdir import TABLE, clear_other_receipts, trials_name
from feedrate.pipeline.replacement import identity_in
from feedrate.plugins import environments
from feedrate.plugins.registry import plugins
from feedrate.records.roles import VIDEO
from feedrate.records.table import Table
from feedrate.records.windows import VIDEO_FRAMES, ReadOptions, as_sampled
from feedrate.report.statistics.racing import worth_a_round
from feedrate.storage import Location, locate
from feedrate.storage.scratch import Scratch

Copy = dict[str, Any]  # the receipt of a conversion


def fitted_options(job: TimedParams, copies: Iterable[Copy]) -> BenchOptions:
    """Training reads the whole source, whatever `limit` leaves for the benchmark."""
    scanned, view = read_json(Path(job.scan)), ReadOptions(**job.options.view)
    files, frames = scanned["source_files"], view.frames if scanned["noun"] == "frame" else 0
    sizes = {c["images"]: files * c["record_bytes"] for c in copies if "record_bytes" in c}
    size = scanned["bytes"] / scanned["records"]
    if view.window:
        sampled = as_sampled(Table(job.outdir.path / TABLE).schema, view)
        size = sum(field.fixed_size or 0 for field in sampled.fields)
    elif scanned["subject"] == VIDEO:  # a clip is larger than most videos
        size = max(size, 4 * (view.seq_len or VIDEO_FRAMES) * 3 * view.size**2)
    options = job.options.for_samples(size, frames)
    measured = scanned["splits"][measured_split(scanned["splits"])]
    options = replace(options, source_records=round(description.source_scale(scanned) * measured))
    return options.on_a_machine(_cache_memory(job, identity_in(scanned["provenance"])), sizes)


def _cache_memory(job: TimedParams, source: Any) -> int:
    """It changes from moment to moment, and all jobs must agree on whether the source fits."""
    key, noted = fingerprint(source, hardware(environment())), read_json(job.outdir.cache_memory)
    if key not in (noted := noted or {}):
        noted[key] = machine.cache_memory()
        write_json(job.outdir.cache_memory, noted)
    return noted[key]


def _stage(copy: Copy, staged: Staged, stagers: RankGroup | None) -> None:
    """Notes in `copy` how it went."""
    original = locate(copy["folder"])
    try:
        if stagers:
            done = stagers.run([RankCall(stage, (original, staged), None)] * stagers.size)
            if not done.value:
                raise (Unsupported if done.status == "unsupported" else FeedrateError)(done.reason)
            copy["stage_s"] = max(done.value)
        else:
            copy["stage_s"] = stage(original, staged)
    except Unsupported as refusal:
        copy["refused"] = str(refusal)
    else:
        say(f"{copy['storage']}: {copy_name(copy)} staged in {console.duration(copy['stage_s'])}")


def _open_log(job: TimedParams, data: Mapping[str, Any]) -> TrialLog:
    device, names = job.options.device, job.options.loaders
    loaders = [*map(environments.state, filter(None, map(plugins().get, names)))]
    shared = (asdict(job.options), job.code, hardware(environment(device)), *loaders)
    files = {n: (job.outdir.output(trials_name(n)), fingerprint(data[n], *shared)) for n in data}
    log = TrialLog(*files.pop(next(iter(data))), device)
    for format, file in files.items():
        log.attach(format, *file)
    return log


@contextmanager
def open_runner(
    job: TimedParams, options: BenchOptions, copies: list[Copy], data: Mapping[str, Any]
) -> Iterator[Runner]:
    """`data` has what the trials depend on, by the name of their log."""
    log = _open_log(job, data)
    timeout = float(os.environ.get("FEEDRATE_TIMEOUT", TIMEOUT_S))
    folders: dict[CopyKey, Location | Staged] = {copy_key(c): locate(c["folder"]) for c in copies}
    to_stage = [c for c in copies if c["storage"] in job.scratches and "refused" not in c]
    with ExitStack() as stack:
        stagers = None  # a process on each node, whose scratch copy lasts as long as it does
        if to_stage and options.nodes > 1:
            stagers = RankGroup(options.nodes, options.nodes, True, timeout)
            stack.callback(stagers.close)
        source = locate(read_json(Path(job.scan))["source"])
        for copy in to_stage:
            scratch, owner = Scratch(job.scratches[copy["storage"]]), fingerprint(job.outdir.path)
            check_outside(source, {f"storage {copy['storage']}": scratch.here().resolve()})
            folders[copy_key(copy)] = staged = Staged(scratch, owner, ".".join(copy_key(copy)))
            _stage(copy, staged, stagers)
        yield stack.enter_context(closing(Runner(log, folders, options, timeout)))


def warn_of_load(log: TrialLog) -> None:
    if (load := other_load(log.rows)) > BUSY:
        say(f"warning: other programs used {load:.0%} of the processors during these trials")


def fault_lines(faults: Iterable[Trial]) -> list[str]:
    return [*dict.fromkeys(f"{describe(row)}: {row['status']}: {row['reason']}" for row in faults)]


def drop_forced_trials(job: TimedParams) -> bool:
    """Whether it did. A later attempt at the same job goes on from the first."""
    if not job.afresh or (begun := job.receipt.with_suffix(".begun")).exists():
        return False
    for name in job.afresh:
        (job.outdir.path / trials_name(name)).unlink(missing_ok=True)
    begun.touch()
    return True


def _note_kept_trials(copies: list[Copy], log: TrialLog) -> None:
    if log.rows and (changed := max(copy.get("changed", 0) for copy in copies)):
        say(
            f"The trials are kept, as only {changed:.1%} of the records have changed since. "
            "To measure again, add -R all."
        )


def bench(job: BenchParams) -> Receipt:
    """Writes each format's receipt. For a job of one format, that is its own."""
    logs = (job.outdir.path / trials_name(name) for name in format_names())
    if drop_forced_trials(job) and not any(path.exists() for path in logs):
        job.outdir.cache_memory.unlink(missing_ok=True)
    by_format, data = dict[str, list[Copy]](), dict[str, Any]()
    for format, paths in job.conversions.items():
        clear_other_receipts(Path(job.receipts[format]))
        own = by_format[format] = [read_json(Path(path)) for path in paths]
        originals = [copy for copy in own if copy["storage"] == job.staged_from]
        own += [copy | {"storage": name} for name in job.scratches for copy in originals]
        data[format] = [[(copy_key(c), c["folder"], c.get("writing")) for c in own], job.scratches]
    copies = [copy for own in by_format.values() for copy in own]
    options, table = fitted_options(job, copies), Table(job.outdir.path / TABLE)
    description.check_decodable(table.schema, options)
    with open_runner(job, options, copies, data) as runner:
        session = Session(runner)
        _note_kept_trials(copies, runner.log)
        for copy in (copy for copy in copies if "refused" in copy):
            session.refuse(copy_key(copy), copy["images"], copy["refused"])
        made = {copy_key(copy): copy["images"] for copy in copies if "refused" not in copy}
        session.measure(made, worth_a_round)
    warn_of_load(runner.log)
    view = ReadOptions(**options.view)
    for copy in (copy for copy in copies if table.schema.tiling and "refused" not in copy):
        copy["chunks"] = description.chunks(Manifest.load(locate(copy["folder"])), view)
    shared = {
        "cache": options.cache,
        "cache_memory": options.memory,
        "windows": description.windows(table, view, read_json(Path(job.scan))),
        "undecoded": description.undecoded(table.schema, options),
    }
    for format, own in by_format.items():
        faults = fault_lines(row for row in runner.log.faults if row["format"] == format)
        write_json(Path(job.receipts[format]), shared | {"copies": own, "faults": faults})
    return read_json(job.receipt) or {}
