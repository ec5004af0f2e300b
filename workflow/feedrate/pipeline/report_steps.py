"""The steps that turn trials into results. They read only CSV and JSON."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from feedrate.adapters import CPU
from feedrate.bench.cells import COLD, WARM, copy_key, is_users_shards, measured_split
from feedrate.bench.trials import Trial, other_load, read_trials
from feedrate.durable import read_json, write_json, write_text
from feedrate.formats import format_names
from feedrate.pipeline import description, export_loader
from feedrate.pipeline.job_params import Receipt, ReportParams, ResultsParams
from feedrate.pipeline.outdir import (
    CONTACT_SHEET,
    DIAGNOSE,
    FINAL,
    LOADER,
    MARKDOWN,
    RECOMMENDATION,
    REPORT,
    SUMMARY,
    trials_name,
)
from feedrate.report.bottlenecks import add_bottlenecks
from feedrate.report.diagnosis import findings
from feedrate.report.recommendation import SourceSize, cost, deciding, recommend, unconverted
from feedrate.report.statistics.drift import drift, usual_speed
from feedrate.report.summary import Conversions, Summary, read_summary, summarise, write_summary
from feedrate.report.terminal import closing_lines
from feedrate.report.verdict import verdict
from feedrate.report.writes import write_lines, write_tables

_ADVICE = ("words", "gain", "gain_ci_low", "gain_ci_high", "config", "lossy")


def read_results(job: ResultsParams, with_final: bool) -> tuple[list[Trial], Conversions, str]:
    """The trials, the copies, and the cache state that training would meet."""
    formats = [name for name in format_names() if name in job.benchmarks]
    names = map(trials_name, [*formats, FINAL] if with_final else formats)
    trials = [trial for name in names for trial in read_trials(job.outdir.path / name)]
    receipts = [read_json(Path(job.benchmarks[name])) for name in formats]
    copies = {copy_key(copy): copy for receipt in receipts for copy in receipt["copies"]}
    if not read_json(Path(job.scan))["loose"]:  # so loose files had to be written
        for copy in copies.values():
            copy["converted"] = not is_users_shards(copy) and not copy.get("in_place")
    return trials, copies, COLD if any(r["cache"] == COLD for r in receipts) else WARM


def _any_benchmark(job: ResultsParams) -> dict[str, Any]:
    """The receipt of any one, for what they all share."""
    return read_json(Path(next(iter(job.benchmarks.values()))))


def _undecoded(job: ResultsParams, summary: Summary) -> list[str]:
    """The fields that the deciding workload left as stored bytes."""
    workload = next((row["workload"] for row in deciding(summary)), None)
    return _any_benchmark(job).get("undecoded", {}).get(workload, [])


def target_for(job: ResultsParams, summary: Summary) -> float | None:
    """A rate that leaves out some decoding cannot be held against a model's."""
    return None if _undecoded(job, summary) else job.target_rate


def source_size(job: ResultsParams) -> SourceSize:
    scanned = read_json(Path(job.scan))
    scale = description.source_scale(scanned)
    samples = _any_benchmark(job)["windows"].get("splits") or scanned["splits"]
    return SourceSize(scale, scale * samples[measured_split(scanned["splits"])])


def _diagnosis(job: ReportParams) -> list[Trial]:
    return read_trials(job.outdir.path / trials_name(DIAGNOSE)) if job.diagnosis else []


def _cost(job: ResultsParams, summary: Summary, cell: str | None, copies: Conversions) -> Any:
    """None where the recommendation needs no conversion."""
    rows = deciding(summary)
    choice = next((row for row in rows if row["cell"] == cell), None)
    if not choice or not choice["converted"]:
        return None
    as_it_is = unconverted([row for row in rows if row["storage"] == choice["storage"]])
    baseline = next(iter(as_it_is), None)
    return cost(
        choice, copies[copy_key(choice)], baseline, source_size(job), target_for(job, summary)
    )


