"""Changes one thing at a time in a cell, and times it in turns with the cell as it is."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.adapters import mismatch
from feedrate.adapters.contract import Settings
from feedrate.bench.cells import (
    COLD,
    WARM,
    Cell,
    Row,
    enough_samples,
    is_loose_files,
    is_users_shards,
    takes_shard_size,
)
from feedrate.bench.diagnosis import copies, labels
from feedrate.bench.diagnosis.copies import TrialCopy
from feedrate.bench.diagnosis.probing import labelled, trial_format
from feedrate.bench.isolation import Outcome, isolated
from feedrate.bench.runner import Runner
from feedrate.bench.scratch_copy import Staged
from feedrate.bench.trials import Trial
from feedrate.console import say
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats.variants import DEFAULT, H264, KEYFRAME_INTERVAL, ORIGINAL
from feedrate.records.roles import VIDEO
from feedrate.records.table import Split, Table
from feedrate.records.window_grid import WindowGrid
from feedrate.records.windows import ReadOptions
from feedrate.sources.retile import with_chunks
from feedrate.storage import Location
from feedrate.storage.cassandra_url import CASSANDRA

_MOST_COPIES = 3
_FAIR = 16  # batches a core: starting an epoch then weighs little
# Of a trial copy of large arrays, in which each chunk is a file.
_CHUNKED_BYTES, _MOST_WINDOWS, _LEAST_CHUNK = 10**9, 1 << 14, 1 << 13
_SHORT_BATCH_S = 0.01  # under this, what a batch costs whatever its size may matter

# From the trials of a change, and those of the cell as it is: whether its gain is still open.
IsOpen = Callable[[Sequence[Trial], Sequence[Trial]], bool]


@dataclass(frozen=True)
class ChosenCell:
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
    recipe: TrialCopy | None = None


def _shard_sizes(at: ChosenCell, usual: TrialCopy) -> Iterator[_Change]:
    record, readers = at.copy["record_bytes"], max(machine.cores(), at.row["world_size"])
    for factor in (1 / 4, 4):
        size = int(float(f"{record * len(at.table) / at.copy['shards'] * factor:.2g}"))
        # Each reader needs a shard, and each shard a few records.
        least = max(usual.least, math.ceil(readers * size / record))
        if size >= 4 * record and least <= at.split.stop - at.split.start:
            recipe = replace(usual, records=max(usual.records, least), least=least, shard_size=size)
            yield _Change(labels.label(labels.SHARDS, size), {}, recipe)


def _other_chunks(runner: Runner, at: ChosenCell) -> Iterator[_Change]:
    """Those of a window, with and without a codec. Windows that straddle them may want smaller."""
    view, tiling = ReadOptions(**runner.options.view), at.table.schema.tiling
    grid = WindowGrid(tiling, at.split.name, view.window, view.stride)
    # With too few chunks, the windows of a batch would share more of them than in the whole.
    count = max(
        min(_CHUNKED_BYTES // grid.window_bytes(grid.names), _MOST_WINDOWS),
        8 * at.row["batch_size"],
    )
    count *= math.prod(-(-length // grid.steps[axis]) for axis, length in grid.lengths.items())
    part = (*grid.first_windows(grid.groups, count),)
    shifts = grid.shifts(0, 0) if at.row["workload"] == "train" else None

    def change(chunks: dict[str, int], compression: str | None) -> tuple[float, _Change]:
        cut = WindowGrid(with_chunks(tiling, chunks), at.split.name, view.window, view.stride)
        read, format = cut.read_per_byte(grid.names, shifts), "zarr"
        options = {"formats": format, "chunks": chunks, "compression": compression}
        given = {key: value for key, value in options.items() if value}
        label = labels.label(labels.CHUNKS, json.dumps([given, round(read, 1)]))
        recipe = TrialCopy(format, 0, 0, 0, chunks=chunks, compression=compression, part=part)
        return read, _Change(label, {"format": format}, recipe)

    chunks, (axis, *_) = dict(grid.lengths), grid.lengths
    chunks[axis] *= -(-_LEAST_CHUNK // grid.window_bytes(grid.names[:1]))  # each is a file
    read, plain = change(chunks, None)
    yield from (plain, change(chunks, "zstd")[1])
    if read > 1.5 and grid.window_bytes(grid.names[:1]) >> len(chunks) >= _LEAST_CHUNK:
        yield change({axis: max(1, n // 2) for axis, n in chunks.items()}, "zstd")[1]


def _other_videos(usual: TrialCopy) -> Iterator[_Change]:
    for shrunk in (False, True):
        options = {"formats": usual.format, "videos": H264, "keyframe_interval": KEYFRAME_INTERVAL}
        options |= {"short_side": copies.SHORT_SIDE} if shrunk else {}
        recipe = replace(usual, shrunk=shrunk, keyframe_interval=KEYFRAME_INTERVAL)
        label = labels.label(labels.VIDEOS, json.dumps(options))
        yield _Change(label, {"format": usual.format}, recipe)


def _candidates(runner: Runner, at: ChosenCell) -> Iterator[_Change]:
    row, start, cores = at.row, at.split.start, machine.cores()
    if row["cache"] == COLD:
        yield _Change(labels.label(labels.CACHE, WARM), {"cache": WARM})
    larger = 4 * row["batch_size"]
    short = row["batch_size"] * row["world_size"] / row["samples_per_s"] < _SHORT_BATCH_S
    if short and row["epoch_samples"] >= 2 * larger * row["world_size"]:
        yield _Change(labels.label(labels.BATCH, larger), {"batch_size": larger})
    if isinstance(runner.folders[Cell.from_columns(row).copy], Staged) and row["nodes"] > 1:
        return  # a trial copy would be on one node alone
    if row["storage"] == CASSANDRA:
        return  # and no table is made for a trial

    if at.table.schema.tiling:
        yield from _other_chunks(runner, at)
        return
    records = min(at.split.stop - start, enough_samples(cores, row["batch_size"]))
    least = min(records, row["epoch_samples"], _FAIR * cores * row["batch_size"])
    usual = TrialCopy(trial_format(row), start, records, least)
    is_original = row["workload"] != "raw" and row["images"] == ORIGINAL
    if is_original and (VIDEO, "bytes") in ((f.name, f.kind) for f in at.table.schema.fields[:1]):
        yield from _other_videos(usual)
        return
    if is_original and copies.can_shrink(at.table):
        yield _Change(labels.SHRUNK, {"format": usual.format}, replace(usual, shrunk=True))
    if is_loose_files(row) or is_users_shards(row):
        if not at.converted and not mismatch("tar", row["loader"]):
            tar = replace(usual, format="tar")
            yield _Change(labels.label(labels.FORMAT, "tar"), {"format": "tar"}, tar)
    elif takes_shard_size(row) and row["variant"] == DEFAULT and runner.options.budget.rounds > 1:
        yield from _shard_sizes(at, usual)


def _folders(beside: Location | Staged) -> list[Location]:
    parent = (beside.here() if isinstance(beside, Staged) else beside).parent
    return [parent / f".trial-{os.getuid()}-{number}" for number in range(_MOST_COPIES)]


def _clear(folders: Iterable[Location]) -> None:
    for folder in folders:
        try:
            copies.remove(folder)
        except (FeedrateError, OSError) as error:
            say(f"warning: the trial copy {quoted(folder)} was not removed: {describe(error)}")


def _prepared(
    runner: Runner, at: ChosenCell, change: _Change, folders: Iterator[Location]
) -> tuple[Cell, Settings] | Outcome:
    cell, settings = replace(Cell.from_columns(at.row), **change.columns), at.row["settings"]
    if not change.recipe:
        return cell, settings
    folder = next(folders)
    made = isolated(copies.make, at.table, change.recipe, folder, at.work, timeout=runner.timeout)
    if made.status != "ok":
        return made
    cell = replace(cell, variant=folder.name)
    runner.folders[cell.copy] = folder
    if change.recipe.shrunk and cell.cache == COLD and made.value <= at.fits_at:
        cell = replace(cell, cache=WARM)
    if cell.format != at.row["format"]:
        if (space := runner.search_space(cell)).status != "ok":
            return space
        settings = space.value.effective(space.value.first_guess)
    return cell, settings


def _take_turns(
    runner: Runner, row: Row, ready: dict[str, tuple[Cell, Settings]], is_open: IsOpen
) -> None:
    budget, trials = runner.options.budget, {label: list[Trial]() for label in ready}
    changes = [label for label in ready if label != labels.UNCHANGED]

    def needs_more(label: str) -> bool:
        own, usual = trials[label], trials[labels.UNCHANGED]
        return all(trial["status"] == "ok" for trial in own + usual) and is_open(own, usual)

    for number in range(1, min(budget.most_final_rounds, 2 * budget.final_rounds) + 1):
        for label in [labels.UNCHANGED, *changes][:: 1 if number % 2 else -1] if changes else ():
            cell, settings = ready[label]
            outcome = runner.proven(cell, partial(runner.time, cell, settings, budget.window_s))
            trial = runner.log.add(labelled(row, label), labels.CHANGE, settings, outcome)
            trials[label].append(trial)
        changes = [*filter(needs_more, changes)]


def try_changes(runner: Runner, at: ChosenCell, is_open: IsOpen) -> None:
    # Their rounds count only side by side, so those of an earlier job do not serve.
    runner.log.keep(lambda trial: trial["stage"] != labels.CHANGE)
    _clear({folder for own in runner.folders.values() for folder in _folders(own)})  # after a kill
    usual = Cell.from_columns(at.row)
    ready = {labels.UNCHANGED: (usual, at.row["settings"])}
    folders = _folders(runner.folders[usual.copy])
    try:
        unused = iter(folders)
        for change in _candidates(runner, at):
            if isinstance(found := _prepared(runner, at, change, unused), Outcome):
                runner.log.add(labelled(at.row, change.label), labels.CHANGE, {}, found)
            else:
                ready[change.label] = found
        _take_turns(runner, at.row, ready, is_open)
    finally:
        shutil.rmtree(at.work, ignore_errors=True)
        _clear(folders)
