"""Turns the trials of the diagnosis into `Findings`, which the verdict and the page show."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedrate import console
from feedrate.adapters import CPU
from feedrate.adapters.contract import PARALLELISM
from feedrate.bench.cells import FAULTS, UNKNOWN, Row
from feedrate.bench.diagnosis import labels
from feedrate.bench.diagnosis.probing import explained, labelled, trial_format
from feedrate.bench.trials import Trial, is_disturbed
from feedrate.formats.variants import ORIGINAL
from feedrate.report.bottlenecks import measured_ceilings, why_no_ceilings
from feedrate.report.statistics import intervals
from feedrate.report.statistics.drift import counted
from feedrate.report.statistics.ties import BEYOND_LOAD, LEAST_GAIN, beats
from feedrate.report.summary import Summary
from feedrate.report.wording import pair
from feedrate.sources.questions import as_yaml

_CEILINGS = {
    labels.BANDWIDTH: ("Bandwidth of", "Large reads in order, on every core."),
    labels.OPENS: ("Opening files on", "Opens loose files at random, and reads 4 KB of each."),
    labels.READS: ("Scattered reads on", "Reads 4 KB at random places in the shards."),
    labels.DECODING: ("Decoding with", "The loader's own decoder and augmentation, from memory."),
    labels.HANDOVER: ("Handing over with", "Batches of the same size, only filled with one value."),
}


@dataclass(frozen=True)
class Ceiling:
    title: str  # such as "Bandwidth of local, cold"
    value: str  # with its unit
    how: str  # the trial, in a sentence


@dataclass(frozen=True)
class TriedChange:
    """One thing that was changed in the recommended cell, and timed in turns with it."""

    kind: str  # "images", "shards", "format", "chunks", "cache" or "batch"
    words: str  # such as "storing images as JPEG at 256 px"
    gain: float
    gain_ci_low: float | None
    gain_ci_high: float | None
    samples_per_s: float
    config: str  # the setting that ranks it, as typed after --config
    helps: bool  # the gain is beyond the noise, and worth having
    lossy: bool = False


@dataclass(frozen=True)
class Paced:
    """A cell under a consumer that takes batches at `target_rate`."""

    cell: str
    utilisation: float
    stalls: int  # steps that waited for their batch
    steps: int
    longest_stall_s: float
    cores_used: float  # by the loader, if it is to reach the target
    waits_ms: list[float]


@dataclass(frozen=True)
class Findings:
    """Any part may be empty: with `diagnose=false`, or where its trial failed."""

    ceilings: list[Ceiling] = field(default_factory=list)
    # By cell: the cores that it was held to, its workers or threads, and its rate.
    scaling: dict[str, list[tuple[int, int, float]]] = field(default_factory=dict)
    changes: list[TriedChange] = field(default_factory=list)
    paced: list[Paced] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be measured, and why


def _ceiling(trial: Trial) -> Ceiling:
    name = trial["sweep"]
    title, how = _CEILINGS[name]
    if name in (labels.DECODING, labels.HANDOVER):
        words = [trial["loader"], trial["workload"], trial["images"]]
        what = ", ".join(word for word in words if word != ORIGINAL)
        if name == labels.HANDOVER and trial["device"] != CPU:
            how += " They are pinned, and copied to the GPU."
        return Ceiling(f"{title} {what}", f"{trial['samples_per_s']:,.0f} samples/s", how)
    where = trial["storage"]
    if trial["cache"] != UNKNOWN:
        where += f", {trial['cache']}"
    if name == labels.BANDWIDTH:
        return Ceiling(f"{title} {where}", f"{console.size(1e6 * trial['mb_per_s'])}/s", how)
    return Ceiling(f"{title} {where}", f"{trial['requests_per_s']:,.0f} requests/s", how)


def _variant(name: str, options: dict[str, Any]) -> str:
    return f"variants={shlex.quote(as_yaml({name: options}))}"


def describe_change(label: str, row: Row) -> tuple[str, str, str]:
    """A change's kind, its words, and the setting that ranks it."""
    name, _, value = label.partition("=")
    if name == labels.IMAGES:
        variant = f"{{px256: {{formats: {trial_format(row)}, images: jpeg, short_side: 256}}}}"
        return "images", "storing images as JPEG at 256 px", f'variants="{variant}"'
    if name == labels.VIDEOS:
        options = json.loads(value)
        size = f", at {side} px" if (side := options.get("short_side")) else ""
        words = (
            f"encoding videos with a key frame every {options['keyframe_interval']} frames{size}"
        )
        return "images", words, _variant("recoded", options)
    if name == labels.CHUNKS:
        options, read = json.loads(value)
        codec = f"with {options['compression']}" if "compression" in options else "uncompressed"
        words = f"storing Zarr chunks of {as_yaml(options['chunks'])}, {codec}"
        return "chunks", f"{words} ({read:g} bytes for each used)", _variant("rechunked", options)
    if name == labels.SHARDS:
        size = console.size(int(value))
        return "shards", f"shards of {size}", f"{name}={size.replace('.0 ', ' ').replace(' ', '')}"
    if name == labels.FORMAT:
        return "format", f"converting to {value}", f"formats={row['format']},{value}"
    if name == labels.CACHE:
        return "cache", "enough memory to hold the dataset", label
    return "batch", f"batches of {value}", label


