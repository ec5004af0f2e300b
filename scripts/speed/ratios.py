"""Rivals take turns, so that a machine whose speed wanders treats them alike."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

HEAD = "| what | against | ours | theirs | ratio | rounds | target |\n|---|---|--:|--:|--:|---|---|"

Rates = list[float]


def in_turns(rivals: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Rates]:
    """Each rival's rate in every round. The order is reversed from one round to the next."""
    rates: dict[str, Rates] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in reversed([*rivals]) if number % 2 else rivals:
            rates[name].append(rivals[name]())
            logging.getLogger("speed").info(f"round {number + 1}, {name}: {rates[name][-1]:,.0f}")
    return rates


def fastest(rates: Mapping[str, Rates]) -> str:
    return max(rates, key=lambda name: median(rates[name]))


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


@dataclass(frozen=True)
class Ratio:
    what: str
    against: str
    ours: Rates
    theirs: Rates  # of the same rounds
    target: float | None = None

    def row(self) -> str:
        each = [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        ratio, target = median(each), self.target
        verdict = f"{target:g}× {'met' if ratio >= target else '**missed**'}" if target else ""
        rates = f"{_figure(median(self.ours))} | {_figure(median(self.theirs))}"
        spread = f"{min(each):.2f}–{max(each):.2f}"
        return f"| {self.what} | {self.against} | {rates} | {ratio:.2f}× | {spread} | {verdict} |"


@dataclass(frozen=True)
class Figure:
    """A value that has no peer."""

    what: str
    values: list[float]
    unit: str
    most: float | None = None

    def row(self) -> str:
        value, most = median(self.values), self.most
        verdict = f"under {most:g} {'met' if value < most else '**missed**'}" if most else ""
        spread = f"{_figure(min(self.values))}–{_figure(max(self.values))}"
        return f"| {self.what} | | {_figure(value)} {self.unit} | | | {spread} | {verdict} |"


@dataclass(frozen=True)
class Failure:
    """What could not be measured. The other rows go on."""

    what: str
    reason: str

    def row(self) -> str:
        return f"| {self.what} | | | | | | **failed**: {self.reason.replace('|', '/')} |"
