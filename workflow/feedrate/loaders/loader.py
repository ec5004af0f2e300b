"""`feedrate.Loader`: threads read spans into one buffer a batch, and decode into another."""

import math
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedrate import machine
from feedrate.errors import FeedrateError, describe, quoted, unknown
from feedrate.formats import dataset as datasets
from feedrate.loaders.buffers import BufferPool
from feedrate.loaders.contract import CROP, STORED, Batch
from feedrate.loaders.order import (
    LAST_BATCH,
    detect_rank,
    epoch_order,
    rank_order,
    rank_runs,
    share,
)
from feedrate.loaders.read_ahead import Read, ReadAhead, Windows
from feedrate.records.fields import LABEL, Field
from feedrate.storage import AT_ONCE
from feedrate.workloads import WORKLOADS, crops, image
from feedrate.workloads.raw import Blobs

Indices = NDArray[np.int64]


def _fill(payloads: list[Any], read: Read) -> None:
    payloads += read()


class Loader:
    """Yields each sample of a converted dataset once an epoch, as dicts of batches.

    Every pass is a new epoch unless `set_epoch` says which. A seed gives the same batches whatever
    the format or the number of threads. `docs/python.md` describes the arguments and the batches.
    """

    _proof = False  # the delivery check's extra outputs

    def __init__(
        self,
        path: "str | os.PathLike[str] | datasets.Dataset",
        batch_size: int = 128,
        workload: str = "train",
        split: str | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        last_batch: str = "partial",
        *,
        threads: int | None = None,
        prefetch: int = 2,
        scaled_decoding: bool = True,
        shuffle_buffer: int | None = None,
        requests: int = AT_ONCE,
    ) -> None:
        if workload not in WORKLOADS:
            raise ValueError(unknown("workload", workload, WORKLOADS))
        if last_batch not in LAST_BATCH:
            raise ValueError(unknown("last_batch", last_batch, LAST_BATCH))
        if threads is None:
            threads = max(1, machine.cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        for name, value in (
            ("batch_size", batch_size),
            ("threads", threads),
            ("prefetch", prefetch),
            ("requests", requests),
        ):
            if value < 1:
                raise ValueError(f"{name} must be at least 1, but is {value}")
        if (shuffle_buffer or 0) < 0:
            raise ValueError(f"shuffle_buffer must be at least 0, but is {shuffle_buffer}")
        self.dataset = path if isinstance(path, datasets.Dataset) else datasets.open(path, split)
        self._fields = self.dataset.manifest.schema.payloads
        if workload != "raw":
            self._fields = tuple(field for field in self._fields if field.name == "image")
            if not self._fields or self._fields[0].optional:
                raise FeedrateError(
                    f"{quoted(self.dataset.manifest.folder)}: workload {quoted(workload)} needs "
                    'an image in every record. Use workload="raw".'
                )
        self._batch_size, self._workload, self._shuffle = batch_size, workload, shuffle
        self._seed, self._last_batch = int(seed), last_batch
        self._rank, self._world_size = detect_rank(rank, world_size)
        self._count = share(len(self.dataset), batch_size, self._rank, self._world_size, last_batch)
        self._threads, self._scaled = threads, scaled_decoding
        # Samples in one decoding task: few enough that all threads work on the next batch.
        self._piece = max(2, min(16, min(batch_size, self._count) // (2 * threads)))
        # Enough batches under way to give every thread a task.
        tasks = 1 if workload == "raw" else -(-batch_size // self._piece)
        self._ahead = prefetch + -(-threads // tasks) - 1
        self._buffers = BufferPool((self._ahead + 2) * len(self._fields))
        self._windows = Windows.choose(self.dataset, batch_size, shuffle, shuffle_buffer, requests)
        self._window_buffers = BufferPool((self._windows.ahead + 2) * len(self._fields))
        self._epoch, self._delivered, self._started = 0, 0, False

    def __len__(self) -> int:
        return -(-self._count // self._batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. A position restored in that same epoch is kept."""
        if epoch != self._epoch or self._started:
            self._epoch, self._delivered, self._started = int(epoch), 0, False

    def _identity(self) -> dict[str, Any]:
        return {
            "records": len(self.dataset),
            "batch_size": self._batch_size,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "world_size": self._world_size,
            "last_batch": self._last_batch,
            "shuffle_buffer": self._windows.shuffle_buffer,
        }

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch, "batches": self._delivered, **self._identity()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass goes on after the last batch that was delivered."""
        state = {"shuffle_buffer": 0} | state
        for key, value in self._identity().items():
            if state[key] != value:  # the order would differ, and samples be lost or repeated
                raise ValueError(f"the state was saved with {key}={state[key]!r}, not {value!r}")
        self._epoch, self._delivered, self._started = state["epoch"], state["batches"], False

    def __iter__(self) -> Iterator[Batch]:
        if self._started:  # the last pass was left early
            # Ranks must agree on the epoch, and only this one may have peeked at a batch.
            if self._world_size > 1:
                message = f"the last pass was left early, so epoch {self._epoch} starts again"
                warnings.warn(message, stacklevel=2)
            self.set_epoch(self._epoch + (self._world_size == 1))
        self._started = True
        return self._pass(self._epoch, self._delivered)

    def _order(self, epoch: int) -> Indices:
        records, mine = len(self.dataset), (self._rank, self._world_size, self._count)
        if window := self._windows.shuffle_buffer:
            return rank_runs(records, self._seed, epoch, *mine, window, self._windows.run)
        return rank_order(epoch_order(records, self._shuffle, self._seed, epoch), *mine)

    def _pass(self, epoch: int, first: int) -> Iterator[Batch]:
        order, ahead = self._order(epoch), None
        if self._windows.size:
            allocate = self._window_buffers.take
            ahead = ReadAhead(self.dataset, self._fields, order, self._windows, allocate)
        pool = ThreadPoolExecutor(self._threads, "feedrate")
        started = (self._start(pool, ahead, order, epoch, n) for n in range(first, len(self)))
        try:
            pending = deque(islice(started, self._ahead))
            while pending:
                batch, tasks = pending.popleft()
                for task in tasks:
                    task.result()
                pending.extend(islice(started, 1))
                if self._epoch == epoch:
                    self._delivered += 1
                yield batch
        finally:
            if ahead:
                ahead.close()
            pool.shutdown(cancel_futures=True)
        if self._epoch == epoch:
            self.set_epoch(epoch + 1)

    def _start(
        self,
        pool: ThreadPoolExecutor,
        ahead: ReadAhead | None,
        order: Indices,
        epoch: int,
        number: int,
    ) -> tuple[Batch, list[Future[None]]]:
        """The batch, and the tasks that fill it."""
        first = number * self._batch_size
        indices = order[first : first + self._batch_size]
        batch: Batch = {"index": torch.from_numpy(indices.copy())}
        if self.dataset.labels is not None:
            batch[LABEL] = torch.from_numpy(self.dataset.labels[indices])
        if self._last_batch == "pad":
            real = len(range(self._rank, len(self.dataset), self._world_size))
            batch["padding"] = min(max(first + len(indices) - real, 0), len(indices))
        tasks: list[Callable[[], None]] = []
        if self._workload == "raw" and ahead:
            for field in self._fields:
                batch[field.name] = []
                read = ahead.reader(field, first, first + len(indices))
                tasks.append(partial(_fill, batch[field.name], read))
        elif self._workload == "raw":
            for field in self._fields:
                batch[field.name], data = self._room(field, indices, self._buffers.take)
                tasks.append(partial(self.dataset.read_into, field, indices, data))
        else:
            shape = (len(indices), *image.SHAPE)
            pixels = self._buffers.take(math.prod(shape)).reshape(shape)
            batch["image"] = torch.from_numpy(pixels).permute(0, 3, 1, 2)
            if self._proof:
                batch[STORED], batch[CROP] = [None] * len(indices), [None] * len(indices)
            for start in range(0, len(indices), self._piece):
                read = partial(self._read, own := indices[start : start + self._piece])
                if ahead:
                    read = ahead.reader(self._fields[0], first + start, first + start + len(own))
                tasks.append(partial(self._decode, read, batch, pixels, indices, start, epoch))
        return batch, [pool.submit(task) for task in tasks]

    def _room(
        self, field: Field, indices: Indices, take: Callable[[int], NDArray[np.uint8]]
    ) -> tuple[Blobs, memoryview]:
        lengths = self.dataset.spans[field.name]["length"][indices]
        data = take(int(np.maximum(lengths, 0).sum()))
        return Blobs(data, lengths), data.data

    def _read(self, indices: Indices) -> Blobs:
        blobs, data = self._room(self._fields[0], indices, lambda size: np.empty(size, np.uint8))
        self.dataset.read_into(self._fields[0], indices, data)
        return blobs

    def _decode(
        self,
        read: Read,
        batch: Batch,
        pixels: image.Pixels,
        indices: Indices,
        start: int,
        epoch: int,
    ) -> None:
        blobs, indices = read(), indices[start : start + self._piece]
        for position, (index, blob) in enumerate(zip(indices.tolist(), blobs, strict=True), start):
            choose: crops.Chooser = crops.centre_crop
            if self._workload == "train":
                random = Random((self._seed % 2**64) << 128 | epoch << 64 | index)
                choose = partial(crops.random_crop, random)
            try:
                crop = image.with_turbo(blob, choose, pixels[position], self._scaled)
            except Exception as error:
                name = quoted(self.dataset.name(index))
                raise FeedrateError(f"cannot decode {name}: {describe(error)}") from error
            if self._proof:
                batch[STORED][position], batch[CROP][position] = blob, crop
