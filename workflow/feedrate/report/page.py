"""`report.html`: one file that needs no network."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from feedrate import console
from feedrate.bench.cells import FAULTS
from feedrate.bench.shuffling import LEAST_QUALITY
from feedrate.report import charts, dataset_charts, findings, sections, tables, wording, workloads
from feedrate.report.summary import Summary
from feedrate.report.verdict import Verdict


def _file(name: str) -> str:
    return resources.files("feedrate.report").joinpath(name).read_text("utf-8")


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
    templates.filters |= {"number": tables.number, "percent": tables.percent, "pair": sections.pair}
    templates.globals |= {"tables": tables, "wording": wording, "workloads": workloads}
    templates.globals |= {"findings": findings, "FAULTS": FAULTS, "LEAST_QUALITY": LEAST_QUALITY}
    return templates


def render(
    summary: Summary, answer: dict[str, Any], verdict: Verdict, facts: dict[str, Any]
) -> str:
    chosen, found, script = answer["cell"], facts["findings"], _file("page.js")
    rankings = sections.rankings(summary)
    leading = sections.leading(rankings)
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
        "costs": dataset_charts.costs(facts),
        "dataset": [*dataset_charts.contents(facts.get("overview") or {}, facts["noun"])],
    }
    page = _templates().get_template("page.html.jinja")
    return page.render(
        verdict=verdict,
        answer=answer,
        facts=facts,
        found=found,
        target=target,
        summary=summary,
        charts=drawn,
        leading=leading,
        others=[ranking for ranking in rankings if ranking not in leading],
        sweeps=sections.sweeps(summary),
        measured=max((row["epoch_samples"] or 0 for row in summary), default=0),
        style=Markup(_file("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
