"""Sets each cell against the measured ceilings, and names its bottleneck."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedrate.adapters import CPU, OURS
from feedrate.bench.cells import COLD, FAULTS, WARM, Cell, Row, is_loose_files
from feedrate.bench.diagnosis import labels
from feedrate.bench.diagnosis.probing import (
    explained,
    hands_over,
    is_plugged,
    labelled,
    work_of,
    works_on_gpu,
)
from feedrate.bench.trials import Trial
from feedrate.report.summary import LIMITS, Summary

Ceilings = dict[tuple[Any, ...], Trial]

STORAGE_LIMITS = ("bandwidth", "requests")
OVERHEAD = "overhead"  # the bottleneck of a cell that is far below all its limits
WASTE = "waste"  # that of a cell whose reading is slow because it reads too much
BOTTLENECKS = LIMITS | {
    OVERHEAD: "the loader's own work for each sample",
    WASTE: "reading bytes that are not delivered",
}

_NO_GPU_CEILINGS = (
    "Where the GPU does part of a loader's work, decoding and handing over cannot be timed apart, "
    "so they have no ceilings."
)
_NO_PLUGIN_CEILINGS = (
    "A peer's decoding and handing over cannot be timed apart, so they have no ceilings."
)
_NEAR = 0.5  # of a ceiling: from here on, it is what holds a cell back
_NOT_BOUND = 1.25  # a cell so far above a storage's ceiling reads less than it delivers
_WASTEFUL = 1.5  # bytes read for each that is delivered
_WARM_SPEEDUP = 1.5  # past this, a cold read is waiting for the storage


def measured_ceilings(diagnosis: Sequence[Trial], usual_speed: float) -> Ceilings:
    """Those of the processor are levelled, like the rates, to the machine's `usual_speed`."""
    found = {}
    for trial in diagnosis:
        if trial["stage"] == labels.CEILING and trial["status"] == "ok":
            if trial["sweep"] in (labels.DECODING, labels.HANDOVER):
                speed = trial["reference_per_s"] / usual_speed
                trial = trial | {"samples_per_s": trial["samples_per_s"] / speed}
            found[work_of(trial, trial["sweep"])] = trial
    return found


def why_no_ceilings(rows: Summary) -> list[str]:
    """The reasons for which some of these cells have no ceiling but reading."""
    reasons = {_NO_GPU_CEILINGS: works_on_gpu, _NO_PLUGIN_CEILINGS: is_plugged}
    return [reason for reason, applies in reasons.items() if any(map(applies, rows))]


def _storage_ceilings(row: Row, ceilings: Ceilings) -> dict[str, float]:
    limits = {}
    if (bandwidth := ceilings.get(work_of(row, labels.BANDWIDTH))) and row["mb_per_s"]:
        limits["bandwidth"] = bandwidth["mb_per_s"] * row["samples_per_s"] / row["mb_per_s"]
    loose = is_loose_files(row)
    if requests := ceilings.get(work_of(row, labels.OPENS if loose else labels.READS)):
        if counted := row["first_epoch_requests"]:  # on S3
            limits["requests"] = requests["requests_per_s"] * row["epoch_samples"] / counted
        elif loose or row["loader"] == OURS:  # the others read a shard in order
            limits["requests"] = requests["samples_per_s"]
    # They were measured on one node, and what several get from shared storage does not follow.
    one_node = (row["nodes"] or 1) == 1
    return {k: v for k, v in limits.items() if one_node and row["samples_per_s"] < _NOT_BOUND * v}


def raw_rate(row: Row, cells: dict[str, Row], **changed: Any) -> float | None:
    """The rate of the same cell when it only reads."""
    twin = cells.get(replace(Cell.from_columns(row), workload="raw", device=CPU, **changed).id)
    return twin["samples_per_s"] if twin else None


def _reading_bottleneck(row: Row, storage: dict[str, float], cells: dict[str, Row]) -> str:
    """Whether slow reading is the storage's doing, or the reader's."""
    if (row["read_per_byte"] or 0) >= _WASTEFUL:
        return WASTE
    if not storage:
        return "reading"
    lowest = min(storage, key=storage.__getitem__)
    rate = raw_rate(row, cells) or row["samples_per_s"]
    waits = row["cache"] == COLD and (raw_rate(row, cells, cache=WARM) or 0) > _WARM_SPEEDUP * rate
    # With a request for every sample, the wait for each sets the rate long before their ceiling.
    if (row["first_epoch_requests"] or 0) >= _NEAR * row["epoch_samples"] and "requests" in storage:
        waits = True
    return lowest if waits or rate >= _NEAR * storage[lowest] else "reading"


def _bottleneck(row: Row, limits: dict[str, float], cells: dict[str, Row]) -> str | None:
    rate = row["samples_per_s"]
    storage = {name: limit for name, limit in limits.items() if name in STORAGE_LIMITS}
    loader = {name: limit for name, limit in limits.items() if name not in STORAGE_LIMITS}
    if row["workload"] == "raw":
        found = _reading_bottleneck(row, storage, cells) if limits else None
        handed = found == "reading" and rate >= _NEAR * loader.get("handover", float("inf"))
        return "handover" if handed else found
    # Only its reading has a ceiling.
    if works_on_gpu(row) or is_plugged(row) or limits.keys() <= {"reading"}:
        near = rate >= _NEAR * loader.get("reading", min(storage.values(), default=float("inf")))
        return _reading_bottleneck(row, storage, cells) if near else None
    stages = loader if "reading" in loader else loader | storage
    lowest = min(stages, key=stages.__getitem__)
    if lowest == "reading":
        lowest = _reading_bottleneck(row, storage, cells)
    # The stages share the cores, so their times add up.
    if rate * sum(1 / limit for limit in stages.values()) >= _NEAR:
        return lowest
    if "reading" not in loader and (cause := _reading_bottleneck(row, storage, cells)) != "reading":
        return cause
    return OVERHEAD


def add_bottlenecks(
    summary: Summary, diagnosis: Sequence[Trial], usual_speed: float, target: float | None
) -> None:
    """Fills the columns that come from the diagnosis."""
    ceilings = measured_ceilings(diagnosis, usual_speed)
    cells = {row["cell"]: row for row in summary}
    tried = (t for t in diagnosis if t["stage"] == labels.CEILING and t["status"] in FAULTS)
    failed = {work_of(trial, trial["sweep"]) for trial in tried}
    paced = {t["cell"]: t["utilisation"] for t in diagnosis if t["stage"] == labels.PACED}
    for row in explained(summary):
        if target:
            row["utilisation"] = paced.get(labelled(row, labels.paced_at(target)).id)
        if not ceilings:
            continue
        limits = _storage_ceilings(row, ceilings)
        if row["workload"] != "raw" and (reading := raw_rate(row, cells)):
            limits["reading"] = reading
        # Handing over was measured with one consumer, and each rank is one.
        handed = hands_over(row) and row["world_size"] <= (row["nodes"] or 1)
        for name in [labels.DECODING, labels.HANDOVER] if handed else [labels.DECODING]:
            if not is_plugged(row) and (ceiling := ceilings.get(work_of(row, name))):
                limits[name] = ceiling["samples_per_s"] * (row["nodes"] or 1)
        row |= {f"{name}_per_s": limits.get(name) for name in LIMITS}
        if is_plugged(row) or work_of(row, labels.DECODING) not in failed:
            row["bottleneck"] = _bottleneck(row, limits, cells)
