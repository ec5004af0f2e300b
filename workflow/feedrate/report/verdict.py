"""The recommendation and its warnings in words, for the page's top and the terminal's end."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from feedrate import console
from feedrate.adapters import CPU, OURS
from feedrate.bench.cells import (
    FAULTS,
    UNKNOWN,
    WARM,
    Row,
    copy_key,
    is_baseline,
    is_users_shards,
    is_yours,
    ranks_text,
)
from feedrate.bench.diagnosis.probing import works_on_gpu
from feedrate.bench.timing.usage import BUSY
from feedrate.report.answers import Answer, answers
from feedrate.report.rankings import remark
from feedrate.report.recommendation import by_storage, deciding, pick, unconverted
from feedrate.report.statistics.ties import BEYOND_LOAD, CLOSE
from feedrate.report.summary import Summary, does_other_work, is_users_files
from feedrate.report.wording import (
    copy_text,
    loader_text,
    pair,
    pair_text,
    rate_text,
    settings_text,
    undecoded_text,
    utilisation_text,
)
from feedrate.storage.cassandra_url import CASSANDRA


@dataclass(frozen=True)
class Verdict:
    headline: str
    reasons: list[str]
    warnings: list[str]
    answers: list[Answer] = field(default_factory=list)
    spoiled: str = ""  # it goes before all else


def _headline(choice: Row, path: str, facts: dict[str, Any]) -> str:
    loader = loader_text(choice)
    if is_users_shards(choice):
        what = "arrays" if facts["view"].get("window") else "shards"
        if choice["storage"] == CASSANDRA:
            return f"Keep your table, and read it with {loader}"
        return f"Keep your {what}, and read them with {loader}"
    if any(copy["folder"] == path and copy.get("in_place") for copy in facts["copies"]):
        return f"Keep your loose files, and read them with {loader}"
    if is_baseline(choice) and facts["loose"]:
        return f"Use the copy of your loose files, with {loader}"
    return f"Use {pair_text(choice)}"


def _with_gain(headline: str, choice: Row, yours: Row) -> str:
    """It leads with the gain over the user's own loader, if that is beyond doubt."""
    gain, low = choice["speedup_vs_yours"], choice["speedup_vs_yours_ci_low"]
    advice = f"{headline[0].lower()}{headline[1:]}"
    if (low or 0) > (BEYOND_LOAD if choice["disturbed"] or yours["disturbed"] else CLOSE):
        return f"{gain:.1f}× your loader: {advice}"
    if gain > CLOSE:
        return f"Cannot tell whether your loader is beaten. To try the fastest, {advice}"
    return f"Keep your loader: nothing was clearly faster. Of the others, {advice}"


def _about_yours(choice: Row, yours: Row) -> str:
    if yours["status"] != "ok":
        return f"Your loader has no rate: {yours['reason'].rstrip('.')}."
    line = f"Your loader delivered {rate_text(yours['samples_per_s'])}"
    if does_other_work(yours):
        return (
            f"{line}, but it does other work, so there is no gain to state: {remark(yours)}. "
            "Give its transform as transform=module:attribute."
        )
    if gain := choice.get("speedup_vs_yours"):
        low, high = choice["speedup_vs_yours_ci_low"], choice["speedup_vs_yours_ci_high"]
        line += f", and this {gain:.2f}× that" + (
            f" (95% interval {low:.2f}–{high:.2f})" if low else ""
        )
    return f"{line}. It ran unchanged, and {remark(yours).replace('; ', ', and ')}."


def _python_steps(choice: Row, facts: dict[str, Any]) -> Iterator[str]:
    """Those of the user's transform that our loader has no op for, and their cost."""
    lines = facts.get("explained", {}).get(choice["workload"], "").splitlines()
    if in_python := [line for line in lines if "Python" in line]:
        yield " ".join(["In feedrate.Loader, part of your transform is not native.", *in_python])


