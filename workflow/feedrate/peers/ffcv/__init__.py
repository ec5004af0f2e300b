"""FFCV: one .beton file for each split, read by its own Loader and its compiled decoders."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feedrate.peers import ENVS
from feedrate.plugins import Field, Records, Task

# Importing FFCV starts Numba's threads and asks for CUDA. Both must survive a fork.
os.environ.setdefault("NUMBA_THREADING_LAYER", "forksafe")
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

TITLE = "FFCV"
LIBRARIES = ("ffcv", "numba")
REQUIREMENTS = ENVS / "ffcv.txt"
DEFAULTS = {"threads": 0, "os_cache": True, "prefetch": 3}  # no threads means one for each core


def write(records: Records, folder: Path) -> None:
    from feedrate.peers.ffcv import writing

    writing.write(records, folder)


def read(folder: Path, fields: Sequence[Field]) -> Iterator[dict[str, Any]]:
    from feedrate.peers.ffcv import columns

    return columns.read(folder, fields)


def choices(task: Task) -> dict[str, list[Any]]:
    return {
        "threads": [task.cores] if task.image else sorted({task.cores, 1}, reverse=True),
        "os_cache": [True, False] if task.world_size == 1 else [True],
        "prefetch": [3],
    }


def prepare(task: Task) -> None:
    from feedrate.peers.ffcv import loading

    loading.prepare(task)


def loader(task: Task) -> Any:
    from feedrate.peers.ffcv import loading

    return loading.Epochs(task)
