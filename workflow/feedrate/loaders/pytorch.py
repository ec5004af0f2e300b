"""The `torch` column: each format's own library under a DataLoader, as a skilled user would."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from feedrate.errors import Unsupported
from feedrate.formats import EXISTING
from feedrate.loaders import gathered, indexed, streams
from feedrate.loaders.collation import Collation
from feedrate.loaders.contract import BUFFER, REQUESTS, Batch, Feed, Settings, Task
from feedrate.loaders.dealing import Deal, request_choices
from feedrate.loaders.gpu import Copier
from feedrate.loaders.on_demand import Requests
from feedrate.loaders.parsing import Sample, container
from feedrate.loaders.workers import RankSampler, shared_memory_shortage, worker_choices

IDLE = {"prefetch": ("workers", 0), BUFFER: ("library", "wids")}
CACHING = {"library": "wids"}


def _libraries(task: Task) -> list[str]:
    """wids maps its shards, so it takes no compressed ones."""
    manifest = task.dataset.manifest
    if container(manifest) != "tar":
        return []
    if manifest.compressed or manifest.format == EXISTING:
        return ["webdataset"]
    return ["webdataset", "wids"] if task.remote else ["wids", "webdataset"]


def choices(task: Task) -> dict[str, list[Any]]:
    if limit := streams.limit_of(task.dataset.manifest):
        raise Unsupported(limit)
    if task.on_demand:
        return {}
    settings: dict[str, list[Any]] = {"library": _libraries(task)} if _libraries(task) else {}
    settings |= worker_choices(task) | request_choices(task)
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


class _Feed:
    def __init__(self, task: Task, dataset: Any) -> None:
        workers, prefetch = task.settings["workers"], task.settings.get("prefetch", 2)
        self.queue = workers * prefetch
        self.note = shared_memory_shortage(task, self.queue) if workers else ""
        self._task, self._dataset = task, dataset
        stream = isinstance(dataset, _Stream)
        self._collation = Collation(task, shared=bool(workers and not self.note))
        collate: Any = self._collation
        if isinstance(dataset, indexed.MemoryMap):  # the loader then deals out only numbers
            dataset, collate = range(len(dataset)), partial(collate.gather, dataset)
        self._copier = Copier(task.device) if task.on_gpu else None
        if self._copier:
            collate, self.queue = partial(self._collation.parcel, collate), self.queue + 1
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
            options |= {"shuffle": task.shuffle} if alone else {"sampler": RankSampler(task)}
        self._loader: Any = DataLoader(
            dataset,
            task.batch_size,
            num_workers=workers,
            collate_fn=collate,
            pin_memory=task.on_gpu,
            generator=torch.Generator().manual_seed(task.seed),
            **options,
        )

    def __iter__(self) -> Iterator[Batch]:
        batches = map(self._collation.unpack, self._loader)
        return self._copier(batches) if self._copier else batches

    def size(self, epoch: int) -> int:
        if isinstance(self._dataset, _Stream):
            return self._dataset.deal.size(epoch)
        return self._task.own

    def close(self) -> None:
        self._loader = None  # its workers end with it


def _map_style(task: Task, stack: ExitStack) -> Any:
    """The records by their numbers; or None where the library is used as a stream."""
    name, samples = task.dataset.manifest.format, task.samples
    if name == "tar" and (task.on_demand or task.settings["library"] == "wids"):
        return stack.enter_context(indexed.wids_samples(samples))
    if task.on_demand and name in ("tfrecord", "recordio"):
        return (indexed.Examples if name == "tfrecord" else indexed.RecordFiles)(samples)
    if streams.is_stream(task.dataset.manifest):
        return None
    return indexed.records_of(samples, task.settings.get(REQUESTS, 1))


def _on_demand(task: Task, stack: ExitStack) -> Feed:
    manifest = task.dataset.manifest
    if container(manifest) in ("tar", "tfrecord") and manifest.compressed:
        raise Unsupported("its library reads a compressed shard only from the start")
    if manifest.format == EXISTING:
        raise Unsupported("without an index beside them, its library reads shards from the start")
    if (records := _map_style(task, stack)) is not None:
        samples = gathered.by_index(task, records)
        return Requests(task, lambda request: [samples[index] for index in request])
    return Requests(task, partial(gathered.between, task, streams.blocks_of(task.samples)))


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    with ExitStack() as stack:
        if task.on_demand:
            yield _on_demand(task, stack)
            return
        if (records := _map_style(task, stack)) is None:
            blocks = gathered.by_block(task, streams.blocks_of(task.samples))
            dataset = _Stream(Deal.of(task, blocks))
        else:
            dataset = gathered.by_index(task, records)
        result = _Feed(task, dataset)
        stack.callback(result.close)
        yield result
