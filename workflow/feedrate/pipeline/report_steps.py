"""The steps that turn trials into results. They read only CSV and JSON."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from feedrate.bench.cells import COLD, WARM, copy_key, measured_split
from feedrate.bench.trials import Trial, other_load, read_trials
from feedrate.durable import read_json, write_json, write_text
from feedrate.formats import ALL_FORMATS
from feedrate.pipeline import take_home
from feedrate.pipeline.job import Job
from feedrate.pipeline.outdir import FINAL, LOADER, RECOMMENDATION, REPORT, SUMMARY, trials_name
from feedrate.report.findings import Findings
from feedrate.report.levelling import drift
from feedrate.report.recommendation import recommend
from feedrate.report.summary import Conversions, read_summary, summarise, write_summary
from feedrate.report.terminal import closing_lines
from feedrate.report.verdict import verdict
from feedrate.workloads.subjects import PICTURES

_OF_A_FOLDER = {"noun": "image", "subject": PICTURES, "found": "", "fields": {}}


def gather(job: Job, with_final: bool) -> tuple[list[Trial], Conversions, str]:
    """The trials, the copies, and the cache state that training would meet."""
    formats = [name for name in ALL_FORMATS if name in job.benchmarks]
    names = map(trials_name, formats + [FINAL] * with_final)
    trials = [trial for name in names for trial in read_trials(job.outdir.path / name)]
    receipts = [read_json(Path(job.benchmarks[name])) for name in formats]
    copies = {copy_key(copy): copy for receipt in receipts for copy in receipt["copies"]}
    return trials, copies, COLD if any(r["cache"] == COLD for r in receipts) else WARM


def aggregate(job: Job) -> dict[str, Any]:
    trials, copies, cache = gather(job, job.final)
    summary = summarise(trials, copies, cache)
    answer = recommend(summary, {key: copy["folder"] for key, copy in copies.items()})
    write_summary(job.outdir.output(SUMMARY), summary)
    write_json(job.outdir.output(RECOMMENDATION), answer | {"demo": job.demo})
    write_text(job.outdir.output(LOADER), take_home.recommended(job, summary, answer, copies))
    job.outdir.seal(SUMMARY, RECOMMENDATION, LOADER)
    return {}


def report(job: Job) -> dict[str, Any]:
    from feedrate.report.page import render

    trials, copies, _ = gather(job, job.final)
    summary = read_summary(job.outdir.path / SUMMARY)
    answer = read_json(job.outdir.path / RECOMMENDATION)
    times = sorted(trial["time"][:16].replace("T", " ") for trial in trials)
    scanned = _OF_A_FOLDER | read_json(Path(job.scan))
    facts = scanned | {
        **{key: vars(job)[key] for key in ("demo", "settings", "settings_line", "gone", "view")},
        "windows": read_json(Path(next(iter(job.benchmarks.values())))).get("windows", {}),
        "findings": Findings(),
        "waits": {t["cell"]: t["waits_ms"] for t in trials if t["waits_ms"]},
        "drift": drift(trials),
        "other_load": max(
            other_load([*own]) for _, own in groupby(trials, itemgetter("conditions"))
        ),
        "copies": list(copies.values()),
        "machine": trials[-1],
        "measured_from": times[0],
        "measured_to": f"{times[-1]} UTC",
    }
    facts["split"] = measured_split(facts["splits"])
    words = verdict(summary, answer, facts)
    write_text(job.outdir.output(REPORT), render(summary, answer, words, facts))
    job.outdir.seal(REPORT)
    return {"lines": closing_lines(summary, words)}
