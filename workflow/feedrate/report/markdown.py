"""`report.md`: a short report to paste into a ticket."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from feedrate import console
from feedrate.bench.cells import FAULTS, describe
from feedrate.report import rankings, tables, wording
from feedrate.report.summary import Summary
from feedrate.report.verdict import Verdict

_MOST_FAULTS = 10
# Within a word an underscore marks nothing, so `target_rate` can stay as it is.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)([-+.)](?: |$)|--)")


def _text(words: object) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", wording.printable(str(words)).strip())
    return _LIST_MARK.sub(r"\1\\\2", escaped)


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(table: tables.Table) -> str:
    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(texts)} |"

    head = line(_text(column.title) for column in table.columns)
    rule = line("--:" if column.kind == tables.NUMBER else "---" for column in table.columns)
    body = (line(_text(column.text(row)) for column in table.columns) for row in table.rows)
    return "\n".join((head, rule, *body))


def _failures(summary: Summary) -> Iterator[str]:
    failed = [row for row in summary if row["status"] != "ok"]
    failed.sort(key=lambda row: row["status"] not in FAULTS)
    for row in failed[:_MOST_FAULTS]:
        yield f"{describe(row)}, on {row['storage']}: {row['status']}: {row['reason']}"
    if failed[_MOST_FAULTS:]:
        yield f"summary.csv has {len(failed) - _MOST_FAULTS} more."


def _blocks(summary: Summary, verdict: Verdict, facts: dict[str, Any]) -> Iterator[str]:
    if verdict.spoiled:
        yield f"**{_text(verdict.spoiled)}**"
    yield f"## {_text(verdict.headline)}"
    source = "generated pictures" if facts["demo"] else facts["source"]
    yield _text(f"feedrate report on {source}: {wording.dataset_line(facts)}.")
    yield _list(verdict.reasons)
    yield "\n".join(  # another kind of bullet starts another list
        f"* **{_text(answer.question)}** {_text(answer.short)} {_text(answer.detail)}"
        for answer in verdict.answers
    )
    if verdict.warnings:
        yield "### Cautions"
        yield _list(verdict.warnings)
    for ranking in rankings.leading_rankings(rankings.rankings(summary)):
        yield f"### {_text(ranking.title)} {_text(ranking.where)}"
        yield _table(tables.ranking_table(ranking))
        yield _text(" ".join(tables.ranking_legend(ranking)))
    findings = facts["findings"]
    if findings.changes:
        yield "### Changes that were tried"
        yield _table(tables.change_table(findings.changes))
    if findings.paced:
        yield f"### At {facts['settings']['target_rate']:,.10g} samples/s"
        yield _table(tables.paced_table(findings.paced, summary))
    if findings.ceilings:
        yield "### Ceilings"
        yield _list(f"{ceiling.title}: {ceiling.value}" for ceiling in findings.ceilings)
    for title, table in facts.get("writes", {}).items():
        yield f"### Writing: {_text(title)}"
        yield _table(table)
    if facts["copies"]:
        yield "### Conversion time and size on disk"
        yield _table(tables.copy_table(facts))
    if failures := _list(_failures(summary)):
        count = sum(row["status"] != "ok" for row in summary)
        yield f"### {console.counted(count, 'cell')} without a rate"
        yield failures
    yield "### Machine"
    yield _list(f"{name}: {value}" for name, value in wording.run_details(facts).items())


def render(summary: Summary, verdict: Verdict, facts: dict[str, Any]) -> str:
    return "\n\n".join(filter(None, _blocks(summary, verdict, facts))) + "\n"
