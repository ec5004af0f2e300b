"""Holds the stage times of `profile` against plain loops over the same JPEGs, and against a trial.

python scripts/measuring/stages.py <outdir>/data/tar
"""

import io
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedrate.adapters import LOADERS
from feedrate.bench.isolation import heartbeat, isolated
from feedrate.bench.profile.profiler import Profiler
from feedrate.bench.timing.trial import run_trial
from feedrate.bench.trial_config import TrialConfig, search_space
from feedrate.workloads.ops import CentreCrop

_SECONDS, _TIMEOUT, _BATCH, _SIZE = 5, 300, 64, 224


def _with_pillow(data: bytes, timed: Callable[..., Any]) -> None:
    image = timed("decode", lambda: Image.open(io.BytesIO(data)).convert("RGB"))
    x, y, side, _ = CentreCrop(_SIZE).choose(float, image.size)
    part = timed("crop", image.crop, (x, y, x + side, y + side))
    timed("resize", lambda: np.asarray(part.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR)))


def _in_a_loop(subject: TrialConfig) -> dict[str, float]:
    dataset, spent = subject.task().dataset, defaultdict[str, float](float)

    def timed(stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start, result = time.process_time(), function(*arguments)
        spent[stage] += (time.process_time() - start) / len(dataset)
        return result

    for index in range(len(dataset)):
        _with_pillow(dataset[index]["image"], timed)
        heartbeat()
    return spent


def main(folder: Path) -> None:
    def run(*work: Any) -> Any:
        outcome = isolated(*work, timeout=_TIMEOUT)
        assert outcome.status == "ok", outcome.reason
        return outcome.value

    print("loader    stage   CPU ms: profile  otherwise")
    for loader in LOADERS:
        subject = TrialConfig(folder, loader, "eval", _BATCH, 0, 1)
        settings = run(search_space, subject).first_guess
        settings |= {"scaled_decoding": False} if loader != "dali" else {}
        subject = replace(subject, settings=settings)
        stages = Profiler(_SECONDS, _TIMEOUT).stages(subject)
        profiled = {name: cost.cpu for name, cost, _ in stages.rows}
        profiled["total"], trial = sum(profiled.values()), run(run_trial, subject, _SECONDS)
        plain = run(_in_a_loop, subject) if loader == "torch" else {}
        for name, seconds in (plain | {"total": trial["cpu_s"] / trial["samples"]}).items():
            print(f"{loader:<9} {name:<7} {1e3 * profiled[name]:>15.2f} {1e3 * seconds:>10.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
