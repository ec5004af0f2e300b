"""What every DataLoader here needs, whichever library it reads with."""

import math
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from feedrate import console
from feedrate.loaders.contract import Task
from feedrate.workloads import image
from feedrate.workloads.sound import Sound


def worker_choices(task: Task) -> dict[str, list[Any]]:
    settings: dict[str, list[Any]] = {"workers": task.parallelism(), "prefetch": [2, 4]}
    if task.workload == "raw" or not task.work().step:
        # Handing a batch to another process can cost more than reading it.
        settings["workers"].insert(0 if task.cores <= 2 else 2, 0)
    elif task.scales:
        settings["scaled_decoding"] = [True]
    return settings


class RankSampler:
    """DistributedSampler would repeat samples to even the ranks out, and not say which."""

    def __init__(self, task: Task) -> None:
        self._task, self._epoch = task, task.first_epoch - 1

    def __len__(self) -> int:
        return self._task.own

    def __contains__(self, index: object) -> bool:
        return index in self._task.order(max(self._epoch, self._task.first_epoch))

    def __iter__(self) -> Iterator[int]:
        self._epoch += 1
        yield from self._task.order(self._epoch)


def shared_memory_shortage(task: Task, queue: int) -> str:
    """Without room, as in a default container, workers would die of a bus error."""
    if not sys.platform.startswith("linux"):
        return ""
    sample = 1.5 * task.samples.mean_bytes
    if task.scales:
        sample = math.prod(image.SHAPE)
    elif task.workload != "raw" and (step := task.work().step):
        sample = 4 * step.length if isinstance(step, Sound) else 4 * sample  # as PNGs unpack
    # The consumer holds batches too: the delivery check keeps a few.
    needed = sample * min(task.batch_size, len(task.samples)) * (min(queue, task.batches) + 4)
    try:
        free = shutil.disk_usage("/dev/shm").free
    except OSError:
        free = 0
    if free >= needed:
        return ""
    return (
        f"batches went through pipes, which is slower: shared memory (/dev/shm) has "
        f"{console.size(free)} free, and they need {console.size(needed)}"
    )
