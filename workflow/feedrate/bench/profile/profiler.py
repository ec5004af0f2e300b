"""Runs the profilers one after the other, since each would distort the rest, and saves them."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from feedrate.adapters import DALI, YOURS
from feedrate.bench import entry
from feedrate.bench.isolation import isolated
from feedrate.bench.profile import flame, lines, trace
from feedrate.bench.profile.stages import Stages, dali_reading, in_place
from feedrate.bench.trial_config import SearchSpace, TrialConfig, search_space
from feedrate.console import say
from feedrate.durable import checksum, measure, read_json, write_json, write_text
from feedrate.errors import FeedrateError, quoted

STAGES, FLAME, TRACE, LINES = NAMES = ("stages.csv", "flame.svg", "trace.json", "lines.txt")
_LIBRARY, _TAR_LIBRARIES = "library", ("wids", "webdataset")
_OURS = [f"feedrate.{name}" for name in ("loader", "adapters", "dataset", "workloads", "formats")]
_OF_USERS_LOADERS = (
    "torch.utils.data",
    "torchvision.datasets",
    "torchvision.transforms",
    "timm.data",
)


@dataclass(frozen=True)
class Folder:
    """That of one cell's profile. A file in it is ours only if it is as we wrote it."""

    path: Path
    ledger: Path  # the checksums of what we wrote

    def refuse_foreign(self) -> None:
        for folder in (self.path.parent, self.path):
            if os.path.lexists(folder) and not folder.is_dir():
                raise FeedrateError(f"{quoted(folder)} is not a folder. Move it away.")
        known = read_json(self.ledger) or []
        for path in filter(os.path.lexists, map(self.path.joinpath, NAMES)):
            plain = path.is_file() and not path.is_symlink()
            if not plain or measure(self.path, path.name).checksum not in known:
                raise FeedrateError(
                    f"{quoted(path)} exists, and is not as feedrate wrote it. Move it away."
                )

    def replace(self, texts: dict[str, str]) -> None:
        """A file that this profile lacks is removed, or it would pass for part of it."""
        self.refuse_foreign()
        new = [checksum(text.encode(errors="backslashreplace")) for text in texts.values()]
        write_json(self.ledger, [*(read_json(self.ledger) or []), *new])  # in case we are killed
        for name in NAMES:
            if name in texts:
                write_text(self.path / name, texts[name])
            else:
                (self.path / name).unlink(missing_ok=True)
        write_json(self.ledger, new)


@dataclass
class ProfileResult:
    config: TrialConfig  # as it was profiled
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

    def stages(self, config: TrialConfig) -> Stages:
        stages: Stages = self._run(in_place, config, self.seconds)
        for alone in (dali_reading, entry.dali_stages) if config.loader == DALI else ():
            stages = replace(stages, costs=stages.costs | self._run(alone, config, self.seconds))
        return stages

    def _with_libraries(self, config: TrialConfig, packages: Sequence[str]) -> list[TrialConfig]:
        """For tar under torch, the cell with each of its two libraries that is named."""
        tops = dict.fromkeys(name.partition(".")[0] for name in packages)
        named = [name for name in tops if name in _TAR_LIBRARIES]
        if _LIBRARY not in config.settings or not named:
            return [config]
        space: SearchSpace = self._run(search_space, config)
        for name in (name for name in named if name not in space.choices[_LIBRARY]):
            raise FeedrateError(
                f"config key profile.packages: {name} cannot read these shards. Name webdataset."
            )
        usual = space.first_guess | config.settings
        return [
            config
            if name == config.settings[_LIBRARY]
            else replace(config, settings=space.effective(usual | {_LIBRARY: name}))
            for name in named
        ]

    def profile(self, config: TrialConfig, packages: Sequence[str]) -> ProfileResult:
        function = config.function if config.workload != "raw" else ""
        usual = (*_OURS, *filter(None, [config.settings.get(_LIBRARY)]))
        if config.loader == YOURS:
            function, usual = config.baseline, _OF_USERS_LOADERS
        places, notes = self._run(lines.locate, packages or usual, function), []
        if sys.platform != "linux" and config.settings.get("workers"):
            config = replace(config, settings=config.settings | {"workers": 0})
            notes.append("It ran without workers, as only forked ones can be profiled.")
        configs = self._with_libraries(config, packages)
        if (first := configs[0]).settings != config.settings:
            was, now = config.settings[_LIBRARY], first.settings[_LIBRARY]
            notes.append(f"It was ranked with {was}, and profiled with {now}, which you named.")

        say(f"profile: {STAGES}")
        stages = self.stages(first)
        found = ProfileResult(first, stages, {STAGES: stages.as_csv()}, notes)
        if first.loader == DALI:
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
        timings = lines.added([self._run(lines.record, s, self.seconds, places) for s in configs])
        found.texts[LINES], silent = lines.as_text(timings, places), lines.silent(timings, places)
        notes += [f"No line of {quoted(name)} ran in this cell." for name in silent if packages]
        return found