def _gpu(trials: list[Trial]) -> str | None:
    """Its name. The nodes of a cluster may differ."""
    return " and ".join(sorted({trial["gpu"] for trial in trials if trial["gpu"]})) or None


def _versions(trials: list[Trial]) -> dict[str, str]:
    of_plugins = (item for trial in trials for item in (trial["libraries"] or {}).items())
    return trials[-1]["versions"] | dict(of_plugins)


def aggregate(job: ReportParams) -> Receipt:
    trials, copies, cache = read_results(job, job.final)
    summary = summarise(trials, copies, cache)
    if tokens := _any_benchmark(job)["windows"].get("tokens"):
        for row in summary:
            row["tokens_per_s"] = row["samples_per_s"] and tokens * row["samples_per_s"]
    target = target_for(job, summary)
    diagnosis, speed = _diagnosis(job), usual_speed(trials)
    add_bottlenecks(summary, diagnosis, speed, target)
    answer = recommend(summary, {key: copy["folder"] for key, copy in copies.items()}, target)
    changes = findings(summary, answer["cell"], diagnosis, speed, target).changes
    advice = [change for change in changes if change.helps]
    answer |= {
        "cost": _cost(job, summary, answer["cell"], copies),
        "advice": [{key: vars(change)[key] for key in _ADVICE} for change in advice],
        "target_rate": target,
        "undecoded": _undecoded(job, summary),
        "gpu": _gpu([t for t in trials if t["cell"] == answer["cell"] and t["device"] != CPU]),
    }
    write_summary(job.outdir.output(SUMMARY), summary)
    write_json(job.outdir.output(RECOMMENDATION), answer | {"demo": job.demo})
    write_text(job.outdir.output(LOADER), export_loader.recommended(job, summary, answer, copies))
    job.outdir.seal(SUMMARY, RECOMMENDATION, LOADER)
    return {}


def report(job: ReportParams) -> Receipt:
    from feedrate.report import markdown
    from feedrate.report.page.rendering import render, render_contact_sheet

    trials, copies, _ = read_results(job, job.final)
    summary = read_summary(job.outdir.path / SUMMARY)
    answer = read_json(job.outdir.path / RECOMMENDATION)
    times = sorted(trial["time"][:16].replace("T", " ") for trial in trials)
    scanned = {"found": ""} | read_json(Path(job.scan))
    diagnosis, speed = _diagnosis(job), usual_speed(trials)
    writes = [row for path in job.writes for row in read_json(Path(path))["rows"]]
    functions = {"train_function": job.train_function, "eval_function": job.eval_function}
    facts = scanned | {
        "demo": job.demo,
        "settings_line": job.settings_line,
        "gone": job.gone,
        "view": job.view,
        "explained": next((read_json(Path(path)) or {} for path in job.tried), {}).get(
            "explained", {}
        ),
        "settings": functions | {"target_rate": answer["target_rate"]},
        "undecoded": _any_benchmark(job).get("undecoded", {}),
        "windows": _any_benchmark(job)["windows"],
        "cache_memory": _any_benchmark(job).get("cache_memory", trials[-1]["memory_bytes"]),
        "findings": findings(summary, answer["cell"], diagnosis, speed, answer["target_rate"]),
        "writes": write_tables(writes),
        "waits": {t["cell"]: t["waits_ms"] for t in trials if t["waits_ms"]},
        "drift": drift(trials),
        "other_load": max(
            other_load([*group]) for _, group in groupby(trials, itemgetter("conditions"))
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
    write_text(job.outdir.output(MARKDOWN), markdown.render(summary, words, facts))
    write_text(job.outdir.output(CONTACT_SHEET), render_contact_sheet(facts))
    job.outdir.seal(REPORT, MARKDOWN, CONTACT_SHEET)
    return {"lines": [*closing_lines(summary, words), *write_lines(writes)]}
