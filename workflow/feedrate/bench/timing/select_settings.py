"""Searches a cell's settings, one at a time and within a budget, and has them checked."""

import math
import time
from collections.abc import Callable, Container, Sequence
from typing import Any

from feedrate.adapters.contract import (
    BUFFER,
    DIRECT,
    GPU_DECODING,
    PARALLELISM,
    SMOOTH_CHROMA,
    Settings,
)
from feedrate.bench.cells import UNKNOWN, Cell
from feedrate.bench.check import shuffling
from feedrate.bench.isolation import PIXELS_DIFFER, Outcome
from feedrate.bench.plan import CACHED, swept
from feedrate.bench.runner import Runner
from feedrate.bench.trial_config import SearchSpace
from feedrate.bench.trials import Trial
from feedrate.errors import Unsupported

_WORTH_A_CHANGE = 1.05  # anything less may be noise
_WORTH_OVERTIME = 1.15  # a gain that is confirmed even when the budget has ended
_BEYOND_DOUBT = 1.5
_FULL_LOAD = 0.85  # of the cores
_UNPROJECTED = 1e-3  # so that a setting which wins only on a subset loses to any other
_OF_THE_WORKLOAD = (*PARALLELISM, "prefetch", BUFFER, DIRECT)  # the others are the reader's
# Shrinking a JPEG while decoding it blurs fine lines, and nvJPEG coarsens the edges of colours.
# Neither suits all data.
_EXACT = {"scaled_decoding": False, GPU_DECODING: 0.0, SMOOTH_CHROMA: True}

Settled = tuple[Settings, Outcome]


def tune(
    choices: dict[str, list[Any]],
    rate_of: Callable[[Settings], float],
    budget_s: float,
    effective: Callable[[Settings], Settings] = dict,
    clock: Callable[[], float] = time.monotonic,
    known: Container[str] = (),
    futile: Callable[[str], bool] = lambda name: False,
    confirm: bool = True,
) -> Settings:
    """Start from each setting's first value. `rate_of` gives 0 for settings that fail.

    However long that takes, each setting is changed once, unless a good value is already `known`,
    or the first trial has shown that to be `futile`.
    """
    best = {name: values[0] for name, values in choices.items()}
    rates: dict[str, float] = {}
    deadline = clock() + budget_s

    def rate(settings: Settings, afresh: bool = False) -> float:
        if (key := repr(effective(settings))) not in rates or afresh:
            rates[key] = rate_of(effective(settings))
        return rates[key]

    if not budget_s or not rate(best):  # the check will say why it fails
        return effective(best)
    # Every setting gets a first try before any gets a second.
    for position in range(1, max(map(len, choices.values()), default=0)):
        for name in (name for name, values in choices.items() if position < len(values)):
            if futile(name) or (clock() >= deadline and (position > 1 or name in known)):
                continue
            candidate = best | {name: choices[name][position]}
            gain = rate(candidate) / (rate(best) or math.ulp(1))
            if gain <= (_WORTH_A_CHANGE if clock() < deadline else _WORTH_OVERTIME):
                continue
            # The trials that suggested a gain cannot also prove it.
            if confirm and gain < _BEYOND_DOUBT:
                gain = rate(candidate, afresh=True) / (rate(best, afresh=True) or math.ulp(1))
            if gain > _WORTH_A_CHANGE:
                best = candidate
    return effective(best)


def _checked(runner: Runner, cell: Cell, settings: Settings) -> Settled:
    outcome = runner.check(cell, settings)
    for name, exact in _EXACT.items():
        if outcome.reason.startswith(PIXELS_DIFFER) and settings.get(name, exact) != exact:
            return _checked(runner, cell, settings | {name: exact})
    return settings, outcome


def first_to_pass(runner: Runner, cell: Cell, candidates: Sequence[Settings]) -> Settled:
    """The first whose shuffle is good enough, or else the last; and its check."""
    for candidate in candidates:
        settings, outcome = _checked(runner, cell, candidate)
        if shuffling.admitted((outcome.value or {}).get("shuffle_quality")):
            break
    return settings, outcome


def search(runner: Runner, cell: Cell, space: SearchSpace, reading: Settings) -> list[Settings]:
    """The fastest settings, and then those to step back to if they spoil the shuffle.

    `reading` is what the search found for `raw`, whose reader's settings it starts from.
    """
    choices = dict(space.choices)
    known = [name for name in reading if name in choices and name not in _OF_THE_WORKLOAD]
    for name in known:
        values = choices.pop(name)  # so that it is changed last
        choices[name] = [reading[name], *(value for value in values if value != reading[name])]

    budget, trials = runner.options.budget, list[Trial]()

    def rate_of(settings: Settings) -> float:
        trials.append(trial := runner.trial(cell, "tuning", settings))
        return (trial["samples_per_s"] or 0.0) * (
            _UNPROJECTED if trial["projected"] is False else 1
        )

    # A cell of `raw` that decides nothing gets only the likeliest changes.
    decides = len(runner.options.workloads) == 1 and cell.cache in (runner.options.cache, UNKNOWN)
    is_brief = not budget.tunes_all and cell.workload == "raw" and not decides

    def futile(name: str) -> bool:
        """On busy cores more workers gain little, and so does faster reading for a decoder."""
        first = trials[0]
        load = first["cpu_s"] / first["seconds"] / first["cores"] / cell.nodes
        is_full = not budget.tunes_all and load >= _FULL_LOAD and first["projected"] is not False
        if cell.workload == "raw":
            return is_brief and (name in ("prefetch", BUFFER) or (is_full and name == "threads"))
        return is_full and (name in known or name in _OF_THE_WORKLOAD)

    budget_s = (math.ulp(1) if is_brief else budget.tuning_s) if cell.tuned else 0
    limits: dict[str, Any] = {"known": known, "futile": futile, "confirm": not is_brief}
    fastest = tune(choices, rate_of, budget_s, space.effective, **limits)
    first = space.effective(space.first_guess)
    steps = [fastest, first, first]
    if BUFFER in fastest:
        steps[1] = fastest | {BUFFER: space.choices[BUFFER][0]}
    if BUFFER in first:
        steps.append(first | {BUFFER: space.largest_buffer})
    return steps


def for_side_cell(cell: Cell, space: SearchSpace, main: Settings) -> list[Settings]:
    """The library's defaults; or for a sweep, the main cell's settings with one changed."""
    name, value = swept(cell)
    if not name:
        return [space.effective(space.defaults)]
    settings = space.first_guess | main
    if name == CACHED:
        settings |= space.caching
        if any(
            value not in space.choices.get(key, [value]) for key, value in space.caching.items()
        ):
            raise Unsupported("the library that caches cannot read this copy")
    if name == "workers":
        name = next((setting for setting in PARALLELISM if setting in settings), name)
        if name == "threads" and not value:
            raise Unsupported("it needs at least one thread")
    if name in (*PARALLELISM, "prefetch"):
        settings[name] = value
        if name not in space.effective(settings) or name not in space.choices:
            raise Unsupported(f"{name} has no effect with its other settings")
    return [space.effective(settings)]
