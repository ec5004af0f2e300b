"""The step `bench`, and what all timed steps share. Each has its nodes and the storage alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedrate import console, machine
from feedrate.bench.cells import CopyKey, copy_key, copy_name, describe
from feedrate.bench.plan import BenchOptions
from feedrate.bench.ranks import RankCall, RankGroup
from feedrate.bench.runner import Runner
from feedrate.bench.scratch_copy import Staged, stage
from feedrate.bench.session import Session
from feedrate.bench.timing.usage import BUSY
from feedrate.bench.trials import TrialLog, environment, hardware, other_load
from feedrate.config import TIMEOUT_S
from feedrate.console import say
from feedrate.durable import fingerprint, read_json
from feedrate.errors import FeedrateError, Unsupported
from feedrate.pipeline import description
from feedrate.pipeline.guards import check_outside
from feedrate.pipeline.job_params import BenchParams, Receipt, TimedParams
from feedrate.pipeline.outdir import TABLE, trials_name
from feedrate.plugins import environments
from feedrate.plugins.registry import plugins
from feedrate.records.table import Table
from feedrate.records.windows import ReadOptions
from feedrate.storage import Location, locate
from feedrate.storage.scratch import Scratch

Copy = dict[str, Any]  # the receipt of a conversion


def fitted_options(job: TimedParams, copies: Iterable[Copy]) -> BenchOptions:
    """Training reads the whole source, whatever `limit` leaves for the benchmark."""
    scanned, view = read_json(Path(job.scan)), ReadOptions(**job.options.view)
    files, frames = scanned["source_files"], view.frames if scanned["noun"] == "frame" else 0
    sizes = {c["images"]: files * c["record_bytes"] for c in copies if "record_bytes" in c}
    options = job.options.for_samples(scanned["bytes"] / scanned["records"], frames)
    return options.on_a_machine(machine.memory(), sizes)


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


@contextmanager
def open_runner(
    job: TimedParams, name: str, options: BenchOptions, copies: list[Copy], data: Any
) -> Iterator[Runner]:
    loaders = map(environments.state, filter(None, map(plugins().get, options.loaders)))
    conditions = fingerprint(
        data, asdict(job.options), job.code, hardware(environment(options.device)), *loaders
    )
    log = TrialLog(job.outdir.output(trials_name(name)), conditions, options.device)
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


def closing_receipt(log: TrialLog) -> Receipt:
    if (load := other_load(log.rows)) > BUSY:
        say(f"warning: other programs used {load:.0%} of the processors during these trials")
    faults = (f"{describe(row)}: {row['status']}: {row['reason']}" for row in log.faults)
    return {"faults": [*dict.fromkeys(faults)]}


def bench(job: BenchParams) -> Receipt:
    copies = [read_json(Path(path)) for path in job.conversions]
    originals = [copy for copy in copies if copy["storage"] == job.staged_from]
    copies += [copy | {"storage": name} for name in job.scratches for copy in originals]
    data = [(copy_key(copy), copy["folder"], copy.get("writing")) for copy in copies]
    options = fitted_options(job, copies)
    table = Table(job.outdir.path / TABLE)
    description.check_decodable(table.schema, options)
    with open_runner(job, job.format, options, copies, [data, job.scratches]) as runner:
        session = Session(runner)
        for copy in (copy for copy in copies if "refused" in copy):
            session.refuse(copy_key(copy), copy["images"], copy["refused"])
        session.measure({copy_key(c): c["images"] for c in copies if "refused" not in c})
    return {
        "copies": copies,
        "cache": options.cache,
        "windows": description.windows(table, ReadOptions(**options.view)),
        "undecoded": description.undecoded(table.schema, options),
        **closing_receipt(runner.log),
    }
