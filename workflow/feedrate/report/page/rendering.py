"""`report.html`: one file that needs no network. Samples go into the contact sheet instead."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from feedrate import console
from feedrate.bench.cells import FAULTS
from feedrate.bench.check.shuffling import LEAST_QUALITY
from feedrate.report import tables, wording
from feedrate.report.bottlenecks import BOTTLENECKS
from feedrate.report.page import charts, method_text
from feedrate.report.rankings import leading_rankings, rankings
from feedrate.report.recommendation import LEAST_UTILISATION
from feedrate.report.summary import Summary
from feedrate.report.verdict import Verdict
from feedrate.report.wording import CONTACT_SHEET, pair


def _file(name: str) -> str:
    return resources.files("feedrate.report.page").joinpath(name).read_text("utf-8")


def _shown(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return wording.printable(value) if is_text else value


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_file),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"size": console.size, "counted": console.counted}
    templates.filters |= {"number": tables.number, "percent": tables.percent, "pair": pair}
    templates.globals.update(tables=tables, wording=wording, method=method_text)
    templates.globals.update(FAULTS=FAULTS, BOTTLENECKS=BOTTLENECKS, CONTACT_SHEET=CONTACT_SHEET)
    templates.globals.update(LEAST_QUALITY=LEAST_QUALITY, LEAST_UTILISATION=LEAST_UTILISATION)
    return templates


def render_contact_sheet(facts: dict[str, Any]) -> str:
    page = _templates().get_template("contact_sheet.html.jinja")
    return page.render(facts=facts, style=Markup(_file("page.css")))


def render(
    summary: Summary, recommendation: dict[str, Any], verdict: Verdict, facts: dict[str, Any]
) -> str:
    chosen, found, script = recommendation["cell"], facts["findings"], _file("page.js")
    every = rankings(summary)
    leading = leading_rankings(every)
    leading.sort(key=lambda ranking: all(row["cell"] != chosen for row in ranking.rows))
    main = leading[0].passed if leading else []
    target = facts["settings"]["target_rate"]
    drawn = {
        "rankings": [charts.ranking(ranking, chosen, target) for ranking in leading],
        "ceilings": [charts.ceilings(ranking, chosen) for ranking in leading],
        "paced": charts.paced(summary, chosen, found),
        "behaviour": [
            *charts.cold_and_warm(summary),
            charts.shuffling(summary, main),
            *charts.scaling(summary, main, chosen, found),
            charts.waits(main, chosen, facts["waits"]),
        ],
        "costs": charts.costs(facts),
        "dataset": [*charts.contents(facts["overview"], facts["noun"])],
    }
    page = _templates().get_template("page.html.jinja")
    return page.render(
        verdict=verdict,
        recommendation=recommendation,
        facts=facts,
        found=found,
        target=target,
        summary=summary,
        charts=drawn,
        leading=leading,
        others=[ranking for ranking in every if ranking not in leading],
        measured=max((row["epoch_samples"] or 0 for row in summary), default=0),
        style=Markup(_file("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
