"""Covers a product of parameters pairwise. The other cases run under `scripts/test --all`."""

from itertools import combinations, product

import pytest


def pairwise(*axes, keep=lambda *case: True):
    """Every case that `keep` accepts. Those that add no new pair of values are `exhaustive`."""
    cases = [case for case in product(*axes) if keep(*case)]
    pairs = [{*combinations(enumerate(map(repr, case)), 2)} for case in cases]
    missing, chosen = set().union(*pairs), set()
    while missing:
        best = max(range(len(cases)), key=lambda number: len(pairs[number] & missing))
        chosen.add(best)
        missing -= pairs[best]
    return [
        pytest.param(*case, marks=() if number in chosen else pytest.mark.exhaustive)
        for number, case in enumerate(cases)
    ]
