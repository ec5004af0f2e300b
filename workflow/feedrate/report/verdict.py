"""The answer in words, for the top of the page and the end of the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedrate import console
from feedrate.bench.cells import FAULTS
from feedrate.formats import BASELINE
from feedrate.loaders import OURS
from feedrate.report.recommendation import deciding
from feedrate.report.summary import Summary

FORMAT_NAMES = {
    "files": "loose files",
    "tar": "WebDataset tar",
    "tfrecord": "TFRecord",
    "recordio": "RecordIO",
    "zarr": "Zarr",
    "tiledb": "TileDB",
}
LOADER_NAMES = {"torch": "PyTorch's DataLoader", "dali": "DALI", OURS: "feedrate.Loader"}


@dataclass(frozen=True)
class Verdict:
    headline: str
    reasons: list[str]
    cautions: list[str]


def settings_text(settings: dict[str, Any] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (settings or {}).items())


def _pair(row: dict[str, Any]) -> str:
    return f"{FORMAT_NAMES[row['format']]} with {LOADER_NAMES[row['loader']]}"


def _rate(row: dict[str, Any]) -> str:
    return f"{row['samples_per_s']:,.0f} samples/s"


def verdict(summary: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> Verdict:
    cautions = list(_cautions(summary, answer, facts))
    if answer["cell"] is None:
        return Verdict("No recommendation: no loader passed its check.", [], cautions)
    cells = {row["cell"]: row for row in summary}
    choice = cells[answer["cell"]]
    headline = f"Use {_pair(choice)}"
    if any(copy["folder"] == answer["path"] and copy["in_place"] for copy in facts["copies"]):
        headline = f"Keep your loose files, and read them with {LOADER_NAMES[choice['loader']]}"
    elif choice["format"] == BASELINE:
        headline = f"Use the copy of your loose files, with {LOADER_NAMES[choice['loader']]}"
    if len({row["storage"] for row in summary}) > 1:
        headline += f", on {choice['storage']}"
    reasons = list(_reasons(cells, choice, answer))
    if target := facts["settings"]["target_rate"]:
        rows = deciding(summary)
        enough = sum(row["samples_per_s"] >= target for row in rows)
        reasons.append(
            f"{enough} of {len(rows)} pairs reach your target of {target:,.10g} samples/s."
        )
    return Verdict(f"{headline}.", reasons, cautions)


def _reasons(
    cells: dict[str, dict[str, Any]], choice: dict[str, Any], answer: dict[str, Any]
) -> Iterator[str]:
    ranked = [
        r for r in cells.values() if r["ranking"] == choice["ranking"] and r["status"] == "ok"
    ]
    line = f"It delivered {_rate(choice)} in the {choice['workload']} workload"
    usual = next((r for r in ranked if (r["format"], r["loader"]) == (BASELINE, "torch")), choice)
    if usual is not choice and not usual["reason"]:  # a remark means that it was held back
        line += f", {choice['speedup_vs_files'] / usual['speedup_vs_files']:.2f}× {_pair(usual)}"
    yield f"{line}. Settings: {settings_text(choice['settings'])}."

    formats = {row["format"] for row in ranked}
    if BASELINE not in formats:
        yield "Loose files are not in this ranking, so it does not say whether converting pays."
    elif choice["format"] != BASELINE:
        yield (
            f"That is {choice['speedup_vs_files']:.2f}× the best that loose files gave. "
            f"The copy took {console.duration(choice['conversion_s'])} to write, "
            f"and takes {console.size(choice['disk_bytes'])}."
        )
    elif len(formats) > 1:
        yield "No converted format was clearly faster, so converting would not pay at this work."
    else:
        yield "No converted format has a result here, so this does not say whether converting pays."

    if ties := [cells[cell] for cell in answer["ties"]]:
        if any(row["storage"] != choice["storage"] for row in ties):
            names = ", ".join(f"{r['format']} + {r['loader']} on {r['storage']}" for r in ties)
        elif len({row["loader"] for row in ties}) == 1:
            formats_tied = ", ".join(FORMAT_NAMES[row["format"]] for row in ties)
            names = f"{formats_tied} with {LOADER_NAMES[ties[0]['loader']]}"
        else:
            names = ", ".join(f"{row['format']} + {row['loader']}" for row in ties)
        yield f"Too close to it to tell apart: {names}."
    if choice["loader"] == OURS and (other := answer["without_feedrate"]):
        settings = settings_text(other["settings"])
        yield f"Without our loader, use {_pair(other)}: {_rate(other)}. Settings: {settings}."

    same = (choice["storage"], choice["format"], choice["loader"], "raw", "ok")
    keys = ("storage", "format", "loader", "workload", "status")
    raw = next((r for r in cells.values() if tuple(r[key] for key in keys) == same), choice)
    if (ratio := raw["samples_per_s"] / choice["samples_per_s"]) >= 3:
        yield f"Decoding sets the pace: without it, the same pair reads {ratio:,.0f}× as fast."


def _cautions(summary: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> Iterator[str]:
    if facts["demo"]:
        yield "This is the demo, on generated pictures. For your data, add --config source=PATH."
    if faults := [row for row in summary if row["status"] in FAULTS]:
        yield f"{console.counted(len(faults), 'cell')} did not pass: see the rankings for why."
    if facts["bad"]:
        yield f"{console.counted(facts['bad'], 'bad file')} left out: see skipped.csv."
    rows = deciding(summary)
    if not rows:
        return
    if answer["path"] in facts["gone"]:
        yield f"That dataset has been deleted. The target convert_{answer['format']} renews it."
    tied = {row["format"] for row in rows if row["cell"] in answer["ties"]}
    if BASELINE in tied and answer["format"] != BASELINE:
        yield (
            "The rounds were too noisy to prove the lead over loose files. Before you convert "
            "much data, run preset=thorough on a quiet machine."
        )
    if abs(facts["drift"] - 1) > 0.1:
        yield (
            f"In the final, the same cells ran at {1 / facts['drift']:.0%} of their earlier rates. "
            "Places allow for that; is other work running on this machine?"
        )
    if rows[0]["rounds"] < 2:
        yield "Indicative: one round and no tuning. Use preset=standard to decide."
    if rows[0]["epoch_samples"] < (needed := max(row["steady_samples"] for row in rows)):
        yield (
            f"Indicative: with only {console.counted(rows[0]['epoch_samples'], 'sample')}, "
            f"starting an epoch weighs on the rates. A steady rate needs about {needed:,}."
        )
    if unknown := sorted({row["format"] for row in rows if row["cache"] != "warm"}):
        yield f"The page cache did not hold all of {', '.join(unknown)}, so that is ranked apart."
    if answer["cache"] == "warm" and facts["source_bytes"] > facts["machine"]["memory_bytes"]:
        yield (
            f"Rates are for data in the page cache, but your "
            f"{console.size(facts['source_bytes'])} do not fit in memory. "
            "Training will wait for the storage, which was not measured."
        )
