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
from feedrate.errors import Unsupported
from feedrate.loaders import indexed, streams
from feedrate.loaders.contract import BUFFER, CROP, REQUESTS, STORED, Batch, Feed, Settings, Task
from feedrate.loaders.dealing import Deal, request_choices
from feedrate.loaders.indexed import Sample
from feedrate.loaders.on_demand import Requests
from feedrate.records.fields import LABEL
from feedrate.workloads import crops, image
from feedrate.workloads.raw import Blobs

IDLE = {"prefetch": ("workers", 0), BUFFER: ("library", "wids")}
CACHING = {"library": "wids"}


def _libraries(task: Task) -> list[str]:
    """wids maps its shards, so it takes no compressed ones."""
    if task.dataset.manifest.format != "tar":
        return []
    if task.dataset.manifest.compressed:
        return ["webdataset"]
    return ["webdataset", "wids"] if task.remote else ["wids", "webdataset"]


def choices(task: Task) -> dict[str, list[Any]]:
    if task.on_demand:
        return {}
    settings: dict[str, list[Any]] = {"library": _libraries(task)} if _libraries(task) else {}
    settings |= {"workers": task.parallelism(), "prefetch": [2, 4]}
    settings |= request_choices(task)
    if task.workload == "raw":
        # Handing a batch to another process can cost more than reading it.
        settings["workers"].insert(0 if task.cores <= 2 else 2, 0)
    else:
        settings["scaled_decoding"] = [True]
    if task.shuffle and streams.is_stream(task.dataset.manifest):
        settings[BUFFER] = task.buffers(readers=task.cores)
    return settings


def defaults(task: Task) -> Settings:
    usual = {"library": "webdataset", "workers": 0, "prefetch": 2, "scaled_decoding": False}
    usual[BUFFER] = task.buffer(1000)  # as in webdataset
    usual[REQUESTS] = 1
    return {name: usual[name] for name in choices(task)}


class _Stream(IterableDataset[Sample]):
    def __init__(self, deal: Deal) -> None:
        self.deal = deal
        self._epoch = -1  # workers are persistent, so each counts the epochs itself

    def __iter__(self) -> Iterator[Sample]:
        self._epoch += 1
        worker = get_worker_info()
        return self.deal.samples(self._epoch, *((worker.id, worker.num_workers) if worker else ()))


class _RankSampler:
    """DistributedSampler would repeat samples to even the ranks out, and not say which."""

    def __init__(self, task: Task) -> None:
        self._task, self._epoch = task, -1

    def __iter__(self) -> Iterator[int]:
        self._epoch += 1
        yield from self._task.order(self._epoch)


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
        workers, prefetch = task.settings["workers"], task.settings.get("prefetch", 2)
        self.queue = workers * prefetch
        self.note = _shared_memory_shortage(task, self.queue) if workers else ""
        self._task, self._dataset = task, dataset
        stream = isinstance(dataset, _Stream)
        scaled, shared = task.settings.get("scaled_decoding", False), workers and not self.note
        # A worker makes whole batches, or reads whole blocks.
        shares = len(dataset.deal.shares(0)) if stream else task.batches
        if shares < min(workers, task.cores) and not self.note:
            self.note = f"an epoch has work for only {shares} of its {workers} workers"
        options: dict[str, Any] = {}
        if workers:
            # TileDB's threads do not survive a fork, so only the workers may open it.
            forks = sys.platform == "linux"
            options = {
                "prefetch_factor": prefetch,
                "persistent_workers": True,
                "multiprocessing_context": "fork" if forks else "spawn",
            }
        if not stream:
            alone = task.world_size == 1
            options |= {"shuffle": task.shuffle} if alone else {"sampler": _RankSampler(task)}
        self._loader: Any = DataLoader(
            dataset,
            task.batch_size,
            num_workers=workers,
            collate_fn=_Collate(
                task.workload, scaled, task.proof, bool(shared), task.seed + task.rank
            ),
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

    def size(self, epoch: int) -> int:
        if isinstance(self._dataset, _Stream):
            return self._dataset.deal.size(epoch)
        return len(range(self._task.rank, len(self._task.dataset), self._task.world_size))

    def close(self) -> None:
        self._loader = None  # its workers end with it


def _map_style(task: Task, stack: ExitStack) -> Any:
    """None where the library is used as a stream."""
    name = task.dataset.manifest.format
    if name == "files":
        return indexed.LooseFiles(task.dataset, task.settings.get(REQUESTS, 1))
    if name == "recordio" and (task.on_demand or not task.remote):
        return indexed.RecordFiles(task.dataset)
    if name == "tar" and (task.on_demand or task.settings["library"] == "wids"):
        return stack.enter_context(indexed.wids_samples(task.dataset))
    return indexed.Examples(task.dataset) if name == "tfrecord" and task.on_demand else None


def _on_demand(task: Task, stack: ExitStack) -> Feed:
    manifest = task.dataset.manifest
    if manifest.format in ("tar", "tfrecord") and manifest.compressed:
        raise Unsupported("its library reads a compressed shard only from the start")
    if (samples := _map_style(task, stack)) is not None:
        return Requests(task, lambda request: [samples[index] for index in request])
    array = streams.blocks_of(task.dataset)
    return Requests(task, lambda request: array.read((request.start, request.stop)))


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    with ExitStack() as stack:
        if task.on_demand:
            yield _on_demand(task, stack)
            return
        if (dataset := _map_style(task, stack)) is None:
            dataset = _Stream(Deal.of(task, streams.blocks_of(task.dataset)))
        result = _Feed(task, dataset)
        stack.callback(result.close)
        yield result
