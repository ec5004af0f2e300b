"""What a cell must deliver, and whether its ranks did."""

from typing import Any

from feedrate.adapters.contract import Task
from feedrate.bench.check.samples import ExpectedSamples
from feedrate.bench.check.windows import ExpectedWindows
from feedrate.bench.trial_config import TrialConfig
from feedrate.loader.window_samples import WindowSamples


def expected_samples(task: Task) -> ExpectedSamples:
    if isinstance(task.samples, WindowSamples):
        return ExpectedWindows(task, task.samples)
    return ExpectedSamples(task)


def check_ranks(config: TrialConfig, ranks: list[dict[str, Any]]) -> dict[str, Any]:
    """From what the delivery check gave on each rank."""
    found = expected_samples(config.task()).compare([rank["epochs"] for rank in ranks])
    least_db = min(filter(None, (rank["least_db"] for rank in ranks)), default=None)
    return found | {"least_db": least_db, "note": max(rank["note"] for rank in ranks)}
