"""`report.html`: one file that needs no network."""

from importlib import resources
from typing import Any

import jinja2

from feedrate import console
from feedrate.report import charts
from feedrate.report.summary import Summary
from feedrate.report.terminal import rankings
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
        "number": "{:,.0f}".format,
    }
    source = resources.files("feedrate.report").joinpath("page.html.jinja").read_text("utf-8")
    return templates.from_string(source).render(
        verdict=verdict,
        answer=answer,
        facts=facts,
        rankings=[(rows, charts.ranking_chart(rows)) for rows in rankings(summary)],
        conversion_chart=charts.conversion_chart(facts["copies"]),
        measured=max((row["epoch_samples"] or 0 for row in summary), default=0),
    )
