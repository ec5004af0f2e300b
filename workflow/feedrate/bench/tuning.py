"""A search over a loader's settings, one setting at a time, within a budget."""

import time
from collections.abc import Callable, Container
from statistics import fmean
from typing import Any

Settings = dict[str, Any]
_WORTH_A_CHANGE = 1.05  # anything less may be noise
_WORTH_IT_UNCONFIRMED = 1.15  # when the budget allows no second trial
_BEYOND_DOUBT = 1.5


def tune(
    choices: dict[str, list[Any]],
    rate_of: Callable[[Settings], float],
    budget_s: float,
    effective: Callable[[Settings], Settings] = dict,
    clock: Callable[[], float] = time.monotonic,
    known: Container[str] = (),
) -> Settings:
    """Start from each setting's first value. `rate_of` gives 0 for settings that fail.

    However long that takes, each setting is changed once, unless a good value is already `known`.
    """
    best = {name: values[0] for name, values in choices.items()}
    rates: dict[str, list[float]] = {}
    deadline = clock() + budget_s

    def spent() -> bool:
        return clock() >= deadline

    def rate(settings: Settings, trials: int = 1) -> float:
        own = rates.setdefault(repr(effective(settings)), [])
        if len(own) < trials:
            own.append(rate_of(effective(settings)))
        return fmean(own)

    if not budget_s or not rate(best):  # the check will say why it fails
        return effective(best)
    # Every setting gets a first try before any gets a second.
    for position in range(1, max(map(len, choices.values()), default=0)):
        for name in (name for name, values in choices.items() if position < len(values)):
            if spent() and (position > 1 or name in known):
                continue
            candidate = best | {name: choices[name][position]}
            gain, needed = rate(candidate) / rate(best), _WORTH_IT_UNCONFIRMED
            if _WORTH_A_CHANGE < gain < _BEYOND_DOUBT and not spent():
                gain, needed = rate(candidate, trials=2) / rate(best), _WORTH_A_CHANGE
            if gain > needed:
                best = candidate
    return effective(best)
