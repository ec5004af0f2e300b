"""The steps that turn trials into results. They read only CSV and JSON."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from feedrate.bench.cells import COLD, WARM, copy_key, measured_split
from feedrate.bench.trials import Trial, other_load, read_trials
from feedrate.durable import read_json, write_json, write_text
from feedrate.formats import EXISTING, format_names
from feedrate.loaders import CPU
from feedrate.pipeline import take_home
from feedrate.pipeline.job import Job
from feedrate.pipeline.outdir import (
    DIAGNOSE,
    FINAL,
    LOADER,
    MARKDOWN,
    RECOMMENDATION,
    REPORT,
    SUMMARY,
    trials_name,
)
from feedrate.report.cost import Extent, cost
from feedrate.report.diagnosed import findings
from feedrate.report.levelling import drift, usual_speed
from feedrate.report.limits import explain
from feedrate.report.recommendation import deciding, recommend, unconverted
from feedrate.report.summary import Conversions, Summary, read_summary, summarise, write_summary
from feedrate.report.terminal import closing_lines
from feedrate.report.verdict import verdict
from feedrate.workloads.subjects import PICTURES

_OF_A_FOLDER = {"noun": "image", "subject": PICTURES, "found": "", "fields": {}}
_ADVICE = ("words", "gain", "gain_ci_low", "gain_ci_high", "config", "lossy")


def gather(job: Job, with_final: bool) -> tuple[list[Trial], Conversions, str]:
    """The trials, the copies, and the cache state that training would meet."""
    formats = [name for name in format_names() if name in job.benchmarks]
    names = map(trials_name, formats + [FINAL] * with_final)
    trials = [trial for name in names for trial in read_trials(job.outdir.path / name)]
    receipts = [read_json(Path(job.benchmarks[name])) for name in formats]
    copies = {copy_key(copy): copy for receipt in receipts for copy in receipt["copies"]}
    if not read_json(Path(job.scan)).get("loose", True):  # so loose files had to be written
        for copy in copies.values():
            copy["converted"] = copy["format"] != EXISTING and not copy.get("in_place")
    return trials, copies, COLD if any(r["cache"] == COLD for r in receipts) else WARM


def _windows(job: Job) -> dict[str, Any]:
    return read_json(Path(next(iter(job.benchmarks.values())))).get("windows", {})


def extent_of(job: Job) -> Extent:
    scanned = read_json(Path(job.scan))
    scale = 1 + scanned["left_out"] / scanned["records"]
    samples = _windows(job).get("splits") or scanned["splits"]
    return Extent(scale, scale * samples[measured_split(scanned["splits"])])


def _diagnosis(job: Job) -> list[Trial]:
    return read_trials(job.outdir.path / trials_name(DIAGNOSE)) if job.diagnosis else []


def _cost(job: Job, summary: Summary, cell: str | None, copies: Conversions) -> Any:
    """None where the recommendation needs no conversion."""
    rows = deciding(summary)
    choice = next((row for row in rows if row["cell"] == cell), None)
    if not choice or not choice["converted"]:
        return None
    as_it_is = unconverted([row for row in rows if row["storage"] == choice["storage"]])
    baseline, target = next(iter(as_it_is), None), job.settings["target_rate"]
    return cost(choice, copies[copy_key(choice)], baseline, extent_of(job), target)


def _gpu(trials: list[Trial]) -> str | None:
    """Its name. The nodes of a cluster may differ."""
    return " and ".join(sorted({trial["gpu"] for trial in trials if trial["gpu"]})) or None


def _versions(trials: list[Trial]) -> dict[str, str]:
    of_plugins = (item for trial in trials for item in (trial["libraries"] or {}).items())
    return trials[-1]["versions"] | dict(of_plugins)


def aggregate(job: Job) -> dict[str, Any]:
    trials, copies, cache = gather(job, job.final)
    summary, target = summarise(trials, copies, cache), job.settings["target_rate"]
    diagnosed = (_diagnosis(job), usual_speed(trials), target)
    explain(summary, *diagnosed)
    answer = recommend(summary, {key: copy["folder"] for key, copy in copies.items()}, target)
    advice = [c for c in findings(summary, answer["cell"], *diagnosed).changes if c.helps]
    answer |= {
        "cost": _cost(job, summary, answer["cell"], copies),
        "advice": [{key: vars(change)[key] for key in _ADVICE} for change in advice],
        "target_rate": target,
        "gpu": _gpu([t for t in trials if t["cell"] == answer["cell"] and t["device"] != CPU]),
    }
    write_summary(job.outdir.output(SUMMARY), summary)
    write_json(job.outdir.output(RECOMMENDATION), answer | {"demo": job.demo})
    write_text(job.outdir.output(LOADER), take_home.recommended(job, summary, answer, copies))
    job.outdir.seal(SUMMARY, RECOMMENDATION, LOADER)
    return {}


def report(job: Job) -> dict[str, Any]:
    from feedrate.report import markdown
    from feedrate.report.page import render

    trials, copies, _ = gather(job, job.final)
    summary = read_summary(job.outdir.path / SUMMARY)
    answer = read_json(job.outdir.path / RECOMMENDATION)
    times = sorted(trial["time"][:16].replace("T", " ") for trial in trials)
    scanned = _OF_A_FOLDER | read_json(Path(job.scan))
    diagnosed = (_diagnosis(job), usual_speed(trials), job.settings["target_rate"])
    facts = scanned | {
        **{key: vars(job)[key] for key in ("demo", "settings", "settings_line", "gone", "view")},
        "windows": _windows(job),
        "findings": findings(summary, answer["cell"], *diagnosed),
        "waits": {t["cell"]: t["waits_ms"] for t in trials if t["waits_ms"]},
        "drift": drift(trials),
        "other_load": max(
            other_load([*own]) for _, own in groupby(trials, itemgetter("conditions"))
        ),
        "copies": list(copies.values()),
        "machine": trials[-1] | {"gpu": _gpu(trials), "versions": _versions(trials)},
        "on_gpu": any(row["device"] != CPU for row in summary),
        "measured_from": times[0],
        "measured_to": f"{times[-1]} UTC",
    }
    facts["split"] = measured_split(facts["splits"])
    if job.diagnosis and (stopped := read_json(Path(job.diagnosis)).get("stopped")):
        facts["findings"].notes.append(stopped)
    words = verdict(summary, answer, facts)
    write_text(job.outdir.output(REPORT), render(summary, answer, words, facts))
    write_text(job.outdir.output(MARKDOWN), markdown.render(summary, answer, words, facts))
    job.outdir.seal(REPORT, MARKDOWN)
    return {"lines": closing_lines(summary, words)}
