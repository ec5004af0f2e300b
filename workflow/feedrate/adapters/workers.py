"""What every DataLoader here needs, whichever library it reads with."""

import shutil
import sys
from typing import Any

import numpy as np

from feedrate import console
from feedrate.adapters.contract import Task
from feedrate.workloads.assembly import Assembly, Stack
from feedrate.workloads.blobs import by_clip
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.ops import Clip, Cut, ResizedCrop
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.transforms.library import PythonTransform


def worker_choices(task: Task) -> dict[str, list[Any]]:
    settings: dict[str, list[Any]] = {"workers": task.parallelism(), "prefetch": [2, 4]}
    if not task.work.decoded:
        # Handing a batch to another process can cost more than reading it.
        settings["workers"].insert(0 if task.cores <= 2 else 2, 0)
    elif task.scales:
        settings["scaled_decoding"] = [True]
    return settings


def output_bytes(task: Task, decoder: Decoder) -> int:
    """Those of the stacked outputs that the decoder makes of the first sample."""
    samples, first = task.samples, task.samples.first_records(np.arange(1))
    records, out = samples.records(np.arange(1)), Assembly(1)
    columns = [
        by_clip(samples.read(f, records, None, False), samples.frames) for f in samples.fields
    ]
    if task.custom:
        columns.append([samples.about(int(first[0]))])
    decoder.run(columns, 0, SampleRng(0, 0, first), out)
    return max(1, sum(own.array.nbytes for own in out.outputs().values() if isinstance(own, Stack)))


def shared_memory_shortage(task: Task, queue: int) -> str:
    """Without room, as in a default container, workers would die of a bus error."""
    if not sys.platform.startswith("linux"):
        return ""
    sample = task.samples.delivered_bytes * (6 if task.work.decoded else 1.5)  # as PNGs unpack
    for op in task.work.ops:
        if isinstance(op, ResizedCrop | Cut):
            sample = 3 * op.size**2 if isinstance(op, ResizedCrop) else 4 * op.length
    sample *= next((op.length for op in task.work.ops if isinstance(op, Clip)), 1)
    if task.transforms:
        sample = output_bytes(task, PythonTransform(task.work))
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
