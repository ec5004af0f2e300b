"""A search over a loader's settings, one setting at a time, within a budget."""

import math
import time
from collections.abc import Callable, Container
from typing import Any

Settings = dict[str, Any]
_WORTH_A_CHANGE = 1.05  # anything less may be noise
_WORTH_OVERTIME = 1.15  # a gain that is confirmed even when the budget has ended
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
            if clock() >= deadline and (position > 1 or name in known):
                continue
            candidate = best | {name: choices[name][position]}
            gain = rate(candidate) / (rate(best) or math.ulp(1))
            if gain <= (_WORTH_A_CHANGE if clock() < deadline else _WORTH_OVERTIME):
                continue
            # The trials that suggested a gain cannot also prove it.
            if gain < _BEYOND_DOUBT:
                gain = rate(candidate, afresh=True) / (rate(best, afresh=True) or math.ulp(1))
            if gain > _WORTH_A_CHANGE:
                best = candidate
    return effective(best)
