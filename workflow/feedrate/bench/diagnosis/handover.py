"""A loader's way of handing batches over, alone: each is only filled with one value.

For a GPU, that includes pinning and copying.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from feedrate.bench import batches
from feedrate.bench.diagnosis.decoding import held, rate_of
from feedrate.bench.subject import Subject
from feedrate.loaders import OURS
from feedrate.loaders.buffers import BufferPool
from feedrate.loaders.collation import room
from feedrate.loaders.contract import Batch, Task
from feedrate.loaders.gpu import Copier
from feedrate.loaders.lots import Lot, batches_in_a_lot
from feedrate.workloads.assembly import Assembly


def _sample_bytes(task: Task) -> int:
    if task.workload == "raw" or not (work := task.work()).step:
        return task.samples.mean_bytes
    work.run([[part] for part in held(task, 1)[0]], 0, lambda _: None, out := Assembly(1))
    return max(1, sum(map(len, batches.memories(batches.outputs(work.batch(out.outputs()))))))


def _filled(memory: Any, size: int, task: Task) -> Batch:
    np.asarray(memory).fill(1)
    rows = memory.reshape(-1, size)
    return {"data": torch.as_tensor(rows) if task.on_gpu else rows}


def _torch(task: Task, size: int) -> Iterator[Batch]:
    numbers: Any = range(2**40)
    return iter(
        DataLoader(
            numbers,
            task.batch_size,
            num_workers=task.settings["workers"],
            collate_fn=lambda _: _filled(room(size * task.batch_size, shared=True), size, task),
            prefetch_factor=task.settings["prefetch"],
            multiprocessing_context="fork",
            pin_memory=task.on_gpu,
        )
    )


def _dali(task: Task, size: int) -> Iterator[Batch]:
    from nvidia.dali import Pipeline, fn, types

    options = {"prefetch_queue_depth": task.settings["prefetch"], "exec_dynamic": True}
    with Pipeline(task.batch_size, task.settings["threads"], None, **options) as pipeline:
        pipeline.set_outputs(fn.ones(shape=[size], dtype=types.UINT8))
    while True:
        yield {"data": np.from_dlpack(pipeline.run()[0].as_tensor())}


def _ours(task: Task, size: int) -> Iterator[Batch]:
    ahead = task.settings["prefetch"] + task.settings["threads"] - 1
    buffers, batch, lot = BufferPool(ahead + 2), task.batch_size, 1
    if not task.on_gpu and (task.workload == "raw" or not task.work().step):
        lot = batches_in_a_lot(size * batch, task.batches, task.settings["threads"])

    def take(size: int) -> Any:
        if not task.on_gpu:
            return buffers.take(size)
        with torch.cuda.device(task.device):  # each thread has a current GPU of its own
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    with ThreadPoolExecutor(task.settings["threads"]) as pool:
        made = (pool.submit(lambda: _filled(take(size * batch * lot), size, task)) for _ in count())
        pending = deque(islice(made, ahead))
        while True:
            pending.append(next(made))
            cut = Lot(pending.popleft().result).batch
            yield from (cut(n * batch, (n + 1) * batch) for n in range(lot))


WAYS: dict[str, Callable[[Task, int], Iterator[Batch]]] = {
    "torch": _torch,
    "dali": _dali,
    OURS: _ours,
}


def handover(subject: Subject, seconds: float) -> dict[str, Any]:
    task = subject.task()
    size = _sample_bytes(task)
    queue = task.settings.get("prefetch", 1) * task.settings.get("workers", 1) + 1
    feed = WAYS[subject.loader](task, size)
    if task.on_gpu:
        feed, queue = Copier(task.device)(feed), queue + 1
    rate = rate_of(feed, seconds, queue)
    return {"samples_per_s": rate, "mb_per_s": rate * size / 1e6}
