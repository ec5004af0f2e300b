"""The questions that people ask, each answered from this run's own measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedrate import console
from feedrate.adapters.contract import BUFFER, PARALLELISM
from feedrate.bench.cells import Row, copy_key, is_baseline, takes_shard_size
from feedrate.bench.check.shuffling import LEAST_QUALITY
from feedrate.report.bottlenecks import (
    BOTTLENECKS,
    OVERHEAD,
    STORAGE_LIMITS,
    WASTE,
    why_no_ceilings,
)
from feedrate.report.diagnosis import Findings, TriedChange
from feedrate.report.recommendation import (
    LEAST_UTILISATION,
    deciding,
    feeds,
    has_headroom,
    unconverted,
)
from feedrate.report.statistics.ties import CLOSE, LEAST_GAIN
from feedrate.report.summary import WEAK, Summary
from feedrate.report.wording import (
    copy_text,
    pair,
    pair_text,
    rate_text,
    undecoded_text,
    utilisation_text,
)

Reply = tuple[str, str] | tuple[str, str, bool]  # the fields of an `Answer` after its question

_UNDIAGNOSED = "Not measured.", "A whole run with diagnose=true measures it."
_CANNOT_TELL = "Cannot tell."
_MEASURE_LONGER = "To decide, run preset=thorough on a quiet machine."
_NOISY = 1.25  # a cell so far above its ceiling shows that one of them was disturbed


@dataclass(frozen=True)
class Answer:
    question: str  # such as "Will converting help?"
    short: str  # a few words, such as "No."
    detail: str  # one to three sentences with the figures
    advises: bool = False  # a change that only a trial has shown to help


@dataclass(frozen=True)
class _Context:
    """All that the answers draw on. `choice` is the recommended cell."""

    summary: Summary
    recommendation: dict[str, Any]
    facts: dict[str, Any]
    choice: Row

    @property
    def findings(self) -> Findings:
        return self.facts["findings"]

    @property
    def target(self) -> float | None:
        """The model's rate, unless only reading was timed."""
        return None if self.choice["workload"] == "raw" else self.facts["settings"]["target_rate"]

    @property
    def ranked(self) -> Summary:
        return [r for r in deciding(self.summary) if r["storage"] == self.choice["storage"]]

    @property
    def baseline(self) -> Row | None:
        """The best cell on the data as the user has it."""
        return next(iter(unconverted(self.ranked)), None)

    def changes(self, kind: str) -> list[TriedChange]:
        return [change for change in self.findings.changes if change.kind == kind]


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _may_be_noise(change: str, gain: float) -> tuple[str, str]:
    seems = _sentence(f"{change} gave {gain:.2f}×, but that may be noise")
    return _CANNOT_TELL, f"{seems} {_MEASURE_LONGER}"


def _cost_text(cost: dict[str, Any]) -> str:
    took = f"{console.duration(cost['conversion_s'])} on one core"
    disk = console.size(cost["extra_disk_bytes"])
    text = f"It takes {took} and {disk} of extra disk"
    if cost["projected"]:
        text = f"Projected to the whole dataset, it takes {took} and {disk} of extra disk"
    if cost["payback_epoch"]:
        saved = console.duration(cost["saved_s_per_epoch"])
        text += f", saves {saved} an epoch, and pays back in epoch {cost['payback_epoch']:,}"
    return f"{text}."


def _conversion(run: _Context) -> Reply:
    choice, baseline, cost = run.choice, run.baseline, run.recommendation["cost"]
    if cost and is_baseline(choice):
        return "Loose files will do.", f"They must be written from your source. {_cost_text(cost)}"
    if not baseline:
        why = "Your data as it stands is not in this ranking, so there is no margin over it."
        return "Unknown.", f"{why} {_cost_text(cost)}" if cost else why
    if cost:
        gain = choice["samples_per_s"] / baseline["samples_per_s"]
        if run.target and baseline["samples_per_s"] >= run.target:
            if (before := baseline["utilisation"]) is None:
                little = "As it is, the data gives little over your target."
                return "Perhaps.", f"{little} {_cost_text(cost)}"
            stalled = f"As it is, the data keeps it {utilisation_text(before)} busy."
            less = (choice["utilisation"] or 0) >= CLOSE * before
            short = "Yes: your model stalls less." if less else "Hardly."
            return short, f"{stalled} {_cost_text(cost)}"
        return f"Yes: {gain:.2f}× {copy_text(baseline)}.", _cost_text(cost)
    if run.target and feeds(choice, run.target):
        already = f"{copy_text(choice)} already meet your target of {rate_text(run.target)}"
        return "No: do not convert.", _sentence(f"{already}, so a faster format would only wait")
    if run.target and has_headroom(choice, run.target):
        return "No: do not convert.", "No format that was paced kept your model clearly busier."
    if others := [row for row in run.ranked if row["format"] != choice["format"]]:
        best = f"the best, {pair_text(others[0])}, gave {rate_text(others[0]['samples_per_s'])}"
        gain = others[0]["samples_per_s"] / choice["samples_per_s"]
        if gain >= LEAST_GAIN:
            return _may_be_noise(pair_text(others[0]), gain)
        return "No.", f"No converted format was clearly faster: {best}."
    for tried in run.changes("format"):
        short = f"Yes: about {tried.gain:.2f}×." if tried.helps else "Hardly."
        short = _CANNOT_TELL if tried.gain >= LEAST_GAIN and not tried.helps else short
        found = f"In a trial, {tried.words} gave {tried.gain:.2f}×."
        return short, f"{found} To rank it, use {tried.config}.", tried.helps
    return "Unknown.", "No converted format has a result here."


