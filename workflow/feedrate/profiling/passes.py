"""Runs the profilers one after the other, since each would distort the rest."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from feedrate.bench.isolation import isolated
from feedrate.bench.subject import Offer, Subject, offer
from feedrate.console import say
from feedrate.errors import FeedrateError, quoted
from feedrate.profiling import flame, lines, operators, timing, trace
from feedrate.profiling.folder import FLAME, LINES, STAGES, TRACE
from feedrate.profiling.stages import Stages

_LIBRARY, _TAR_LIBRARIES = "library", ("wids", "webdataset")
_OURS = ("feedrate.loaders", "feedrate.workloads", "feedrate.formats")


@dataclass
class Profile:
    subject: Subject  # as it was profiled
    stages: Stages
    texts: dict[str, str] = field(default_factory=dict)  # by the name of its file
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Profiler:
    seconds: float  # the least that each pass lasts
    timeout: float

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        outcome = isolated(function, *arguments, timeout=self.timeout)
        if outcome.status != "ok":
            raise FeedrateError(outcome.reason)
        return outcome.value

    def stages(self, subject: Subject) -> Stages:
        stages: Stages = self._run(timing.in_place, subject, self.seconds)
        for alone in (operators.reading, operators.augmenting) * (subject.loader == "dali"):
            stages = replace(stages, costs=stages.costs | self._run(alone, subject, self.seconds))
        return stages

    def readers(self, subject: Subject, packages: Sequence[str]) -> list[Subject]:
        """For tar under torch, the cell with each of its two libraries that is named."""
        tops = dict.fromkeys(name.partition(".")[0] for name in packages)
        named = [name for name in tops if name in _TAR_LIBRARIES]
        if _LIBRARY not in subject.settings or not named:
            return [subject]
        offered: Offer = self._run(offer, subject)
        for name in (name for name in named if name not in offered.choices[_LIBRARY]):
            raise FeedrateError(
                f"config key profile.packages: {name} cannot read these shards. Name webdataset."
            )
        usual = offered.first_guess | subject.settings
        return [
            subject
            if name == subject.settings[_LIBRARY]
            else replace(subject, settings=offered.effective(usual | {_LIBRARY: name}))
            for name in named
        ]

    def lines(self, subjects: list[Subject], places: lines.Places) -> tuple[str, list[str]]:
        timings = lines.added([self._run(lines.record, s, self.seconds, places) for s in subjects])
        return lines.as_text(timings, places), lines.silent(timings, places)

    def profile(self, subject: Subject, packages: Sequence[str]) -> Profile:
        function = subject.function if subject.workload == "train" else ""
        usual = (*_OURS, *filter(None, [subject.settings.get(_LIBRARY)]))
        places, notes = self._run(lines.locate, packages or usual, function), []
        if sys.platform != "linux" and subject.settings.get("workers"):
            subject = replace(subject, settings=subject.settings | {"workers": 0})
            notes.append("It ran without workers, as only forked ones can be profiled.")
        subjects = self.readers(subject, packages)
        if (first := subjects[0]).settings != subject.settings:
            was, now = subject.settings[_LIBRARY], first.settings[_LIBRARY]
            notes.append(f"It was ranked with {was}, and profiled with {now}, which you named.")

        say(f"profile: {STAGES}")
        stages = self.stages(first)
        found = Profile(first, stages, {STAGES: stages.as_csv()}, notes)
        if first.loader == "dali":
            share = sum(cost.cpu for cost in stages.costs.values()) / stages.cpu_s
            notes.append(f"The stages add up to {share:.0%} of the whole pipeline's CPU time.")
            notes.append("The other files see only Python, and not DALI's own threads.")
        for name, record in ((FLAME, flame.record), (TRACE, trace.record)):
            say(f"profile: {name}")
            try:
                found.texts[name] = self._run(record, first, self.seconds)
            except FeedrateError as error:
                notes.append(f"There is no {name}: {error}")
        say(f"profile: {LINES}")
        found.texts[LINES], silent = self.lines(subjects, places)
        notes += [f"No line of {quoted(name)} ran in this cell." for name in silent if packages]
        return found
