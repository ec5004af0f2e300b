"""The answer in words, for the top of the page and the end of the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from feedrate import console
from feedrate.bench.cells import WARM, copy_name, ranks_text
from feedrate.formats import EXISTING
from feedrate.loaders import CPU, OURS
from feedrate.report.answers import answers
from feedrate.report.cautions import cautions
from feedrate.report.findings import Answer
from feedrate.report.names import copy_text, loader_text, pair_text, rate_text, settings_text
from feedrate.report.recommendation import by_storage, pick
from feedrate.report.sections import remark
from feedrate.report.summary import Summary, is_baseline

Row = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    headline: str
    reasons: list[str]
    cautions: list[str]
    answers: list[Answer] = field(default_factory=list)


def _headline(choice: Row, path: str, facts: dict[str, Any]) -> str:
    loader = loader_text(choice)
    if choice["format"] == EXISTING:
        return f"Keep your shards, and read them with {loader}"
    if any(copy["folder"] == path and copy.get("in_place") for copy in facts["copies"]):
        return f"Keep your loose files, and read them with {loader}"
    if is_baseline(choice) and facts.get("loose", True):
        return f"Use the copy of your loose files, with {loader}"
    return f"Use {pair_text(choice)}"


def _margins(choice: Row, ranked: Summary) -> Iterator[str]:
    """Over the best that the data gave as it stands, and over what most people use."""
    rate = choice["samples_per_s"]
    stands = [row["samples_per_s"] for row in ranked if row["format"] == EXISTING]
    if stands and choice["format"] != EXISTING:
        yield f"{rate / max(stands):.2f}× the best that your shards gave as they stand"
    if choice["speedup_vs_files"] and not is_baseline(choice):
        low, high = choice["speedup_ci_low"], choice["speedup_ci_high"]
        interval = f" (95% interval {low:.2f}–{high:.2f})" if low else ""
        yield f"{choice['speedup_vs_files']:.2f}× the best that loose files gave{interval}"
    usual = next((r for r in ranked if is_baseline(r) and r["loader"] == "torch"), choice)
    if usual is not choice and not remark(usual):  # a remark means that it was held back
        yield f"{rate / usual['samples_per_s']:.2f}× the rate of {pair_text(usual)}"


def _ties(choice: Row, ties: Summary) -> str:
    if any(row["storage"] != choice["storage"] for row in ties):
        return ", ".join(f"{copy_name(r)} + {r['loader']} on {r['storage']}" for r in ties)
    if len({*map(loader_text, ties)}) == 1:
        return f"{', '.join(map(copy_text, ties))} with {loader_text(ties[0])}"
    return ", ".join(f"{copy_name(row)} + {row['loader']}" for row in ties)


def _reasons(cells: dict[str, Row], choice: Row, answer: dict[str, Any], gpu: str) -> Iterator[str]:
    ranked = [
        r for r in cells.values() if r["ranking"] == choice["ranking"] and r["status"] == "ok"
    ]
    line = f"It delivered {rate_text(choice['samples_per_s'])} in the {choice['workload']} workload"
    line += "" if choice["device"] == CPU else f", onto the {gpu}"
    line += "" if choice["cache"] == WARM else f" (cache {choice['cache']})"
    yield f"{line}. Settings: {settings_text(choice['settings']) or 'none'}."
    if margins := [*_margins(choice, ranked)]:
        yield f"That is {', and '.join(margins) if len(margins) < 3 else '; '.join(margins)}."
    faster = (r for r in ranked if r["samples_per_s"] > choice["samples_per_s"])
    for row in [r for r in faster if (r["utilisation"] or 1) < (choice["utilisation"] or 0)][:1]:
        busy = f"{int(100 * row['utilisation'])}%"
        yield f"Faster, but at only {busy} utilisation under your target: {pair_text(row)}."
    if ties := [cells[cell] for cell in answer["ties"]]:
        yield f"Too close to it to tell apart: {_ties(choice, ties)}."
    if choice["loader"] == OURS and (other := answer["without_feedrate"]):
        rate, settings = rate_text(other["samples_per_s"]), settings_text(other["settings"])
        yield f"Without our loader, use {pair_text(other)}: {rate}. Settings: {settings or 'none'}."
    if choice["world_size"] > 1:
        yield (
            f"That rate is the total of {ranks_text(choice)}. The slowest gave "
            f"{choice['slowest_rank_per_s']:,.0f} samples/s, and scaling efficiency was "
            f"{choice['scaling_efficiency']:.0%}."
        )


def _of_storages(summary: Summary, choice: Row, facts: dict[str, Any]) -> Iterator[str]:
    target = facts["settings"]["target_rate"]
    for storage, rows in by_storage(summary).items():
        best = choice if storage == choice["storage"] else pick(rows, target)[0]
        if best is not choice:
            yield f"On {storage}, use {pair_text(best)}: {rate_text(best['samples_per_s'])}."
        if best["stage_s"]:
            took = console.duration(best["stage_s"]) + " for this subset" * bool(facts["left_out"])
            yield f"A job must first copy the dataset to {storage}, which took {took}."


def verdict(summary: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> Verdict:
    warnings, answered = list(cautions(summary, answer, facts)), answers(summary, answer, facts)
    if answer["cell"] is None:
        why = "no loader passed its check"
        if any(row["status"] == "ok" for row in summary):
            why = "it needs a result for lossless data that is well shuffled"
        return Verdict(f"No recommendation: {why}.", [], warnings, answered)
    cells = {row["cell"]: row for row in summary}
    choice = cells[answer["cell"]]
    headline = _headline(choice, answer["path"], facts)
    if len({row["storage"] for row in summary}) > 1:
        headline += f", on {choice['storage']}"
    if not choice["converted"] and answered[0].advises:
        headline = f"Try converting to tar. Until then, {headline[0].lower()}{headline[1:]}"
    reasons = [
        *_reasons(cells, choice, answer, facts["machine"].get("gpu") or "GPU"),
        *facts.get("windows", {}).get("lines", [])[1:],
        *_of_storages(summary, choice, facts),
    ]
    return Verdict(f"{headline}.", reasons, warnings, answered)
