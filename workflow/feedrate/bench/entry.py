"""Entry points for fresh processes, whose modules import what the job itself does without."""

from typing import Any

import numpy as np

from feedrate.bench.isolation import heartbeat
from feedrate.bench.trial_config import TrialConfig


def check(config: TrialConfig, known: dict[str, Any] | None = None) -> dict[str, Any]:
    from feedrate.bench.check import delivery

    return delivery.check(config, known=known)


def check_distribution(config: TrialConfig) -> None:
    """Whether our ops choose as the task's transform does, on its first picture."""
    if (task := config.task()).transforms:
        from feedrate.workloads.transforms import distribution, translate

        field = next(f for f in task.samples.fields if f.name == task.work.decoded[0].name)
        data = task.samples.read(field, np.arange(1), None, True)[0]
        distribution.check_distribution(translate.translated(task.work), data, heartbeat)


def ceiling(config: TrialConfig, name: str, seconds: float) -> dict[str, Any]:
    from feedrate.bench.diagnosis import ceilings

    return ceilings.measure(config, name, seconds)


def dali_stages(config: TrialConfig, seconds: float) -> dict[str, Any]:
    from feedrate.bench.profile import operators

    return operators.time_each(config, seconds)
