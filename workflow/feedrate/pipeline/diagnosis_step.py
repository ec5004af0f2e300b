"""The step that measures why the result is what it is. A trial that fails here is only a note."""

from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.bench.cells import FAULTS, copy_key, measured_split
from feedrate.bench.diagnosis import changes, labels, probing
from feedrate.bench.plan import AUTO
from feedrate.bench.runner import Runner
from feedrate.bench.trials import TrialLog
from feedrate.console import say
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, describe, log_traceback
from feedrate.formats import BASELINE, EXISTING
from feedrate.loaders import OURS
from feedrate.pipeline.conversion_steps import scanned_table
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import DIAGNOSE, trials_name
from feedrate.pipeline.report_steps import extent_of, gather
from feedrate.pipeline.timed_steps import brief_of, runner_of, still_there
from feedrate.report import recommendation
from feedrate.report.diagnosed import note
from feedrate.report.sections import pair
from feedrate.report.summary import Conversions, Summary, summarise


def _pace(job: Job, runner: Runner, rows: Summary) -> None:
    """Notes each one's utilisation in its row."""
    full_epoch = extent_of(job).epoch
    for row in recommendation.contenders(rows):
        trial = probing.paced(runner, row, job.target_rate, full_epoch)
        row["utilisation"] = trial["utilisation"]
        found = trial["reason"] if trial["status"] != "ok" else f"{row['utilisation']:.0%}"
        say(f"diagnose: utilisation with {pair(row)}: {found}")


def _situation(
    job: Job, choice: dict[str, Any], rows: Summary, copies: Conversions
) -> changes.Situation:
    scanned, table = read_json(Path(job.scan)), scanned_table(job)
    others = {row["format"] for row in rows if row["storage"] == choice["storage"]}
    return changes.Situation(
        row=choice,
        copy=copies[copy_key(choice)],
        table=table,
        split=next(s for s in table.splits if s.name == measured_split(scanned["splits"])),
        converted=bool(others - {BASELINE, EXISTING}),
        fits_at=machine.memory() / scanned["source_files"] * (job.brief["cache"] == AUTO),
        work=job.outdir.state / DIAGNOSE,
    )


def _measure(job: Job, runner: Runner, rows: Summary, copies: Conversions) -> None:
    say("diagnose: the ceilings of storage, decoding and handing over")
    probing.ceilings(runner, rows)
    if not (ranked := recommendation.deciding(rows)):
        return
    if job.target_rate and ranked[0]["workload"] != "raw":
        _pace(job, runner, ranked)
    choice, _ = recommendation.pick(ranked, job.target_rate)
    say(f"diagnose: {pair(choice)} on fewer cores, and with one thing changed")
    probing.scaling(runner, choice)
    others = [row for row in ranked if row["loader"] != OURS]
    if others and runner.brief.effort.rounds > 1:
        probing.scaling(runner, recommendation.pick(others, job.target_rate)[0])
    changes.try_changes(runner, _situation(job, choice, ranked, copies))


def _diagnose(job: Job) -> None:
    trials, copies, cache = gather(job, job.final)
    there = still_there(copies)
    summary = summarise(trials, copies, cache)
    rows = [row for row in probing.explained(summary) if copy_key(row) in there]
    # Of the copies on a node's own disk, only those that may be recommended are staged again.
    wanted = {*map(copy_key, recommendation.contenders(recommendation.deciding(rows)))}
    rows = [row for row in rows if row["storage"] not in job.scratches or copy_key(row) in wanted]
    needed = [copies[key] for key in dict.fromkeys(map(copy_key, rows))]
    with runner_of(job, DIAGNOSE, brief_of(job, copies.values()), needed, trials) as runner:
        # Another target is a new question, and what failed gets another try.
        runner.log.keep(lambda t: t["stage"] != labels.PACED and t["status"] == "ok")
        _measure(job, runner, [r for r in rows if "refused" not in copies[copy_key(r)]], copies)
        for trial in (trial for trial in runner.log.rows if trial["status"] in FAULTS):
            say(f"warning: {note(trial)}")


def diagnose(job: Job) -> Receipt:
    """The rankings are finished, so no trouble here may keep them from their report."""
    receipt, log = {"target_rate": job.target_rate}, job.outdir.output(trials_name(DIAGNOSE))
    try:
        _diagnose(job)
    except (FeedrateError, OSError) as error:
        log_traceback()
        TrialLog(log, "").save()
        receipt["stopped"] = f"The diagnosis stopped: {describe(error).rstrip('.')}."
        say(f"warning: {receipt['stopped']} The same command tries it again.")
    return receipt
