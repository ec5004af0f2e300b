"""What the reader should know before trusting the answer."""

from collections.abc import Iterator
from typing import Any

from feedrate import console
from feedrate.bench.cells import FAULTS, UNKNOWN, WARM
from feedrate.bench.diagnosis.probing import works_on_gpu
from feedrate.bench.usage import BUSY
from feedrate.formats import BASELINE, EXISTING
from feedrate.report.recommendation import deciding
from feedrate.report.summary import Summary, is_baseline


def cautions(summary: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> Iterator[str]:
    if facts["demo"]:
        yield "This is the demo, on generated pictures. For your data, add --config source=PATH."
    if faults := [row for row in summary if row["status"] in FAULTS]:
        yield f"{console.counted(len(faults), 'cell')} did not pass: see the rankings for why."
    yield from _of_the_machine(summary, facts)
    if rows := deciding(summary):
        yield from _of_the_answer(rows, answer, facts)


def _of_the_machine(summary: Summary, facts: dict[str, Any]) -> Iterator[str]:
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


def _of_the_answer(rows: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> Iterator[str]:
    if answer["path"] in facts["gone"]:
        yield f"That dataset has been deleted. The target convert_{answer['format']} renews it."
    tied = [row for row in rows if row["cell"] in answer["ties"]]
    if any(map(is_baseline, tied)) and answer["format"] not in (BASELINE, EXISTING):
        yield (
            "The rounds were too noisy to prove the lead over loose files. Before you convert "
            "much data, run preset=thorough on a quiet machine."
        )
    if any(row["cell"] == answer["cell"] and works_on_gpu(row) for row in rows):
        yield (
            "This loader may decode on the GPU, which it had to itself. In training, it shares "
            "the GPU with your model."
        )
    if rows[0]["rounds"] < 2:
        yield "Indicative: one round and no tuning. Use preset=standard to decide."
    if rows[0]["epoch_samples"] < (needed := max(row["steady_samples"] for row in rows)):
        yield (
            f"Indicative: with only {console.counted(rows[0]['epoch_samples'], 'sample')}, "
            f"starting an epoch weighs on the rates. A steady rate needs about {needed:,}."
        )
    if answer["cache"] == WARM and facts["source_bytes"] > facts["machine"]["memory_bytes"]:
        yield (
            f"Rates are for data in the page cache, but your "
            f"{console.size(facts['source_bytes'])} do not fit in memory. "
            "Training will wait for the storage: set cache=auto to measure that."
        )
