"""`report.html`: one file that needs no network."""

from importlib import resources
from typing import Any

import jinja2

from feedrate import console
from feedrate.bench.cells import copy_name
from feedrate.bench.shuffling import LEAST_QUALITY
from feedrate.report import charts, sections, workloads
from feedrate.report.summary import Summary
from feedrate.report.verdict import Verdict, settings_text


def render(
    summary: Summary, answer: dict[str, Any], verdict: Verdict, facts: dict[str, Any]
) -> str:
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {
        "size": console.size,
        "duration": console.duration,
        "counted": console.counted,
        "settings": settings_text,
        "copy": copy_name,
        "remark": sections.remark,
        "wait": lambda seconds: f"{1000 * seconds:,.{0 if seconds >= 0.01 else 2}f}",
        "number": "{:,.0f}".format,
    }
    source = resources.files("feedrate.report").joinpath("page.html.jinja").read_text("utf-8")
    return templates.from_string(source).render(
        verdict=verdict,
        answer=answer,
        workloads=workloads,
        facts=facts,
        rankings=[(r, charts.ranking_chart(r.rows)) for r in sections.rankings(summary)],
        sweeps=sections.sweeps(summary),
        several_storages=len({copy["storage"] for copy in facts["copies"]}) > 1,
        least_quality=LEAST_QUALITY,
        conversion_chart=charts.conversion_chart(facts["copies"]),
        measured=max((row["epoch_samples"] or 0 for row in summary), default=0),
    )