def _margins(choice: Row, ranked: Summary) -> Iterator[str]:
    """Over the best that the data gave as it stands, and over what most people use."""
    rate = choice["samples_per_s"]
    existing = [row["samples_per_s"] for row in ranked if is_users_shards(row)]
    if existing and not is_users_shards(choice):
        yield f"{rate / max(existing):.2f}× the best that your data gave as it stands"
    if choice["speedup_vs_files"] and not is_baseline(choice):
        low, high = choice["speedup_ci_low"], choice["speedup_ci_high"]
        interval = f" (95% interval {low:.2f}–{high:.2f})" if low else ""
        yield f"{choice['speedup_vs_files']:.2f}× the best that loose files gave{interval}"
    dataloader = next((r for r in ranked if is_users_files(r) and r["loader"] == "torch"), choice)
    if dataloader is not choice and not remark(dataloader):  # a remark means that it was held back
        yield f"{rate / dataloader['samples_per_s']:.2f}× the rate of {pair_text(dataloader)}"


def _ties(choice: Row, ties: Summary) -> str:
    if any(row["storage"] != choice["storage"] for row in ties):
        return ", ".join(f"{pair(row)} on {row['storage']}" for row in ties)
    if len({*map(loader_text, ties)}) == 1:
        return f"{', '.join(map(copy_text, ties))} with {loader_text(ties[0])}"
    return ", ".join(map(pair, ties))


def _reasons(
    cells: dict[str, Row], choice: Row, recommendation: dict[str, Any], facts: dict[str, Any]
) -> Iterator[str]:
    gpu = facts["machine"].get("gpu") or "GPU"
    ranked = [
        r for r in cells.values() if r["ranking"] == choice["ranking"] and r["status"] == "ok"
    ]
    rate = rate_text(choice["samples_per_s"])
    if choice.get("tokens_per_s"):
        rate = f"{choice['tokens_per_s']:,.0f} tokens/s ({rate})"
    line = f"It delivered {rate} in the {choice['workload']} workload"
    line += "" if choice["device"] == CPU else f", onto the {gpu}"
    line += "" if choice["cache"] == WARM else f" (cache {choice['cache']})"
    if names := undecoded_text(choice["workload"], facts):
        line += f", without decoding {names}"
    yield f"{line}. Settings: {settings_text(choice['settings']) or 'none'}."
    yield from (
        c["chunks"] for c in facts["copies"] if copy_key(c) == copy_key(choice) and c.get("chunks")
    )
    if margins := [*_margins(choice, ranked)]:
        yield f"That is {', and '.join(margins) if len(margins) < 3 else '; '.join(margins)}."
    faster = (r for r in ranked if r["samples_per_s"] > choice["samples_per_s"])
    for row in [r for r in faster if (r["utilisation"] or 1) < (choice["utilisation"] or 0)][:1]:
        busy = utilisation_text(row["utilisation"])
        yield f"Faster, but at only {busy} utilisation under your target: {pair_text(row)}."
    if ties := [cells[cell] for cell in recommendation["ties"]]:
        yield f"Not told apart from it: {_ties(choice, ties)}."
    if choice["loader"] == OURS and (other := recommendation["without_feedrate"]):
        rate, settings = rate_text(other["samples_per_s"]), settings_text(other["settings"])
        yield f"Without our loader, use {pair_text(other)}: {rate}. Settings: {settings or 'none'}."
    if choice["world_size"] > 1:
        yield (
            f"That rate is the total of {ranks_text(choice)}. The slowest gave "
            f"{choice['slowest_rank_per_s']:,.0f} samples/s, and scaling efficiency was "
            f"{choice['scaling_efficiency']:.0%}."
        )


def _other_storages(summary: Summary, choice: Row, facts: dict[str, Any]) -> Iterator[str]:
    target = facts["settings"]["target_rate"]
    for storage, rows in by_storage(summary).items():
        best = choice if storage == choice["storage"] else pick(rows, target)[0]
        if best is not choice:
            yield f"On {storage}, use {pair_text(best)}: {rate_text(best['samples_per_s'])}."
        if best["stage_s"]:
            took = console.duration(best["stage_s"])
            if facts["left_out"]:
                took += " for this subset"
            yield f"A job must first copy the dataset to {storage}, which took {took}."


def _spoiled(summary: Summary, choice: Row) -> str:
    """If other programs disturbed the rounds that the verdict rests on."""
    rows = deciding(summary)
    basis = [choice, *rows[:1], *unconverted(rows)[:1], *filter(is_yours, summary)]
    if not any(row["disturbed"] for row in basis):
        return ""
    return (
        "Other programs kept the processors busy, and spoiled this run: its rates are too low, and "
        "small leads mean nothing. On a quiet machine, run again with -R all."
    )