def _ceiling_text(row: Row) -> str:
    name = row["bottleneck"]
    if name == OVERHEAD:
        return f"{rate_text(row['samples_per_s'])} is under half of what its ceilings allow"
    if name == WASTE:
        return f"it reads {row['read_per_byte']:.1f} bytes for each that it delivers"
    if not (ceiling := row[f"{name}_per_s"]):
        return f"it gives {rate_text(row['samples_per_s'])}"
    alone = rate_text(ceiling)
    if _NOISY * ceiling < row["samples_per_s"]:
        return f"alone, that gave {alone}, less than the whole, so a trial was disturbed"
    return f"alone, that allows {alone}"


def _bottleneck(run: _Context) -> tuple[str, str]:
    choice, baseline = run.choice, run.baseline
    if not (name := choice["bottleneck"]):
        why = next(iter(why_no_ceilings([choice])), "")
        if why and (reading := choice["reading_per_s"]):
            return "Not reading.", f"Alone, that allows {rate_text(reading)}. {why}"
        if not why and run.findings != Findings():
            why = "The diagnosis ran, but lacks the ceilings that would explain this cell."
        return ("Not measured.", why) if why else _UNDIAGNOSED
    detail = _ceiling_text(choice)
    if name == "decoding" and choice["reading_per_s"]:
        detail += f"; reading alone allows {choice['reading_per_s']:,.0f}"
    sentences = [_sentence(detail)]
    several = len({row["format"] for row in run.ranked}) > 1
    if several and all(row["bottleneck"] == name for row in run.ranked):
        sentences.append("It limits all formats.")
    elif baseline and baseline["bottleneck"] not in (None, name):
        limit = BOTTLENECKS[baseline["bottleneck"]]
        sentences.append(_sentence(f"{copy_text(baseline)} are limited by {limit}"))
    return _sentence(BOTTLENECKS[name]), " ".join(sentences)


def _speedups(run: _Context) -> tuple[str, str]:
    findings, points = run.findings, run.findings.scaling.get(run.choice["cell"], [])
    if helping := [change for change in findings.changes if change.helps]:
        best, *others = helping
        detail = f"Use --config {best.config}."
        if best.lossy:
            detail += " It is lossy: check your accuracy."
        if best.kind == "cache":
            detail = f"It has {console.size(run.facts['source_bytes'])}."
        if others:
            detail += f" {_sentence(f'{others[0].words} gave {others[0].gain:.1f}×')}"
        return _sentence(f"{best.words}: {best.gain:.1f}×"), detail
    for change in (change for change in findings.changes if change.gain >= LEAST_GAIN):
        return _may_be_noise(change.words, change.gain)
    details, scales = list[str](), False
    if len(points) > 1:
        (fewer, _, slower), (cores, _, rate) = points[-2:]
        alone = ", with one rank" if run.choice["world_size"] > 1 else ""
        details.append(f"{cores} cores gave {rate / slower:.2f}× the rate of {fewer}{alone}.")
        scales = rate / slower >= (cores / fewer) ** 0.5
    if tried := "; ".join(f"{change.words} gave {change.gain:.2f}×" for change in findings.changes):
        details.append(f"Too small a gain: {tried}.")
    if not details:
        return ("Unknown.", "No change could be tried.") if findings.notes else _UNDIAGNOSED
    scales &= run.choice["bottleneck"] not in STORAGE_LIMITS
    return "More cores." if scales else "Nothing that was tried.", " ".join(details)


