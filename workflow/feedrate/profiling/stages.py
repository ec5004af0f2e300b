"""The time that a sample spends in each stage, as a file and as a table for the terminal."""

import csv
import io
from dataclasses import dataclass
from typing import NamedTuple

READ, DECODE, FUNCTION = "read", "decode", "function"
COLLATE, TRANSFER, OTHER = "collate", "transfer", "other"
_AUGMENTATIONS = ("crop", "resize", "jitter", "flip", "boxes", "resample", "cut")
ORDER = (READ, DECODE, *_AUGMENTATIONS, FUNCTION, COLLATE, TRANSFER, OTHER)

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
