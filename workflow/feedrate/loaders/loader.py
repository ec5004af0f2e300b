"""`feedrate.Loader`: threads read spans into one buffer a batch, and decode into another."""

import os
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch

from feedrate import machine, usercode
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import dataset as datasets
from feedrate.loaders.buffers import BufferPool
from feedrate.loaders.contract import CHOSEN, STORED, STORED_LABELS, Batch
from feedrate.loaders.order import (
    LAST_BATCH,
    detect_rank,
    epoch_order,
    rank_order,
    rank_runs,
    share,
)
from feedrate.loaders.read_ahead import Read, ReadAhead, Windows
from feedrate.loaders.samples import Indices, Samples
from feedrate.records.fields import DETECTION, LABEL, Field
from feedrate.records.windows import JITTERS, View
from feedrate.storage import AT_ONCE
from feedrate.workloads import WORKLOADS
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.custom import Custom
from feedrate.workloads.raw import Blobs, by_clip
from feedrate.workloads.work import Undecodable, work_for


class Loader:
    """Yields each sample of a converted dataset once an epoch, as dicts of batches.

    Every pass is a new epoch unless `set_epoch` says which. A seed gives the same batches whatever
    the format or the number of threads. `docs/python.md` describes the arguments and the batches.
    """

    _proof = False  # the delivery check's extra outputs
    _with_scalars = True

    def __init__(
        self,
        path: "str | os.PathLike[str] | datasets.Dataset",
        batch_size: int = 128,
        workload: str | Callable[[dict[str, Any]], Any] = "train",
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
        modalities: str | Sequence[str] | None = None,
        num_seq: int = View.num_seq,
        seq_len: int = View.seq_len,
        jitter: str = View.jitter,
        sample_rate: int = View.sample_rate,
        seconds: float = View.seconds,
    ) -> None:
        function = None
        if callable(workload) or usercode.is_named_like_one(workload):
            function, workload = (
                workload if callable(workload) else usercode.load(workload),
                "train",
            )
        if workload not in WORKLOADS:
            raise ValueError(unknown("workload", workload, WORKLOADS))
        if jitter not in JITTERS:
            raise ValueError(unknown("jitter", jitter, JITTERS))
        if not seconds > 0:
            raise ValueError(f"seconds must be over 0, but is {seconds}")
        if last_batch not in LAST_BATCH:
            raise ValueError(unknown("last_batch", last_batch, LAST_BATCH))
        if threads is None:
            threads = max(1, machine.cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        for name, value in (
            ("batch_size", batch_size),
            ("threads", threads),
            ("prefetch", prefetch),
            ("requests", requests),
            ("num_seq", num_seq),
            ("seq_len", seq_len),
            ("sample_rate", sample_rate),
        ):
            if value < 1:
                raise ValueError(f"{name} must be at least 1, but is {value}")
        if (shuffle_buffer or 0) < 0:
            raise ValueError(f"shuffle_buffer must be at least 0, but is {shuffle_buffer}")
        self.dataset = path if isinstance(path, datasets.Dataset) else datasets.open(path, split)
        schema = self.dataset.manifest.schema
        if isinstance(modalities, str):
            modalities = modalities.split(",")
        elif not modalities and schema.content == DETECTION and workload != "raw" and not function:
            # They would not move with the crop.
            modalities = [field.name for field in schema.fields if field.name != "annotations"]
        view = View(modalities, num_seq, seq_len, jitter, sample_rate, seconds)
        try:
            self._samples = samples = Samples(self.dataset, view)
        except FeedrateError as error:
            folder = quoted(self.dataset.manifest.folder)
            raise FeedrateError(f"{folder}: {str(error).rstrip('.')}.") from None
        self._work = work_for(schema, samples.fields, view, function, scaled=scaled_decoding)
        self._batch_size, self._workload, self._shuffle = batch_size, workload, shuffle
        self._seed, self._last_batch = int(seed), last_batch
        self._rank, self._world_size = detect_rank(rank, world_size)
        self._count = share(len(samples), batch_size, self._rank, self._world_size, last_batch)
        # Samples in one decoding task: few enough that all threads work on the next batch.
        self._threads, self._piece = threads, batch_size
        if workload != "raw" and self._work.step:
            usual = max(2, min(16, min(batch_size, self._count) // (2 * threads)))
            self._piece = 1 if samples.frames else usual
        # Enough batches under way to give every thread a task.
        self._ahead = prefetch + -(-threads // -(-batch_size // self._piece)) - 1
        # Outputs differ in size, so each of a batch's takes from a pool of its own.
        self._buffers = defaultdict[Any, BufferPool](partial(BufferPool, self._ahead + 2))
        self._windows = Windows.choose(samples, batch_size, shuffle, shuffle_buffer, requests)
        self._window_buffers = BufferPool((self._windows.ahead + 2) * len(samples.fields))
        self._epoch, self._delivered, self._started = 0, 0, False

    def __len__(self) -> int:
        return -(-self._count // self._batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. A position restored in that same epoch is kept."""
        if epoch != self._epoch or self._started:
            self._epoch, self._delivered, self._started = int(epoch), 0, False

    def _identity(self) -> dict[str, Any]:
        return {
            "records": len(self._samples),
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
        records, mine = len(self._samples), (self._rank, self._world_size, self._count)
        if window := self._windows.shuffle_buffer:
            return rank_runs(records, self._seed, epoch, *mine, window, self._windows.run)
        return rank_order(epoch_order(records, self._shuffle, self._seed, epoch), *mine)

    def _pass(self, epoch: int, first: int) -> Iterator[Batch]:
        order, ahead = self._order(epoch), None
        if self._windows.size:
            ahead = ReadAhead(self._samples, order, self._windows, self._window_buffers.take)
        pool = ThreadPoolExecutor(self._threads, "feedrate")
        started = (self._start(pool, ahead, order, epoch, n) for n in range(first, len(self)))
        try:
            pending = deque(islice(started, self._ahead))
            while pending:
                finish, tasks = pending.popleft()
                for task in tasks:
                    task.result()
                pending.extend(islice(started, 1))
                if self._epoch == epoch:
                    self._delivered += 1
                yield finish()
                del finish  # or it would keep the batch's memory from the pool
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
    ) -> tuple[Callable[[], Batch], list[Future[None]]]:
        """What gives the batch, and the tasks that must end before it is called."""
        first, samples, work = number * self._batch_size, self._samples, self._work
        indices = order[first : first + self._batch_size]
        batch = self._known(indices, first)

        def readers(start: int, stop: int, pooled: bool) -> list[Read]:
            if ahead:
                return ahead.readers(first + start, first + stop)
            records = samples.records(indices[start:stop])
            return [partial(self._read, field, records, pooled) for field in samples.fields]

        if self._workload == "raw":
            task = pool.submit(self._fill, readers(0, len(indices), pooled=True), batch)
            return lambda: batch, [task]
        out = Assembly(len(indices), lambda size: self._buffers[size.bit_length()].take(size))
        if self._proof:
            batch |= {STORED: [None] * len(indices), CHOSEN: [None] * len(indices)}
            batch |= {STORED_LABELS: batch[LABEL]} if self.dataset.labels is not None else {}
        tasks = []
        for start in range(0, len(indices), self._piece):
            reads = readers(start, min(start + self._piece, len(indices)), pooled=not work.step)
            tasks.append(pool.submit(self._decode, reads, indices, start, epoch, out, batch))
        return lambda: batch | work.batch(out.outputs()), tasks

    def _known(self, indices: Indices, first: int) -> Batch:
        """The part of a batch that takes no reading."""
        samples, records = self._samples, self._samples.first_records(indices)
        batch: Batch = {"index": torch.from_numpy(records.copy())}
        if self.dataset.labels is not None:
            batch[LABEL] = torch.from_numpy(self.dataset.labels[records])
        for field in samples.scalars if self._with_scalars else ():
            values = samples.scalar(field, samples.records(indices))
            if isinstance(values, list):
                batch[field.name] = by_clip(values, samples.frames)
            else:
                shape = (len(indices), samples.frames) if samples.frames else (len(indices),)
                batch[field.name] = torch.from_numpy(values.reshape(shape))
        if self._last_batch == "pad":
            real = share(len(samples), self._batch_size, self._rank, self._world_size, "partial")
            batch["padding"] = min(max(first + len(indices) - real, 0), len(indices))
        return batch

    def _read(self, field: Field, records: Indices, pooled: bool) -> Blobs:
        lengths = self.dataset.spans[field.name]["length"][records]
        size = int(np.maximum(lengths, 0).sum())
        data = self._buffers[field].take(size) if pooled else np.empty(size, np.uint8)
        self.dataset.read_into(field, records, data.data)
        return Blobs(data, lengths)

    def _fill(self, reads: list[Read], batch: Batch) -> None:
        for field, read in zip(self._samples.fields, reads, strict=True):
            batch[field.name] = by_clip(read(), self._samples.frames)

    def _decode(
        self,
        reads: list[Read],
        indices: Indices,
        start: int,
        epoch: int,
        out: Assembly,
        batch: Batch,
    ) -> None:
        samples, records = self._samples, self._samples.first_records(indices)
        columns = [by_clip(read(), samples.frames) for read in reads]
        stop = start + len(columns[0])
        if self._proof:
            batch[STORED][start:stop] = zip(*columns, strict=True)
        if isinstance(self._work.step, Custom):
            columns.append([*map(samples.about, records[start:stop].tolist())])

        def randoms(position: int) -> Random | None:
            seed = (self._seed % 2**64) << 128 | epoch << 64 | int(records[position])
            return Random(seed) if self._workload == "train" else None

        try:
            chosen = self._work.run(columns, start, randoms, out)
        except Undecodable as error:
            name = quoted(self.dataset.name(int(records[error.position])))
            what = "the workload failed on" if len(columns) > len(reads) else "cannot decode"
            raise FeedrateError(f"{what} {name}: {error}") from error.__cause__
        if self._proof:
            batch[CHOSEN][start:stop] = chosen
