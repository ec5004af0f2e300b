"""A search over a loader's settings, one setting at a time, within a budget."""

import time
from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]
_WORTH_A_CHANGE = 1.05  # anything less may be noise


def tune(
    choices: dict[str, list[Any]],
    rate_of: Callable[[Settings], float],
    budget_s: float,
    clock: Callable[[], float] = time.monotonic,
) -> Settings:
    """Start from each setting's first value. `rate_of` gives 0 for settings that fail."""
    best = {name: values[0] for name, values in choices.items()}
    if not budget_s:
        return best
    best_rate = rate_of(best)
    deadline = clock() + budget_s
    for name, values in choices.items():
        for value in dict.fromkeys(v for v in values[1:] if v != values[0]):
            if clock() >= deadline:
                return best
            candidate = best | {name: value}
            if (rate := rate_of(candidate)) > best_rate * _WORTH_A_CHANGE:
                best, best_rate = candidate, rate
    return best
