"""Changes one thing at a time in a cell, and times it in turns with the cell as it is."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.bench.cells import COLD, WARM, Cell, enough_samples
from feedrate.bench.diagnosis import copies, labels
from feedrate.bench.diagnosis.copies import Recipe
from feedrate.bench.diagnosis.probing import Row, labelled, logged
from feedrate.bench.isolation import Outcome, isolated
from feedrate.bench.runner import Runner
from feedrate.bench.staging import Staged
from feedrate.bench.trials import Trial
from feedrate.bench.tuning import Settings
from feedrate.formats import BASELINE, EXISTING, MEMMAP
from feedrate.formats.variants import DEFAULT, ORIGINAL
from feedrate.records.table import Split, Table
from feedrate.storage import Location

_MOST_RECORDS, _MOST_BYTES, _MOST_COPIES = 32_768, 1e9, 6
_BRIEF_BATCH_S = 0.01  # under this, what a batch costs whatever its size may matter
_PROMISING = 1.05  # what the first round must show, for a change to get more


@dataclass(frozen=True)
class Situation:
    row: Row
    copy: dict[str, Any]  # the receipt of its conversion
    table: Table
    split: Split
    converted: bool  # whether any converted format has a result on its storage
    fits_at: float  # with records of up to this size, `cache=auto` would be warm
    work: Path


@dataclass(frozen=True)
class _Change:
    label: str
    columns: dict[str, Any]  # in which its cell differs
    recipe: Recipe | None = None


def compared_with(label: str, measured: set[str]) -> str:
    in_a_subset = label.startswith(labels.SHARDS) and labels.SUBSET in measured
    return labels.SUBSET if in_a_subset else labels.UNCHANGED


def _shard_sizes(at: Situation, records: int) -> Iterator[_Change]:
    record, format = at.copy["record_bytes"], at.row["format"]
    usual = record * len(at.table) / at.copy["shards"]
    sizes = [int(float(f"{usual * factor:.2g}")) for factor in (1 / 4, 4)]
    readers = max(machine.cores(), at.row["world_size"])
    # Each reader needs a shard, and each shard a few records.
    sizes = [size for size in sizes if 4 * record <= size <= records * record / readers]
    if sizes and records < at.split.stop - at.split.start:
        yield _Change(labels.SUBSET, {}, Recipe(format, at.split.start, records, int(usual)))
    for size in sizes:
        recipe = Recipe(format, at.split.start, records, size)
        yield _Change(labels.label(labels.SHARDS, size), {}, recipe)


def _candidates(runner: Runner, at: Situation) -> Iterator[_Change]:
    row, start, cores = at.row, at.split.start, machine.cores()
    if row["cache"] == COLD:
        yield _Change(labels.label(labels.CACHE, WARM), {"cache": WARM})
    larger = 4 * row["batch_size"]
    brief = row["batch_size"] * row["world_size"] / row["samples_per_s"] < _BRIEF_BATCH_S
    if brief and row["epoch_samples"] >= 2 * larger * row["world_size"]:
        yield _Change(labels.label(labels.BATCH, larger), {"batch_size": larger})
    if isinstance(runner.folders[Cell.from_columns(row).copy], Staged) and row["nodes"] > 1:
        return  # a trial copy would be on one node alone

    many = min(at.split.stop - start, _MOST_RECORDS, enough_samples(cores, row["batch_size"]))
    few = max(1, min(many, int(_MOST_BYTES / max(1, at.copy["record_bytes"]))))
    unconverted = row["format"] in (BASELINE, EXISTING)
    if row["workload"] != "raw" and row["images"] == ORIGINAL and copies.can_shrink(at.table):
        format = "tar" if row["format"] == EXISTING else row["format"]
        yield _Change(labels.SHRUNK, {"format": format}, Recipe(format, start, many, None, True))
    if unconverted and not at.converted:
        recipe = Recipe("tar", start, few, None)
        yield _Change(labels.label(labels.FORMAT, "tar"), {"format": "tar"}, recipe)
    sharded = not unconverted and row["format"] != MEMMAP and row["variant"] == DEFAULT
    if sharded and runner.brief.effort.rounds > 1:
        yield from _shard_sizes(at, few)


def _folders(runner: Runner, row: Row) -> list[Location]:
    """Beside the cell's own copy, so on the same storage."""
    own = runner.folders[Cell.from_columns(row).copy]
    parent = (own.here() if isinstance(own, Staged) else own).parent
    return [parent / f".trial-{os.getuid()}-{number}" for number in range(_MOST_COPIES)]


def _prepared(
    runner: Runner, at: Situation, change: _Change, folder: Location
) -> tuple[Cell, Settings] | Outcome:
    cell, settings = replace(Cell.from_columns(at.row), **change.columns), at.row["settings"]
    if not change.recipe:
        return cell, settings
    made = isolated(copies.make, at.table, change.recipe, folder, at.work, timeout=runner.timeout)
    if made.status != "ok":
        return made
    cell = replace(cell, variant=folder.name)
    runner.folders[cell.copy] = folder
    if change.recipe.shrunk and cell.cache == COLD and made.value <= at.fits_at:
        cell = replace(cell, cache=WARM)
    if cell.format != at.row["format"]:
        if (offered := runner.offer(cell)).status != "ok":
            return offered
        settings = offered.value.effective(offered.value.first_guess)
    return cell, settings


def _take_turns(runner: Runner, row: Row, ready: dict[str, tuple[Cell, Settings]]) -> None:
    effort, trials = runner.brief.effort, {label: list[Trial]() for label in ready}
    against = {label: compared_with(label, set(ready)) for label in ready}
    changes = [label for label in ready if label not in (labels.UNCHANGED, labels.SUBSET)]
    for number in range(1, max(2, effort.rounds) + 1):
        order = [*dict.fromkeys(against[label] for label in changes), *changes]
        for label in order[:: 1 if number % 2 else -1]:
            cell, settings = ready[label]
            run = partial(runner.time, cell, settings, effort.window_s)
            trial = logged(runner, labelled(row, label), labels.CHANGE, settings, run, number)
            trials[label].append(trial)

        def promises(label: str) -> bool:
            own, usual = trials[label], trials[against[label]]
            if any(trial["status"] != "ok" for trial in own + usual):
                return False
            return own[0]["samples_per_s"] >= _PROMISING * usual[0]["samples_per_s"]

        changes = [*filter(promises, changes)]


def try_changes(runner: Runner, at: Situation) -> None:
    # Their rounds count only side by side, so those of an earlier job do not serve.
    runner.log.keep(lambda trial: trial["stage"] != labels.CHANGE)
    folders = _folders(runner, at.row)
    ready = {labels.UNCHANGED: (Cell.from_columns(at.row), at.row["settings"])}
    try:
        for change, folder in zip(_candidates(runner, at), folders, strict=False):
            if isinstance(found := _prepared(runner, at, change, folder), Outcome):
                runner.log.add(labelled(at.row, change.label), labels.CHANGE, {}, found)
            else:
                ready[change.label] = found
        _take_turns(runner, at.row, ready)
    finally:
        shutil.rmtree(at.work, ignore_errors=True)
        for folder in folders:  # with any that a killed job left
            copies.remove(folder)
