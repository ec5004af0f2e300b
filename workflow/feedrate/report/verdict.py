"""The answer in words, for the top of the page and the end of the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from feedrate import console
from feedrate.bench.cells import WARM, Cell, copy_name, ranks_text
from feedrate.formats import BASELINE, EXISTING, MEMMAP
from feedrate.formats.variants import DEFAULT
from feedrate.loaders import OURS
from feedrate.report.cautions import cautions
from feedrate.report.findings import Answer
from feedrate.report.recommendation import by_storage, deciding, pick
from feedrate.report.sections import remark
from feedrate.report.summary import Summary, is_baseline
from feedrate.workloads.subjects import NOTHING

FORMAT_NAMES = {
    "files": "loose files",
    "tar": "WebDataset tar",
    "tfrecord": "TFRecord",
    "recordio": "RecordIO",
    "zarr": "Zarr",
    "tiledb": "TileDB",
    MEMMAP: "a NumPy memory map",
    EXISTING: "your shards as they stand",
}
LOADER_NAMES = {"torch": "PyTorch's DataLoader", "dali": "DALI", OURS: "feedrate.Loader"}


@dataclass(frozen=True)
class Verdict:
    headline: str
    reasons: list[str]
    cautions: list[str]
    answers: list[Answer] = field(default_factory=list)


def settings_text(settings: dict[str, Any] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (settings or {}).items())


def _copy(row: dict[str, Any]) -> str:
    variant = "" if row["variant"] == DEFAULT else f" ({row['variant']})"
    return FORMAT_NAMES[row["format"]] + variant


def _pair(row: dict[str, Any]) -> str:
    return f"{_copy(row)} with {LOADER_NAMES[row['loader']]}"


def _rate(row: dict[str, Any]) -> str:
    return f"{row['samples_per_s']:,.0f} samples/s"


def verdict(summary: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> Verdict:
    warnings = list(cautions(summary, answer, facts))
    if answer["cell"] is None:
        why = "no loader passed its check"
        if any(row["status"] == "ok" for row in summary):
            why = "it needs a result for lossless data that is well shuffled"
        return Verdict(f"No recommendation: {why}.", [], warnings)
    cells = {row["cell"]: row for row in summary}
    choice = cells[answer["cell"]]
    headline = f"Use {_pair(choice)}"
    if choice["format"] == EXISTING:
        headline = f"Keep your shards, and read them with {LOADER_NAMES[choice['loader']]}"
    elif any(copy["folder"] == answer["path"] and copy.get("in_place") for copy in facts["copies"]):
        headline = f"Keep your loose files, and read them with {LOADER_NAMES[choice['loader']]}"
    elif is_baseline(choice) and facts.get("loose", True):
        headline = f"Use the copy of your loose files, with {LOADER_NAMES[choice['loader']]}"
    if len({row["storage"] for row in summary}) > 1:
        headline += f", on {choice['storage']}"
    decodes = facts.get("subject") != NOTHING or facts["settings"].get("train_function")
    reasons = list(_reasons(cells, choice, answer, bool(decodes)))
    reasons += _of_ranks(choice)
    reasons += facts.get("windows", {}).get("lines", [])[1:]
    for storage, rows in by_storage(summary).items():
        best = choice if storage == choice["storage"] else pick(rows)[0]
        if best is not choice:
            reasons.append(f"On {storage}, use {_pair(best)}: {_rate(best)}.")
        if best["stage_s"]:
            reasons.append(
                f"A job must first copy the dataset to {storage}, which took "
                f"{console.duration(best['stage_s'])}."
            )
    if target := facts["settings"]["target_rate"]:
        rows = deciding(summary)
        enough = sum(row["samples_per_s"] >= target for row in rows)
        reasons.append(
            f"{enough} of {len(rows)} pairs reach your target of {target:,.10g} samples/s."
        )
    return Verdict(f"{headline}.", reasons, warnings)


def _cost(row: dict[str, Any]) -> str:
    return (
        f"The copy took {console.duration(row['conversion_s'])} to write, "
        f"and takes {console.size(row['disk_bytes'])}."
    )


def _of_ranks(choice: dict[str, Any]) -> Iterator[str]:
    if choice["world_size"] > 1:
        yield (
            f"That rate is the total of {ranks_text(choice)}. The slowest gave "
            f"{choice['slowest_rank_per_s']:,.0f} samples/s, and scaling efficiency was "
            f"{choice['scaling_efficiency']:.0%}."
        )


def _reasons(
    cells: dict[str, dict[str, Any]], choice: dict[str, Any], answer: dict[str, Any], decodes: bool
) -> Iterator[str]:
    ranked = [
        r for r in cells.values() if r["ranking"] == choice["ranking"] and r["status"] == "ok"
    ]
    line = f"It delivered {_rate(choice)} in the {choice['workload']} workload"
    line += "" if choice["cache"] == WARM else f" (cache {choice['cache']})"
    usual = next((r for r in ranked if is_baseline(r) and r["loader"] == "torch"), choice)
    if usual is not choice and not remark(usual):  # a remark means that it was held back
        line += f", {choice['samples_per_s'] / usual['samples_per_s']:.2f}× {_pair(usual)}"
    yield f"{line}. Settings: {settings_text(choice['settings'])}."

    formats = {copy_name(row) for row in ranked}
    stands = [row["samples_per_s"] for row in ranked if row["format"] == EXISTING]
    if stands and choice["format"] != EXISTING:
        yield (
            f"That is {choice['samples_per_s'] / max(stands):.2f}× the best that your shards gave "
            f"as they stand. {_cost(choice)}"
        )
    elif stands and len(formats) > 1:
        yield "No converted format was clearly faster, so converting would not pay at this work."
    elif BASELINE not in formats:
        yield "Loose files are not in this ranking, so it does not say whether converting pays."
    elif not is_baseline(choice):
        yield (
            f"That is {choice['speedup_vs_files']:.2f}× the best that loose files gave. "
            f"{_cost(choice)}"
        )
    elif len(formats) > 1:
        yield "No converted format was clearly faster, so converting would not pay at this work."
    else:
        yield "No converted format has a result here, so this does not say whether converting pays."

    if ties := [cells[cell] for cell in answer["ties"]]:
        if any(row["storage"] != choice["storage"] for row in ties):
            names = ", ".join(f"{copy_name(r)} + {r['loader']} on {r['storage']}" for r in ties)
        elif len({row["loader"] for row in ties}) == 1:
            formats_tied = ", ".join(map(_copy, ties))
            names = f"{formats_tied} with {LOADER_NAMES[ties[0]['loader']]}"
        else:
            names = ", ".join(f"{copy_name(row)} + {row['loader']}" for row in ties)
        yield f"Too close to it to tell apart: {names}."
    if choice["loader"] == OURS and (other := answer["without_feedrate"]):
        settings = settings_text(other["settings"])
        yield f"Without our loader, use {_pair(other)}: {_rate(other)}. Settings: {settings}."

    raw = cells.get(replace(Cell.from_columns(choice), workload="raw").id, choice)
    if decodes and (ratio := (raw["samples_per_s"] or 0) / choice["samples_per_s"]) >= 3:
        yield f"Decoding sets the pace: without it, the same pair reads {ratio:,.0f}× as fast."
