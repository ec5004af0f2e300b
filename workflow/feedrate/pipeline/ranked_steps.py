"""The timed steps that start from the benchmarks' results: `final`, `diagnose` and `profile`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from feedrate import errors, machine
from feedrate.adapters import CPU, OURS, plugin_of
from feedrate.bench.cells import (
    FAULTS,
    Cell,
    copy_key,
    copy_name,
    describe,
    is_loose_files,
    is_users_shards,
    measured_split,
)
from feedrate.bench.diagnosis import changes, labels, probing
from feedrate.bench.plan import AUTO
from feedrate.bench.profile.profiler import NAMES, Folder, Profiler, ProfileResult
from feedrate.bench.runner import Runner
from feedrate.bench.session import Session
from feedrate.bench.trials import TrialLog, read_trials
from feedrate.console import say, status
from feedrate.dataset.claim import is_in_place
from feedrate.durable import fingerprint, read_json, write_json
from feedrate.errors import FeedrateError, log_traceback, quoted
from feedrate.pipeline.conversion_steps import scanned_table
from feedrate.pipeline.job_params import ProfileParams, RankedParams, Receipt
from feedrate.pipeline.outdir import DIAGNOSE, FINAL, PROFILE, RECOMMENDATION, SUMMARY, trials_name
from feedrate.pipeline.report_steps import read_results, source_size, target_for
from feedrate.pipeline.timed_steps import (
    drop_forced_trials,
    fault_lines,
    fitted_options,
    open_runner,
    warn_of_load,
)
from feedrate.report import recommendation
from feedrate.report.bottlenecks import raw_rate
from feedrate.report.cell_lookup import find_cell
from feedrate.report.diagnosis import failure_note
from feedrate.report.statistics.racing import gain_is_open, undecided
from feedrate.report.summary import Conversions, Summary, read_summary, summarise
from feedrate.report.wording import pair, settings_text
from feedrate.storage import locate

_PROFILE_DURATION = 2.5  # how long each profiler runs, in units of the preset's `ceiling_s`
_ON_A_GPU = (
    "The stages are the processor's work, and not the GPU's. The consumer's wait for a batch to "
    "arrive there counts as transfer."
)


def _is_intact(copy: dict[str, Any]) -> bool:
    return "seal" in copy and is_in_place(locate(copy["folder"]), copy["seal"])


def _on_intact_copies(rows: Summary, copies: Conversions) -> Summary:
    intact = {key for key, copy in copies.items() if _is_intact(copy)}
    return [row for row in rows if copy_key(row) in intact]


@contextmanager
def _runner_for(
    job: RankedParams, name: str, rows: Summary, copies: Conversions, data: Any
) -> Iterator[tuple[Runner, Summary]]:
    """A runner for these rows, and those of them whose copies could be staged."""
    needed = [copies[key] for key in dict.fromkeys(map(copy_key, rows))]
    with open_runner(job, fitted_options(job, copies.values()), needed, {name: data}) as runner:
        yield runner, [row for row in rows if "refused" not in copies[copy_key(row)]]


def final(job: RankedParams) -> Receipt:
    """The leaders take turns until their differences are known."""
    drop_forced_trials(job)
    trials, copies, cache = read_results(job, with_final=False)
    summary = summarise(trials, copies, cache)
    rows = recommendation.finalists(_on_intact_copies(summary, copies))
    cells, data = {row["cell"]: row for row in summary}, [trials, [row["cell"] for row in rows]]
    decoding = (row for row in recommendation.unconverted(rows) if row["workload"] != "raw")
    reading = {row["cell"]: rate for row in decoding if (rate := raw_rate(row, cells))}
    with _runner_for(job, FINAL, rows, copies, data) as (runner, rows):
        if rows:
            status(f"final: {', '.join(dict.fromkeys(map(pair, rows)))}")
        entered = {Cell.from_columns(row): row["settings"] for row in rows}
        Session(runner).final(entered, partial(undecided, reading=reading))
    warn_of_load(runner.log)
    return {"faults": fault_lines(runner.log.faults)}


def _pace(job: RankedParams, runner: Runner, rows: Summary, target: float) -> None:
    """Notes each contender's utilisation in its row."""
    full_epoch = source_size(job).epoch
    for row in recommendation.contenders(rows):
        trial = probing.paced(runner, row, target, full_epoch)
        row["utilisation"] = trial["utilisation"]
        found = trial["reason"] if trial["status"] != "ok" else f"{row['utilisation']:.0%}"
        status(f"diagnose: utilisation with {pair(row)}: {found}")


def _chosen_cell(
    job: RankedParams, choice: dict[str, Any], rows: Summary, copies: Conversions, memory: int
) -> changes.ChosenCell:
    scanned, table = read_json(Path(job.scan)), scanned_table(job)
    nearby = [row for row in rows if row["storage"] == choice["storage"]]
    return changes.ChosenCell(
        row=choice,
        copy=copies[copy_key(choice)],
        table=table,
        split=next(s for s in table.splits if s.name == measured_split(scanned["splits"])),
        converted=not all(is_loose_files(row) or is_users_shards(row) for row in nearby),
        fits_at=memory / scanned["source_files"] if job.options.cache == AUTO else 0.0,
        work=job.outdir.state / DIAGNOSE,
    )