def verdict(summary: Summary, recommendation: dict[str, Any], facts: dict[str, Any]) -> Verdict:
    warned = list(warnings_for(summary, recommendation, facts))
    answered = answers(summary, recommendation, facts)
    if recommendation["cell"] is None:
        why = "no loader passed its check"
        if any(row["status"] == "ok" for row in summary):
            why = "it needs a result for lossless data that is well shuffled"
        return Verdict(f"No recommendation: {why}.", [], warned, answered)
    cells = {row["cell"]: row for row in summary}
    choice = cells[recommendation["cell"]]
    headline = _headline(choice, recommendation["path"], facts)
    if len({row["storage"] for row in summary}) > 1:
        headline += f", on {choice['storage']}"
    if not choice["converted"] and answered[0].advises:
        headline = f"Try converting to tar. Until then, {headline[0].lower()}{headline[1:]}"
    yours = next(filter(is_yours, summary), None)
    if yours and choice.get("speedup_vs_yours"):
        headline = _with_gain(headline, choice, yours)
    reasons = [
        *([_about_yours(choice, yours)] if yours else []),
        *_reasons(cells, choice, recommendation, facts),
        *_python_steps(choice, facts),
        *facts["windows"].get("lines", [])[1:],
        *_other_storages(summary, choice, facts),
    ]
    return Verdict(f"{headline}.", reasons, warned, answered, _spoiled(summary, choice))


def warnings_for(
    summary: Summary, recommendation: dict[str, Any], facts: dict[str, Any]
) -> Iterator[str]:
    if facts["demo"]:
        yield "This is the demo, on generated pictures. For your data, add --config source=PATH."
    if faults := [row for row in summary if row["status"] in FAULTS]:
        yield f"{console.counted(len(faults), 'cell')} did not pass: see the rankings for why."
    yield from _machine_warnings(summary, facts)
    if rows := deciding(summary):
        yield from _recommendation_warnings(rows, recommendation, facts)


def _machine_warnings(summary: Summary, facts: dict[str, Any]) -> Iterator[str]:
    unproven = (row for row in summary if row["cache"] == UNKNOWN and row["status"] == "ok")
    for storage, reason in {r["storage"]: r["reason"].split("; ")[0] for r in unproven}.items():
        yield f"On {storage}, rows with an unknown cache are ranked apart. They are {reason}."
    if facts["other_load"] > BUSY:
        yield (
            f"Other programs used {facts['other_load']:.0%} of the processors during a timed job. "
            "Run again on a quiet machine."
        )
    if facts["drift"] > 1.1:
        yield (
            f"The machine's speed drifted by {facts['drift'] - 1:.0%} between jobs. "
            "Comparisons across formats are widened by that."
        )


def _recommendation_warnings(
    rows: Summary, recommendation: dict[str, Any], facts: dict[str, Any]
) -> Iterator[str]:
    if recommendation["path"] in facts["gone"]:
        target = f"convert_{recommendation['format']}"
        yield f"That dataset has been deleted. The target {target} renews it."
    if any(row["cell"] == recommendation["cell"] and works_on_gpu(row) for row in rows):
        yield (
            "This loader may decode on the GPU, which it had to itself. In training, it shares "
            "the GPU with your model."
        )
    if not rows[0]["tuned"]:
        yield "Indicative: few rounds and no tuning. Use preset=standard to decide."
    if rows[0]["projected"] is False:
        yield "No rate could be projected to the whole source: the ranking says why."
    if rows[0]["epoch_samples"] < (needed := max(row["steady_samples"] for row in rows)):
        yield (
            f"Indicative: with only {console.counted(rows[0]['epoch_samples'], 'sample')}, "
            f"starting an epoch weighs on the rates. A steady rate needs about {needed:,}."
        )
    if recommendation["cache"] == WARM and facts["source_bytes"] > facts["cache_memory"]:
        yield (
            f"Rates are for data in the page cache, but your "
            f"{console.size(facts['source_bytes'])} do not fit in memory. "
            "Training will wait for the storage: set cache=auto to measure that."
        )
    if rows[0]["projected"]:
        yield (
            f"Your {console.size(facts['source_bytes'])} exceed the "
            f"{console.size(facts['cache_memory'])} of memory that is free for them, so rates are "
            "projected from the first part of an epoch."
        )