def _gpu_utilisation(run: _Context) -> tuple[str, str]:
    choice, target = run.choice, run.target
    if choice["workload"] == "raw":
        return "Unknown.", "Only reading was timed. Add workloads=raw,train."
    if names := undecoded_text(choice["workload"], run.facts):
        return (
            "Unknown.",
            f"Decoding {names} was not timed. Give a {choice['workload']}_function that does "
            "what your model needs.",
        )
    if not target:
        return (
            f"If it takes under {rate_text(choice['samples_per_s'])}.",
            "Set target_rate to your model's samples/s, to measure its utilisation and stalls.",
        )
    enough, detail = feeds(choice, target), f"At {rate_text(target)}"
    cores = f"{target * choice['cpu_ms_per_sample'] / 1000:,.1f} cores"
    needs = f"The loader needs at least {cores} for that"
    if not enough and choice["bottleneck"] in STORAGE_LIMITS:
        needs += ", and faster storage"
    for paced in (paced for paced in run.findings.paced if paced.cell == choice["cell"]):
        busy = f"{utilisation_text(paced.utilisation)} utilisation"
        detail += f", {paced.stalls:,} of {paced.steps:,} steps stalled"
        detail += f"; the bar is {LEAST_UTILISATION:.0%}."
        if not enough and paced.utilisation >= LEAST_UTILISATION:  # the prefetch queue carried it
            return f"No: it gives {rate_text(choice['samples_per_s'])}.", f"{needs}."
        if not enough and has_headroom(choice, target):
            needs = "Its steady rate would do, so it stalls in bursts, such as at an epoch's start"
        return f"{'Yes' if enough else 'No'}: {busy}.", f"{detail} {needs}."
    short = "Probably." if enough else "No." if choice["samples_per_s"] < target else "Barely."
    share = f"It gives {choice['samples_per_s'] / target:.2f}× your target of {rate_text(target)}"
    return short, f"{share}, but no paced consumer has run. {needs}."


def _settings(run: _Context) -> tuple[str, str]:
    choice, cores = run.choice, run.facts["machine"]["cores"]
    name = next((name for name in PARALLELISM if name in choice["settings"]), "")
    short = console.counted(choice["settings"][name], name[:-1]) if name else "As it comes"
    if name and choice["world_size"] > 1:
        short += " a rank"
    how = "The best that the search found" if choice["tuned"] else "A first guess, not tuned,"
    details = [f"{how} for {console.counted(cores, 'core')}."]
    copy = next((c for c in run.facts["copies"] if copy_key(c) == copy_key(choice)), None)
    if copy and takes_shard_size(choice):
        size = copy["record_bytes"] * run.facts["records"] / copy["shards"]
        short += f", and shards of {console.size(size)}"
        if run.facts["left_out"]:
            details.append("That size is this subset's: by default it grows, up to 256 MB.")
    if tried := run.changes("shards"):
        details.append(_sentence("; ".join(f"{c.words} gave {c.gain:.2f}×" for c in tried)))
    return f"{short}.", " ".join(details)


def _shuffle(run: _Context) -> tuple[str, str]:
    if (quality := run.choice["shuffle_quality"]) is None:
        needed = "It takes an epoch of some hundred samples, in several batches."
        return "Too few batches to tell.", needed
    detail = f"A full permutation scores 1, and a cell under {LEAST_QUALITY} is ranked apart."
    if BUFFER in run.choice["settings"] and quality < 0.95:
        detail += f" A larger {BUFFER} mixes more."
    if weak := [pair(row) for row in run.summary if f".{WEAK}" in row["ranking"]]:
        pairs = ", ".join(dict.fromkeys(weak))
        detail += f" {console.counted(len(weak), 'cell')} fell short, of {pairs}."
    return f"Yes: it scores {quality:.2f}.", detail


def _bad_files(facts: dict[str, Any]) -> Answer:
    question, noun = "Which files are bad?", "file" if facts["noun"] == "image" else "sample"
    if not facts["bad"]:
        checked = console.counted(facts["records"], facts["noun"])
        unread = " With limit, the others were not examined." if facts["left_out"] else ""
        return Answer(question, "None.", f"All {checked} passed the scan.{unread}")
    short = f"{console.counted(facts['bad'], f'bad {noun}')} left out: see skipped.csv."
    return Answer(question, short, "It names each, with the reason.")


def answers(
    summary: Summary, recommendation: dict[str, Any], facts: dict[str, Any]
) -> list[Answer]:
    choice = next((row for row in summary if row["cell"] == recommendation["cell"]), None)
    if not choice:
        return [_bad_files(facts)]
    run = _Context(summary, recommendation, facts, choice)
    questions: dict[str, Callable[[_Context], Reply]] = {
        "Will converting help?": _conversion,
        "What limits the rate?": _bottleneck,
        "What would make it faster?": _speedups,
        "Will it feed my GPU?": _gpu_utilisation,
        "How many workers, which shard size?": _settings,
        "Is the shuffle good enough?": _shuffle,
    }
    return [*(Answer(q, *reply(run)) for q, reply in questions.items()), _bad_files(facts)]
