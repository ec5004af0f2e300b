"""The trials on copies that exist: ceilings, a paced consumer, and fewer cores."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedrate import machine
from feedrate.adapters import CPU, DALI, plugin_of
from feedrate.adapters.access import SHUFFLED
from feedrate.adapters.contract import GPU_DECODING, PARALLELISM, Settings
from feedrate.bench import entry
from feedrate.bench.cells import WARM, Cell, Row, is_loose_files, is_users_shards, is_yours
from feedrate.bench.diagnosis import labels
from feedrate.bench.diagnosis.pacing import PacedConsumer
from feedrate.bench.isolation import Outcome
from feedrate.bench.runner import Runner
from feedrate.bench.timing.trial import run_trial
from feedrate.bench.trial_config import TrialConfig
from feedrate.bench.trials import Trial
from feedrate.errors import Unsupported
from feedrate.formats import spec_of

_MOST_POINTS = 5
_CEILING_TRIES, _CEILING_NOISE = (1, 3), 1.05  # the second try takes longer


def labelled(row: Row, label: str, alone: bool = False) -> Cell:
    """The cell under which a trial of the diagnosis is logged."""
    cell = replace(Cell.from_columns(row), sweep=label)
    return replace(cell, world_size=1, nodes=1) if alone else cell


def _logged(
    runner: Runner, cell: Cell, stage: str, settings: Settings, run: Callable[[], Outcome]
) -> Trial:
    """From the log, if a job that was cut off got so far."""
    if done := runner.log.of(cell, stage):
        return done[0]
    return runner.log.add(cell, stage, settings, runner.proven(cell, run))


def explained(summary: Sequence[Row]) -> list[Row]:
    """Not the libraries' defaults beside tuned cells: they leave cores idle, below any ceiling."""
    tuned = any(row["tuned"] for row in summary)
    usual = (
        row
        for row in summary
        if row["access"] == SHUFFLED and not row["sweep"] and not is_yours(row)
    )
    return [row for row in usual if row["status"] == "ok" and row["tuned"] == tuned]


def hands_over(row: Row) -> bool:
    """Without workers, a DataLoader makes its batches where they are used."""
    return row["settings"].get("workers") != 0


def works_on_gpu(row: Row) -> bool:
    """Its decoding and handing over are then one piece of work, shared with the GPU."""
    return row["device"] != CPU and (
        row["loader"] == DALI or row["settings"].get(GPU_DECODING, 0) != 0
    )


def is_plugged(row: Row) -> bool:
    """Only the plugin knows its stages, so they have no ceilings."""
    return bool(plugin_of(row["format"], row["loader"]))


def trial_format(row: Row) -> str:
    """The format of a changed copy. The user's own shards cannot be written."""
    return "tar" if is_users_shards(row) else row["format"]


def work_of(row: Row, name: str) -> tuple[Any, ...]:
    """Cells with the same one share that ceiling."""
    if name in (labels.DECODING, labels.HANDOVER):
        scaled = name == labels.DECODING and row["settings"].get("scaled_decoding", False)
        return name, row["loader"], row["workload"], row["images"], scaled, works_on_gpu(row)
    return name, row["storage"], row["cache"]


def _for_cores(row: Row, cores: int) -> Settings:
    """With as many workers or threads for each core as one of its ranks had."""
    had = max(1, machine.cores() * (row["nodes"] or 1) // row["world_size"])
    return {
        name: max(1, round(value * cores / had)) if name in PARALLELISM and value else value
        for name, value in row["settings"].items()
    }


def _is_exceeded(name: str, ceiling: dict[str, Any], rows: Sequence[Row]) -> bool:
    """Whether a cell that decodes delivered more. Reading may pass a ceiling in its own ways."""
    if name not in (labels.DECODING, labels.HANDOVER):
        return False
    rates = (
        row["samples_per_s"] for row in rows if row["world_size"] == 1 and row["workload"] != "raw"
    )
    return _CEILING_NOISE * ceiling["samples_per_s"] < max(rates, default=0)


def ceilings(runner: Runner, rows: Sequence[Row]) -> None:
    """Each is measured on the fastest cell that it applies to."""
    chosen: dict[tuple[Any, ...], Row] = {}
    rows = [row for row in rows if not is_plugged(row)]
    for row in sorted(rows, key=lambda row: (row["cache"] != WARM, -row["samples_per_s"])):
        if works_on_gpu(row):
            continue
        if row["workload"] != "raw":
            chosen.setdefault(work_of(row, labels.DECODING), row)
        if hands_over(row):
            chosen.setdefault(work_of(row, labels.HANDOVER), row)
    # Best on a format whose samples lie side by side in a few plain files.
    for row in sorted(rows, key=lambda r: (not spec_of(r["format"]).shard_extension, r["cell"])):
        for name in [labels.OPENS] if is_loose_files(row) else [labels.READS, labels.BANDWIDTH]:
            chosen.setdefault(work_of(row, name), row)
    for row in rows:  # failing shards, the loose files are read in order
        chosen.setdefault(work_of(row, labels.BANDWIDTH), row)

    for (name, *_), row in sorted(chosen.items(), key=lambda item: item[0][0]):
        cell, settings = labelled(row, name, alone=True), _for_cores(row, machine.cores())
        seconds = runner.options.budget.ceiling_s / (1 if name == labels.DECODING else 2)
        if runner.log.of(cell, labels.CEILING):  # by a job that was cut off
            continue
        bound = [other for other in rows if work_of(other, name) == work_of(row, name)]
        bound = [*filter(hands_over, bound)] if name == labels.HANDOVER else bound
        for longer in _CEILING_TRIES:
            run = partial(runner.run, entry.ceiling, cell, settings, name, longer * seconds)
            outcome = runner.proven(cell, run)
            if outcome.status != "ok" or not _is_exceeded(name, outcome.value, bound):
                break
        runner.log.add(cell, labels.CEILING, settings, outcome)


def paced(runner: Runner, row: Row, target: float, full_epoch: float) -> Trial:
    cell = labelled(row, labels.paced_at(target))
    pace = PacedConsumer(target, row["samples_per_s"], runner.options.budget.paced_s, full_epoch)
    run = partial(runner.time, cell, row["settings"], 0, consumer=pace)
    return _logged(runner, cell, labels.PACED, row["settings"], run)


def _on_cores(config: TrialConfig, cores: int, window_s: float) -> dict[str, Any]:
    if not hasattr(os, "sched_setaffinity"):
        raise Unsupported("this system cannot hold a process to some of its cores")
    machine.pin(cores)
    return run_trial(replace(config, cores=cores), window_s)


def scaling(runner: Runner, row: Row) -> None:
    """On all cores, half of them, and so on. On very few, a large machine's epoch takes long."""
    total = machine.cores()
    counts = sorted({total >> halvings for halvings in range(_MOST_POINTS)} - {0})
    for cores in counts if total > 1 and row["settings"].keys() & PARALLELISM else ():
        cell = labelled(row, labels.label(labels.CORES, cores), alone=True)
        settings, window_s = _for_cores(row, cores), runner.options.budget.window_s
        run = partial(runner.run, _on_cores, cell, settings, cores, window_s)
        _logged(runner, cell, labels.SCALING, settings, run)
