"""The `torch` column: each format's own library under a DataLoader, as a skilled user would."""

import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from feedrate import console
from feedrate.loaders import indexed, streams
from feedrate.loaders.contract import CROP, STORED, Batch, Feed, Task
from feedrate.loaders.indexed import Sample
from feedrate.records.fields import LABEL
from feedrate.workloads import crops, image
from feedrate.workloads.raw import Blobs


def choices(task: Task) -> dict[str, list[Any]]:
    settings: dict[str, list[Any]] = {"workers": [task.cores, 2 * task.cores], "prefetch": [2, 4]}
    if task.workload == "raw":
        # Handing a batch to another process can cost more than reading it.
        settings["workers"].insert(0 if task.cores <= 2 else 2, 0)
    else:
        settings["scaled_decoding"] = [True]
    if task.dataset.manifest.format == "tar":
        settings = {"library": ["wids", "webdataset"], **settings}
    return settings


class _Stream(IterableDataset[Sample]):
    def __init__(self, source: streams.Blocks, buffer: int, seed: int) -> None:
        self.blocks = source.blocks
        self._shuffled = partial(streams.shuffled, source, buffer, seed)
        self._epoch = -1  # workers are persistent, so each counts the epochs itself

    def __iter__(self) -> Iterator[Sample]:
        self._epoch += 1
        worker = get_worker_info()
        return self._shuffled(self._epoch, *((worker.id, worker.num_workers) if worker else ()))


@dataclass
class _Collate:
    """Does the workload in the worker, straight into the memory that the batch travels in."""

    workload: str
    scaled: bool
    proof: bool
    shared: bool
    seed: int
    random: Random | None = None

    def _room(self, size: int) -> Any:
        if self.shared and size:
            return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        return np.empty(size, np.uint8)

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        batch: Batch = {LABEL: np.array([label for _, label in samples], np.int64)}
        if self.workload == "raw":
            batch["lengths"] = np.array([len(data) for data, _ in samples], np.int64)
            batch["image"] = self._room(int(batch["lengths"].sum()))
            target, start = np.asarray(batch["image"]).data, 0
            for data, _ in samples:
                target[start : start + len(data)] = data
                start += len(data)
            return batch
        if self.random is None:
            worker = get_worker_info()
            self.random = Random(f"{self.seed} {worker.id if worker else 0}")
        choose: crops.Chooser = crops.centre_crop
        if self.workload == "train":
            choose = partial(crops.random_crop, self.random)
        batch["image"] = self._room(len(samples) * math.prod(image.SHAPE))
        pixels = np.asarray(batch["image"]).reshape(-1, *image.SHAPE)
        chosen = [
            image.with_pillow(data, choose, out, self.scaled)
            for (data, _), out in zip(samples, pixels, strict=True)
        ]
        if self.proof:
            batch[STORED], batch[CROP] = [bytes(data) for data, _ in samples], chosen
        return batch


def _shared_memory_shortage(task: Task, queue: int) -> str:
    """Without room, as in a default container, workers would die of a bus error."""
    if not sys.platform.startswith("linux"):
        return ""
    sample = float(math.prod(image.SHAPE))
    if task.workload == "raw":
        sample = 1.5 * task.dataset.spans["image"]["length"].mean()
    # The consumer holds batches too: the delivery check keeps a few.
    needed = sample * min(task.batch_size, len(task.dataset)) * (min(queue, task.batches) + 4)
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


class _Feed:
    def __init__(self, task: Task, dataset: Any) -> None:
        workers, prefetch = task.settings["workers"], task.settings["prefetch"]
        self.queue = workers * prefetch
        self.note = _shared_memory_shortage(task, self.queue) if workers else ""
        self._task = task
        scaled, shared = task.settings.get("scaled_decoding", False), workers and not self.note
        # A worker makes whole batches, or reads whole blocks.
        shares = len(dataset.blocks) if isinstance(dataset, _Stream) else task.batches
        if shares < min(workers, task.cores) and not self.note:
            self.note = f"an epoch has work for only {shares} of its {workers} workers"
        options: dict[str, Any] = {}
        if workers:
            # TileDB's threads do not survive a fork.
            forks = sys.platform == "linux" and task.dataset.manifest.format != "tiledb"
            options = {
                "prefetch_factor": prefetch,
                "persistent_workers": True,
                "multiprocessing_context": "fork" if forks else "spawn",
            }
        self._loader: Any = DataLoader(
            dataset,
            task.batch_size,
            shuffle=not isinstance(dataset, IterableDataset),
            num_workers=workers,
            collate_fn=_Collate(task.workload, scaled, task.proof, bool(shared), task.seed),
            generator=torch.Generator().manual_seed(task.seed),
            **options,
        )

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._loader:
            labels = batch.pop(LABEL)
            if self._task.dataset.labels is not None:
                batch[LABEL] = torch.from_numpy(labels)
            if self._task.workload == "raw":
                batch["image"] = Blobs(np.asarray(batch["image"]), batch.pop("lengths"))
            else:
                pixels = torch.as_tensor(batch["image"]).view(-1, *image.SHAPE)
                batch["image"] = pixels.permute(0, 3, 1, 2)
            yield batch

    def close(self) -> None:
        self._loader = None  # its workers end with it


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    name = task.dataset.manifest.format
    with ExitStack() as stack:
        dataset: Any
        if name == "files":
            dataset = indexed.LooseFiles(task.dataset)
        elif name == "recordio":
            dataset = indexed.RecordFiles(task.dataset)
        elif task.settings.get("library") == "wids":
            dataset = stack.enter_context(indexed.wids_samples(task.dataset))
        else:
            dataset = _Stream(streams.STREAMS[name](task.dataset), task.shuffle_buffer, task.seed)
        result = _Feed(task, dataset)
        stack.callback(result.close)
        yield result
