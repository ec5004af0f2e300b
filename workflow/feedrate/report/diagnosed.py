"""The diagnosis's trials as `Findings`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from feedrate import console
from feedrate.bench.cells import FAULTS, UNKNOWN
from feedrate.bench.diagnosis import labels
from feedrate.bench.diagnosis.probing import explained, is_plugged, labelled, works_on_gpu
from feedrate.bench.trials import Trial
from feedrate.formats import EXISTING
from feedrate.formats.variants import ORIGINAL
from feedrate.loaders import CPU
from feedrate.loaders.contract import PARALLELISM
from feedrate.report import statistics
from feedrate.report.findings import (
    NO_GPU_CEILINGS,
    NO_PLUGIN_CEILINGS,
    Ceiling,
    Change,
    Findings,
    Paced,
)
from feedrate.report.limits import measured_ceilings
from feedrate.report.sections import pair
from feedrate.report.summary import Summary

Row = dict[str, Any]

_WORTH_IT = 1.1
_CEILINGS = {
    labels.BANDWIDTH: ("Bandwidth of", "Large reads in order, on every core."),
    labels.OPENS: ("Opening files on", "Opens loose files at random, and reads 4 KB of each."),
    labels.READS: ("Scattered reads on", "Reads 4 KB at random places in the shards."),
    labels.DECODING: ("Decoding with", "The loader's own decoder and augmentation, from memory."),
    labels.HANDOVER: ("Handing over with", "Batches of the same size, only filled with one value."),
}


def _ceiling(trial: Trial) -> Ceiling:
    name = trial["sweep"]
    title, how = _CEILINGS[name]
    if name in (labels.DECODING, labels.HANDOVER):
        words = [trial["loader"], trial["workload"], trial["images"]]
        what = ", ".join(word for word in words if word != ORIGINAL)
        if name == labels.HANDOVER and trial["device"] != CPU:
            how += " They are pinned, and copied to the GPU."
        return Ceiling(f"{title} {what}", f"{trial['samples_per_s']:,.0f} samples/s", how)
    where = trial["storage"] + f", {trial['cache']}" * (trial["cache"] != UNKNOWN)
    if name == labels.BANDWIDTH:
        return Ceiling(f"{title} {where}", f"{console.size(1e6 * trial['mb_per_s'])}/s", how)
    return Ceiling(f"{title} {where}", f"{trial['requests_per_s']:,.0f} requests/s", how)


def described(label: str, row: Row) -> tuple[str, str, str]:
    """A change's kind, its words, and the setting that ranks it."""
    name, _, value = label.partition("=")
    if name == labels.IMAGES:
        format = "tar" if row["format"] == EXISTING else row["format"]
        variant = f"{{px256: {{formats: {format}, images: jpeg, short_side: 256}}}}"
        return "images", "storing images as JPEG at 256 px", f'variants="{variant}"'
    if name == labels.SHARDS:
        size = console.size(int(value))
        return "shards", f"shards of {size}", f"{name}={size.replace('.0 ', ' ').replace(' ', '')}"
    if name == labels.FORMAT:
        return "format", f"converting to {value}", f"formats={row['format']},{value}"
    if name == labels.CACHE:
        return "cache", "enough memory to hold the dataset", label
    return "batch", f"batches of {value}", label


def _changes(row: Row, diagnosis: Sequence[Trial]) -> Iterator[Change]:
    own: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in diagnosis:
        if trial["stage"] == labels.CHANGE and trial["cell"] == labelled(row, trial["sweep"]).id:
            own[trial["sweep"]].append(trial)
    rounds = {
        label: statistics.Rounds(
            [t["samples_per_s"] for t in trials], [t["reference_per_s"] for t in trials]
        )
        for label, trials in own.items()
        if all(trial["status"] == "ok" for trial in trials)
    }
    if labels.UNCHANGED not in rounds:
        return
    found = statistics.estimates(rounds, rounds[labels.UNCHANGED].references[0])
    usual = found.pop(labels.UNCHANGED)
    for label in found:
        gain = found[label].rate / usual.rate
        low, high = statistics.ratio(found[label], usual) or (None, None)
        kind, words, config = described(label, row)
        helps = gain >= _WORTH_IT and (low or 0) > 1
        rate = gain * row["samples_per_s"]
        yield Change(kind, words, gain, low, high, rate, config, helps, kind == "images")


def note(trial: Trial) -> str:
    """Empty for a trial that passed, and for a ceiling that does not apply."""
    if trial["status"] == "ok" or (trial["stage"], trial["status"]) == (
        labels.CEILING,
        "unsupported",
    ):
        return ""
    what = f"The trial of {trial['sweep']} with {pair(trial)}"
    outcome = "gave no result" if trial["status"] in FAULTS else "was left out"
    return f"{what} {outcome}: {trial['reason'].rstrip('.')}."


def findings(
    summary: Summary,
    choice: str | None,
    diagnosis: Sequence[Trial],
    usual: float,
    target: float | None,
) -> Findings:
    """`usual` is the machine's usual speed, as `levelling.usual_speed` gives it."""
    passed = {t["cell"]: t for t in diagnosis if t["status"] == "ok"}
    scaled = [t for t in passed.values() if t["stage"] == labels.SCALING]
    found = Findings(
        ceilings=[*map(_ceiling, measured_ceilings(diagnosis, usual).values())],
        notes=[*dict.fromkeys(filter(None, map(note, diagnosis)))],
    )
    if diagnosis and any(map(works_on_gpu, explained(summary))):
        found.notes.append(NO_GPU_CEILINGS)
    if diagnosis and any(map(is_plugged, explained(summary))):
        found.notes.append(NO_PLUGIN_CEILINGS)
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
            counts = (t["utilisation"], t["stalls"], t["steps"], t["wait_max_s"])
            cores = target * row["cpu_ms_per_sample"] / 1000
            found.paced.append(Paced(row["cell"], *counts, cores, t["waits_ms"]))
        if row["cell"] == choice:
            found.changes.extend(sorted(_changes(row, diagnosis), key=lambda one: -one.gain))
    return found