def _changes(row: Row, diagnosis: Sequence[Trial]) -> Iterator[TriedChange]:
    by_label: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in diagnosis:
        if trial["stage"] == labels.CHANGE and trial["cell"] == labelled(row, trial["sweep"]).id:
            by_label[trial["sweep"]].append(trial)
    rounds = {
        label: intervals.Rounds.of(counted(trials))
        for label, trials in by_label.items()
        if all(trial["status"] == "ok" for trial in trials)
    }
    if labels.UNCHANGED not in rounds:
        return
    found = intervals.estimates(rounds, rounds[labels.UNCHANGED].references[0])
    unchanged = found.pop(labels.UNCHANGED)
    for label in found:
        gain = found[label].rate / unchanged.rate
        low, high = intervals.ratio_interval(found[label], unchanged) or (None, None)
        kind, words, config = describe_change(label, row)
        both = counted(by_label[label]) + counted(by_label[labels.UNCHANGED])
        disturbed = any(is_disturbed(trial, trial["cache"]) for trial in both)
        sure = (low or 0) > (BEYOND_LOAD if disturbed else 1) and beats(found[label], unchanged)
        sure &= all(trial["projected"] is not False for trial in both)
        yield TriedChange(
            kind=kind,
            words=words,
            gain=gain,
            gain_ci_low=low,
            gain_ci_high=high,
            samples_per_s=gain * row["samples_per_s"],
            config=config,
            helps=gain >= LEAST_GAIN and sure,
            lossy=kind == "images",
        )


def failure_note(trial: Trial) -> str:
    """Empty for a trial that passed, and for a ceiling that does not apply."""
    inapplicable = trial["stage"] == labels.CEILING and trial["status"] == "unsupported"
    if trial["status"] == "ok" or inapplicable:
        return ""
    what = f"The trial of {trial['sweep']} with {pair(trial)}"
    outcome = "gave no result" if trial["status"] in FAULTS else "was left out"
    return f"{what} {outcome}: {trial['reason'].rstrip('.')}."


def findings(
    summary: Summary,
    choice: str | None,
    diagnosis: Sequence[Trial],
    usual_speed: float,
    target: float | None,
) -> Findings:
    """`usual_speed` is the machine's, as `drift.usual_speed` gives it."""
    passed = {t["cell"]: t for t in diagnosis if t["status"] == "ok"}
    scaled = [t for t in passed.values() if t["stage"] == labels.SCALING]
    found = Findings(
        ceilings=[*map(_ceiling, measured_ceilings(diagnosis, usual_speed).values())],
        notes=[*dict.fromkeys(filter(None, map(failure_note, diagnosis)))],
    )
    if diagnosis:
        found.notes.extend(why_no_ceilings(explained(summary)))
    for row in explained(summary):
        points = [
            (
                int(t["sweep"].partition("=")[2]),
                next(t["settings"][name] for name in PARALLELISM if name in t["settings"]),
                t["samples_per_s"],
            )
            for t in scaled
            if row["decides"] and t["cell"] == labelled(row, t["sweep"], alone=True).id
        ]
        if points:
            found.scaling[row["cell"]] = sorted(points)
        if target and (t := passed.get(labelled(row, labels.paced_at(target)).id)):
            paced = Paced(
                cell=row["cell"],
                utilisation=t["utilisation"],
                stalls=t["stalls"],
                steps=t["steps"],
                longest_stall_s=t["wait_max_s"],
                cores_used=target * row["cpu_ms_per_sample"] / 1000,
                waits_ms=t["waits_ms"],
            )
            found.paced.append(paced)
        if row["cell"] == choice:
            found.changes.extend(sorted(_changes(row, diagnosis), key=lambda one: -one.gain))
    return found
