"""Times the stages of a cell, and gives the times as a file and as a table for the terminal."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from feedrate import stages as marks
from feedrate.adapters import YOURS
from feedrate.bench.profile import driving
from feedrate.bench.profile.driving import Window
from feedrate.bench.profile.stopwatch import Span, Stopwatch, mark_libraries
from feedrate.bench.trial_config import TrialConfig

READ, DECODE, OTHER = marks.READING.name, marks.DECODING.name, "other"
ORDER = (
    *dict.fromkeys(own.name for own in vars(marks).values() if type(own) is marks.Stage),
    OTHER,
)

IN_PLACE, ALONE, REST = "in place", "alone", "remainder"


class Cost(NamedTuple):
    """Seconds for one sample."""

    wall: float
    cpu: float
    method: str = IN_PLACE


@dataclass(frozen=True)
class Stages:
    costs: dict[str, Cost]
    cpu_s: float  # for one sample, in all processes of the whole loader
    samples: int
    seconds: float

    @property
    def rows(self) -> list[tuple[str, Cost, float]]:
        """Each stage with its share of the time."""
        rest = max(0.0, self.cpu_s - sum(cost.cpu for cost in self.costs.values()))
        between = self.costs.get(OTHER, Cost(0, 0))
        costs = self.costs | {OTHER: Cost(between.wall + rest, between.cpu + rest, REST)}
        total = sum(cost.wall for cost in costs.values())
        return [(name, costs[name], costs[name].wall / total) for name in ORDER if name in costs]

    def as_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["stage", "ms_per_sample", "share", "cpu_ms_per_sample", "method"])
        for name, cost, share in self.rows:
            figures = (1000 * cost.wall, share, 1000 * cost.cpu)
            writer.writerow([name, *(f"{figure:.4g}" for figure in figures), cost.method])
        return text.getvalue()

    def as_table(self) -> list[str]:
        costs = [cost for _, cost, _ in self.rows]
        wall, cpu = sum(cost.wall for cost in costs), sum(cost.cpu for cost in costs)
        unit, factor = ("ms", 1e3) if wall >= 1e-3 else ("µs", 1e6)
        lines = [f"  stage     {unit}/sample  share     CPU {unit}"]
        for name, cost, share in [*self.rows, ("total", Cost(wall, cpu), 1.0)]:
            figures = f"{factor * cost.wall:>9,.2f} {share:>6.0%} {factor * cost.cpu:>10,.2f}"
            lines.append(f"  {name:<9} {figures}" + "  timed alone" * (cost.method == ALONE))
        return lines


def costs(spans: Iterable[Span], window: Window) -> dict[str, Cost]:
    """Of a span that crosses an end of the window, the part inside counts."""
    wall, cpu = defaultdict[str, float](float), defaultdict[str, float](float)
    for span in spans:
        if (inside := min(span.end, window.end) - max(span.start, window.start)) > 0:
            used = min(inside, span.cpu_s * inside / (span.end - span.start))
            wall[span.stage] += used if span.waits else inside
            cpu[span.stage] += used
    return {name: Cost(wall[name] / window.samples, cpu[name] / window.samples) for name in wall}


def in_place(config: TrialConfig, seconds: float) -> Stages:
    """All that Python does. DALI's own threads are in `other`."""
    if config.loader == YOURS:
        mark_libraries()
    with Stopwatch().recording() as spans:
        window = driving.timed(config, seconds)
    found = costs(chain(*spans.values()), window)
    return Stages(found, window.cpu_s / window.samples, window.samples, window.end - window.start)


def dali_reading(config: TrialConfig, seconds: float) -> dict[str, Cost]:
    """The cell's pipeline with nothing after its reader."""
    raw = in_place(replace(config, workload="raw"), seconds)
    cpu = raw.cpu_s - sum(cost.cpu for name, cost in raw.costs.items() if name != READ)
    wall = raw.seconds / raw.samples - (raw.cpu_s - cpu)
    return {READ: Cost(max(wall, cpu, 0.0), max(cpu, 0.0), ALONE)}
