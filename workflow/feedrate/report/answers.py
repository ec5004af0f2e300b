"""The questions that people ask, each answered from this run's own measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedrate import console
from feedrate.bench.cells import copy_key
from feedrate.bench.diagnosis.probing import is_plugged, works_on_gpu
from feedrate.bench.shuffling import LEAST_QUALITY
from feedrate.errors import quoted
from feedrate.formats import BASELINE, FORMATS
from feedrate.loaders.contract import BUFFER, PARALLELISM
from feedrate.report.findings import (
    BAR,
    BOTTLENECKS,
    NO_GPU_CEILINGS,
    NO_PLUGIN_CEILINGS,
    OF_STORAGE,
    OVERHEAD,
    Answer,
    Change,
    Findings,
)
from feedrate.report.names import copy_text, pair_text, rate_text
from feedrate.report.recommendation import baselines, deciding, feeds, has_headroom
from feedrate.report.statistics import CLOSE
from feedrate.report.summary import WEAK, Summary, is_baseline

Row = dict[str, Any]
Reply = tuple[str, str] | tuple[str, str, bool]  # the fields of an `Answer` after its question

_UNDIAGNOSED = "Not measured.", "A whole run with diagnose=true measures it."
_NOISY = 1.25  # a cell so far above its ceiling shows that one of them was disturbed


@dataclass(frozen=True)
class Case:
    summary: Summary
    answer: dict[str, Any]
    facts: dict[str, Any]
    choice: Row

    @property
    def found(self) -> Findings:
        return self.facts["findings"]

    @property
    def target(self) -> float | None:
        """Reading alone says nothing of it."""
        return None if self.choice["workload"] == "raw" else self.facts["settings"]["target_rate"]

    @property
    def rivals(self) -> Summary:
        return [r for r in deciding(self.summary) if r["storage"] == self.choice["storage"]]

    @property
    def baseline(self) -> Row | None:
        return next(iter(baselines(self.rivals)), None)

    def changes(self, kind: str) -> list[Change]:
        return [change for change in self.found.changes if change.kind == kind]


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _cost(cost: dict[str, Any]) -> str:
    took = f"{console.duration(cost['conversion_s'])} on one core"
    disk = console.size(cost["extra_disk_bytes"])
    text = f"It takes {took} and {disk} of extra disk"
    if cost["projected"]:
        text = f"Projected to the whole dataset, it takes {took} and {disk} of extra disk"
    if cost["payback_epoch"]:
        saved = console.duration(cost["saved_s_per_epoch"])
        text += f", saves {saved} an epoch, and pays back in epoch {cost['payback_epoch']:,}"
    return f"{text}."


def _converting(case: Case) -> Reply:
    choice, baseline, cost = case.choice, case.baseline, case.answer["cost"]
    if not baseline:
        why = "Loose files are not in this ranking, so it does not say whether converting pays."
        return "Unknown.", f"{why} {_cost(cost)}" if cost else why
    if cost and is_baseline(choice):
        return "Loose files will do.", f"They must be written from your source. {_cost(cost)}"
    if cost:
        gain = choice["samples_per_s"] / baseline["samples_per_s"]
        if case.target and baseline["samples_per_s"] >= case.target and not baseline["converted"]:
            if (before := baseline["utilisation"]) is None:
                return (
                    "Perhaps.",
                    f"As it is, the data gives little over your target. {_cost(cost)}",
                )
            stalled = f"As it is, the data keeps it {int(100 * before)}% busy."
            less = (choice["utilisation"] or 0) >= CLOSE * before
            return "Yes: your model stalls less." if less else "Hardly.", f"{stalled} {_cost(cost)}"
        tied = baseline["cell"] in case.answer["ties"]
        return f"{'Probably' if tied else 'Yes'}: {gain:.2f}× {copy_text(baseline)}.", _cost(cost)
    if case.target and feeds(choice, case.target):
        already = f"{copy_text(choice)} already meet your target of {rate_text(case.target)}"
        return "No: do not convert.", _sentence(f"{already}, so a faster format would only wait")
    if case.target and has_headroom(choice, case.target):
        return "No: do not convert.", "No format that was paced kept your model clearly busier."
    if others := [row for row in case.rivals if row["format"] != choice["format"]]:
        best = f"the best, {pair_text(others[0])}, gave {rate_text(others[0]['samples_per_s'])}"
        return "No.", f"No converted format was clearly faster: {best}."
    for tried in case.changes("format"):
        short = f"Yes: about {tried.gain:.2f}×." if tried.helps else "Hardly."
        return (
            short,
            f"In a trial, {tried.words} gave {tried.gain:.2f}×. To rank it, use {tried.config}.",
            tried.helps,
        )
    return "Unknown.", "No converted format has a result here."


def _limit_of(row: Row) -> str:
    name = row["bottleneck"]
    if name == OVERHEAD:
        return f"{rate_text(row['samples_per_s'])} is under half of what its ceilings allow"
    if not (ceiling := row[f"{name}_per_s"]):
        return f"it gives {rate_text(row['samples_per_s'])}"
    if _NOISY * ceiling < row["samples_per_s"]:
        return (
            f"alone, that gave {rate_text(ceiling)}, less than the whole, so a trial was disturbed"
        )
    return f"alone, that allows {rate_text(ceiling)}"


def _limit(case: Case) -> tuple[str, str]:
    choice, baseline = case.choice, case.baseline
    if not (name := choice["bottleneck"]):
        why = NO_GPU_CEILINGS * works_on_gpu(choice) or NO_PLUGIN_CEILINGS * is_plugged(choice)
        if why and (reading := choice["reading_per_s"]):
            return "Not reading.", f"Alone, that allows {rate_text(reading)}. {why}"
        return ("Not measured.", why) if why else _UNDIAGNOSED
    detail = _limit_of(choice)
    if name == "decoding" and choice["reading_per_s"]:
        detail += f"; reading alone allows {choice['reading_per_s']:,.0f}"
    sentences = [_sentence(detail)]
    if len({row["format"] for row in case.rivals}) > 1 and all(
        row["bottleneck"] == name for row in case.rivals
    ):
        sentences.append("It limits all formats.")
    elif baseline and baseline["bottleneck"] not in (None, name):
        limit = BOTTLENECKS[baseline["bottleneck"]]
        sentences.append(_sentence(f"{copy_text(baseline)} are limited by {limit}"))
    return _sentence(BOTTLENECKS[name]), " ".join(sentences)


def _faster(case: Case) -> tuple[str, str]:
    found, points = case.found, case.found.scaling.get(case.choice["cell"], [])
    if helping := [change for change in found.changes if change.helps]:
        best, *others = helping
        detail = f"Use --config {best.config}." + " It is lossy: check your accuracy." * best.lossy
        if best.kind == "cache":
            detail = f"It has {console.size(case.facts['source_bytes'])}."
        if others:
            detail += f" {_sentence(f'{others[0].words} gave {others[0].gain:.1f}×')}"
        return _sentence(f"{best.words}: {best.gain:.1f}×"), detail
    details, scales = list[str](), False
    if len(points) > 1:
        (fewer, _, slower), (cores, _, rate) = points[-2:]
        alone = ", with one rank" * (case.choice["world_size"] > 1)
        details.append(f"{cores} cores gave {rate / slower:.2f}× the rate of {fewer}{alone}.")
        scales = rate / slower >= (cores / fewer) ** 0.5
    if tried := "; ".join(f"{change.words} gave {change.gain:.2f}×" for change in found.changes):
        details.append(f"Too small or too unsure a gain: {tried}.")
    if not details:
        return ("Unknown.", "No change could be tried.") if found.notes else _UNDIAGNOSED
    scales &= case.choice["bottleneck"] not in OF_STORAGE
    return "More cores." if scales else "Nothing that was tried.", " ".join(details)


def _feeding(case: Case) -> tuple[str, str]:
    choice, target = case.choice, case.target
    if choice["workload"] == "raw":
        return "Unknown.", "Only reading was timed. Add workloads=raw,train."
    if not target:
        return (
            f"If it takes under {rate_text(choice['samples_per_s'])}.",
            "Set target_rate to your model's samples/s, to measure its utilisation and stalls.",
        )
    enough, detail = feeds(choice, target), f"At {rate_text(target)}"
    cores = f"{target * choice['cpu_ms_per_sample'] / 1000:,.1f} cores"
    needs = f"The loader needs at least {cores} for that"
    if not enough and choice["bottleneck"] in OF_STORAGE:
        needs += ", and faster storage"
    for paced in (paced for paced in case.found.paced if paced.cell == choice["cell"]):
        busy = f"{int(100 * paced.utilisation)}% utilisation"
        detail += f", {paced.stalls:,} of {paced.steps:,} steps stalled; the bar is {BAR:.0%}."
        if not enough and paced.utilisation >= BAR:  # it lived on what the queue held
            return f"No: it gives {rate_text(choice['samples_per_s'])}.", f"{needs}."
        if not enough and has_headroom(choice, target):
            needs = "Its steady rate would do, so it stalls in bursts, such as at an epoch's start"
        return f"{'Yes' if enough else 'No'}: {busy}.", f"{detail} {needs}."
    short = "Probably." if enough else "No." if choice["samples_per_s"] < target else "Barely."
    share = f"It gives {choice['samples_per_s'] / target:.2f}× your target of {rate_text(target)}"
    return short, f"{share}, but no paced consumer has run. {needs}."


def _settings(case: Case) -> tuple[str, str]:
    choice, cores = case.choice, case.facts["machine"]["cores"]
    name = next((name for name in PARALLELISM if name in choice["settings"]), "")
    short = console.counted(choice["settings"][name], name[:-1]) if name else "As it comes"
    short += " a rank" * (choice["world_size"] > 1 and bool(name))
    how = "The best that the search found" if choice["tuned"] else "A first guess, not tuned,"
    details = [f"{how} for {console.counted(cores, 'core')}."]
    copy = next((c for c in case.facts["copies"] if copy_key(c) == copy_key(choice)), None)
    if copy and choice["format"] in FORMATS.keys() - {BASELINE}:
        size = copy["record_bytes"] * case.facts["records"] / copy["shards"]
        short += f", and shards of {console.size(size)}"
        if case.facts["left_out"]:
            details.append("That size is this subset's: by default it grows, up to 256 MB.")
    if tried := case.changes("shards"):
        details.append(_sentence("; ".join(f"{c.words} gave {c.gain:.2f}×" for c in tried)))
    return f"{short}.", " ".join(details)


def _shuffle(case: Case) -> tuple[str, str]:
    if (quality := case.choice["shuffle_quality"]) is None:
        return (
            "Too few batches to tell.",
            "It takes an epoch of some hundred samples, in several batches.",
        )
    detail = f"A full permutation scores 1, and a cell under {LEAST_QUALITY} is ranked apart."
    if BUFFER in case.choice["settings"]:
        detail += f" A larger {BUFFER} mixes more." * (quality < 0.95)
    if weak := sum(f".{WEAK}" in row["ranking"] for row in case.summary):
        detail += f" {console.counted(weak, 'cell')} fell short."
    return f"Yes: it scores {quality:.2f}.", detail


def _bad_files(facts: dict[str, Any]) -> Answer:
    question, noun = "Which files are bad?", "file" if facts["noun"] == "image" else "sample"
    if not facts["bad"]:
        checked = console.counted(facts["records"], facts["noun"])
        unread = " With limit, the others were not examined." * bool(facts["left_out"])
        return Answer(question, "None.", f"All {checked} passed the scan.{unread}")
    name, reason = facts["examples"][0]
    short = f"{console.counted(facts['bad'], f'bad {noun}')} left out: see skipped.csv."
    return Answer(question, short, f"The first is {quoted(name)}: {reason.rstrip('.')}.")


def answers(summary: Summary, answer: dict[str, Any], facts: dict[str, Any]) -> list[Answer]:
    choice = next((row for row in summary if row["cell"] == answer["cell"]), None)
    if not choice:
        return [_bad_files(facts)]
    case = Case(summary, answer, facts, choice)
    questions: dict[str, Callable[[Case], Reply]] = {
        "Will converting help?": _converting,
        "What limits the rate?": _limit,
        "What would make it faster?": _faster,
        "Will it feed my GPU?": _feeding,
        "How many workers, which shard size?": _settings,
        "Is the shuffle good enough?": _shuffle,
    }
    return [*(Answer(q, *find(case)) for q, find in questions.items()), _bad_files(facts)]