def _measure(job: RankedParams, runner: Runner, rows: Summary, copies: Conversions) -> None:
    status("diagnose: the ceilings of storage, decoding and handing over")
    probing.ceilings(runner, rows)
    if not (ranked := recommendation.deciding(rows)):
        return
    target = target_for(job, ranked)
    if target and ranked[0]["workload"] != "raw":
        _pace(job, runner, ranked, target)
    choice, _ = recommendation.pick(ranked, target)
    status(f"diagnose: {pair(choice)} on fewer cores, and with one thing changed")
    probing.scaling(runner, choice)
    others = [row for row in ranked if row["loader"] != OURS]
    if others and runner.options.budget.rounds > 1:
        probing.scaling(runner, recommendation.pick(others, target)[0])
    changes.try_changes(
        runner, _chosen_cell(job, choice, ranked, copies, runner.options.memory), gain_is_open
    )


def _diagnose(job: RankedParams) -> None:
    trials, copies, cache = read_results(job, job.final)
    rows = _on_intact_copies(probing.explained(summarise(trials, copies, cache)), copies)
    # Of the copies on a node's own disk, only those that may be recommended are staged again.
    wanted = {*map(copy_key, recommendation.contenders(recommendation.deciding(rows)))}
    rows = [row for row in rows if row["storage"] not in job.scratches or copy_key(row) in wanted]
    with _runner_for(job, DIAGNOSE, rows, copies, trials) as (runner, rows):
        # After a small change to the data, the earlier diagnosis still holds.
        done = {"trials": fingerprint(runner.log.rows), "target_rate": job.target_rate}
        if read_json(marker := job.outdir.state / "diagnosed.json") == done:
            return
        # Another target is a new question, and what failed gets another try.
        runner.log.keep(lambda t: t["stage"] != labels.PACED and t["status"] == "ok")
        runner.log.save()
        _measure(job, runner, rows, copies)
        for trial in (trial for trial in runner.log.rows if trial["status"] in FAULTS):
            say(f"warning: {failure_note(trial)}")
    saved = read_trials(job.outdir.path / trials_name(DIAGNOSE))
    write_json(marker, done | {"trials": fingerprint(saved)} if saved else {})


def diagnose(job: RankedParams) -> Receipt:
    """Measures why the result is what it is. No trouble here may keep it from its report."""
    receipt: Receipt = {"target_rate": job.target_rate}
    drop_forced_trials(job)
    log = job.outdir.output(trials_name(DIAGNOSE))
    try:
        _diagnose(job)
    except (FeedrateError, OSError) as error:
        log_traceback()
        TrialLog(log, "").save()
        receipt["stopped"] = f"The diagnosis stopped: {errors.describe(error).rstrip('.')}."
        say(f"warning: {receipt['stopped']} The same command tries it again.")
    return receipt


def _profile_lines(row: dict[str, Any], found: ProfileResult, folder: Folder) -> list[str]:
    stages, given = found.stages, settings_text(found.config.settings)
    who = "One rank alone" if row["world_size"] > 1 else "It"
    rate, ranked = stages.samples / stages.seconds, row["samples_per_s"]
    notes = found.notes if row["device"] == CPU else [*found.notes, _ON_A_GPU]
    return [
        f"Profile of {describe(row)}, on {row['storage']}" + (f" ({given}):" if given else ":"),
        *stages.as_table(),
        f"  {who} gave {rate:,.0f} samples/s while profiled. The ranking has {ranked:,.0f}.",
        *(f"  {note}" for note in notes),
        "",
        *(str(folder.path / name) for name in NAMES if name in found.texts),
    ]


def profile(job: ProfileParams) -> Receipt:
    """Profiles one cell. It reads the results, and adds nothing to them."""
    summary = read_summary(job.outdir.path / SUMMARY)
    row = find_cell(summary, read_json(job.outdir.path / RECOMMENDATION)["cell"], job.cell)
    cell, copies = Cell.from_columns(row), read_results(job, with_final=False)[1]
    if cell.loader == "dali" and cell.device != CPU:
        raise FeedrateError(
            f"{describe(row)} cannot be profiled: DALI's operators on a GPU cannot be timed one "
            "by one. Name another cell, such as profile=dali+raw."
        )
    if plugin := plugin_of(cell.format, cell.loader):
        raise FeedrateError(
            f"{describe(row)} cannot be profiled: the stages of {plugin.title} are its own. "
            "Name another cell, such as profile=files+torch."
        )
    copy = copies[cell.copy]
    if not _is_intact(copy):
        raise FeedrateError(
            f"{quoted(copy['folder'])} is gone or has changed. The target {cell.format} renews it."
        )
    ledger = job.outdir.state / "profiles" / f"{cell.id}.json"
    folder = Folder(job.outdir.path / PROFILE / cell.id, ledger)
    folder.refuse_foreign()

    options = replace(fitted_options(job, copies.values()), nodes=1)
    with open_runner(job, options, [copy], {PROFILE: None}) as runner:
        if "refused" in copy:
            raise FeedrateError(f"{copy_name(copy)} cannot be staged: {copy['refused']}.")
        profiler = Profiler(options.budget.ceiling_s * _PROFILE_DURATION, runner.timeout)
        # Of several ranks the first, with its share of the node.
        cores = max(1, machine.cores() // math.ceil(cell.world_size / cell.nodes))
        config = runner.trial_config(cell, row["settings"] or {}, cores=cores)
        found = profiler.profile(config, job.packages)
    folder.replace(found.texts)
    return {"lines": _profile_lines(row, found, folder)}
