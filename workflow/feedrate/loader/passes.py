"""One pass of `feedrate.Loader` over an epoch: the tasks that make each batch."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from feedrate.dataset.disk_cache import FieldCache
from feedrate.errors import FeedrateError, quoted
from feedrate.loader.batch import CHOSEN, INDEX, PADDING, STORED, STORED_LABELS, Batch
from feedrate.loader.batch_groups import BatchGroup
from feedrate.loader.buffers import BufferPool
from feedrate.loader.computed_order import ComputedOrder
from feedrate.loader.order import Position, Share
from feedrate.loader.payload_file import PayloadFile
from feedrate.loader.processes import Processes
from feedrate.loader.read_ahead import Read, ReadAhead, Windows
from feedrate.loader.samples import Indices, Samples
from feedrate.loader.transfer import Transfer
from feedrate.records.fields import LABEL, Field
from feedrate.stages import COLLATING, READING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.blobs import by_clip
from feedrate.workloads.decoder import Decoder, Undecodable
from feedrate.workloads.function import UserFunction
from feedrate.workloads.pictures.pillow import PillowPictures
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Workload


@dataclass
class PassPlan:
    """What all passes of a loader share."""

    samples: Samples
    decoder: Decoder
    seed: int
    verify: bool
    threads: int
    task_size: int  # in samples
    group: int  # batches that are made together
    ahead: int  # groups under way
    windows: Windows
    transfer: Transfer | None
    caches: dict[Field, FieldCache]
    in_order: bool = True  # or else batches come as their rows arrive
    shifts: bool = False  # the grid of windows, in each epoch
    repeating: Share | None = None  # this rank's, if a sample may come several times in an epoch
    proof: bool = False  # the delivery check's extra outputs
    with_scalars: bool = True
    buffers: dict[Any, BufferPool] = field(init=False)
    window_buffers: BufferPool = field(init=False)

    def __post_init__(self) -> None:
        # Outputs differ in size, so each size has a pool of its own. Views may share one.
        views = max(1, len(self.decoder.workload.views)) if self.decoder else 1
        self.buffers = defaultdict(partial(BufferPool, (self.ahead + 2) * views))
        self.window_buffers = BufferPool((self.windows.ahead + 2) * len(self.samples.fields))

    def take(self, size: int) -> Any:
        if self.transfer:
            return self.transfer.pinned(size)
        return self.buffers[size.bit_length()].take(size)


class _InCaller(Executor):
    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        (done := Future[Any]()).set_result(function(*arguments, **options))
        return done


class Threads:
    """Each starts when it is first needed. With none, the consumer's thread does the work."""

    def __init__(self, count: int) -> None:
        self.working = ThreadPoolExecutor(count, "feedrate") if count else _InCaller()
        self.nvjpeg = ThreadPoolExecutor(1, "feedrate-nvjpeg")
        self.copying = ThreadPoolExecutor(1, "feedrate-copy")

    def end(self) -> None:
        """They also end when nothing refers to this any more."""
        for pool in (self.working, self.nvjpeg, self.copying):
            pool.shutdown(cancel_futures=True)


class _Pending(NamedTuple):
    finish: Callable[[], Batch]
    tasks: list[Future[Any]]  # these must end before it is called


class Pass:
    """`share` cuts the `order` into batches."""

    def __init__(
        self,
        plan: PassPlan,
        threads: Threads,
        order: Indices | ComputedOrder,
        share: Share,
        start: Position,
        unpadded: int | None,
    ) -> None:
        self._unpadded = unpadded  # the rank's own samples, where its last batches are padded
        self.plan, self.threads, self._order, self.start = plan, threads, order, start
        self._share, self._steps = share, share.steps
        self._step = start.batches  # the next to begin
        self._samples = (
            plan.samples.in_epoch(plan.seed, start.epoch) if plan.shifts else plan.samples
        )
        self.process = os.getpid()  # threads do not follow a fork
        self.pending: deque[_Pending] = deque()
        self._ahead, self._processes = None, None
        if isinstance(plan.decoder, UserFunction):
            if plan.threads:
                self._processes = Processes(plan.decoder, plan.threads)
            else:
                plan.decoder.find_generators()
        if plan.windows.size:
            take = plan.window_buffers.take
            self._ahead = ReadAhead(
                plan.samples, order[:], plan.windows, take, plan.verify, plan.caches
            )

    def fill(self, count: int) -> None:
        """Have that many batches under way, if there are as many left."""
        while len(self.pending) < count and self._step < self._steps:
            first, *ends = self._share.bounds(self._step, self.plan.group).tolist()
            self._step += len(ends)
            if self._ahead and not self.plan.in_order:
                self._ahead.put_arrived_at(first)
            with COLLATING:
                whole = self._begin(self._order[first : ends[-1]], first)
            if len(ends) == 1:
                self.pending.append(whole)
                continue
            cut = BatchGroup(whole.finish).batch
            for start, stop in pairwise([first, *ends]):
                finish = partial(cut, start - first, stop - first)
                self.pending.append(_Pending(finish, whole.tasks))

    @property
    def batches_left(self) -> int:
        return len(self.pending) + self._steps - self._step

    def start_early(self, count: int) -> None:
        """Start on that many batches, while the pass before this one ends."""
        if self._ahead:  # filling would request all of its windows, and might wait for one
            self._ahead.request(0, 0, count)
        else:
            self.fill(count)

    def has_failed_reads(self) -> bool:
        return bool(self._ahead and self._ahead.has_failed())

    def take(self) -> Batch:
        finish, tasks = self.pending[0]
        for task in tasks:
            task.result()
        self.pending.popleft()
        with COLLATING:
            return finish()

    def close(self) -> None:
        """Drop the batches that are under way, and end the workers."""
        if self.process == os.getpid():
            if self._ahead:
                self._ahead.close()
            self.threads.end()
            if self._processes:
                self._processes.close()
        self.pending.clear()

    def _readers(self, indices: Indices, first: int) -> list[Read]:
        """One for each field, of the samples from place `first` of the order on."""
        if self._ahead:
            with READING:
                return self._ahead.readers(first, first + len(indices))
        records = self.plan.samples.records(indices)
        return [partial(self._read, field, records) for field in self.plan.samples.fields]

    def _begin(self, indices: Indices, first: int) -> _Pending:
        plan, threads, transfer = self.plan, self.threads, self.plan.transfer
        batch = self._known(indices, first)
        if plan.decoder.workload.raw:
            with_bytes = partial(self._with_bytes, self._readers(indices, first), batch)
            if self._ahead and not transfer:  # cutting it from its window costs less than a task
                return _Pending(with_bytes, [])
            task = threads.working.submit(with_bytes)
            return self._moved(_Pending(task.result, [task]), None)

        out, records = Assembly(len(indices), plan.take), plan.samples.first_records(indices)
        keys, tasks = records, []
        if share := plan.repeating:  # each time, it gets other random choices
            places = np.arange(first, first + len(records)) * share.world_size + share.rank
            keys = records + (places << 32)
        rng = SampleRng(plan.seed, self.start.number, keys, plan.decoder.draws)
        if plan.proof:
            batch |= {STORED: [None] * len(indices), CHOSEN: [None] * len(indices)}
            if plan.samples.dataset.labels is not None:
                batch[STORED_LABELS] = batch[LABEL]
        out.postpone = transfer.for_nvjpeg(len(indices)) if transfer else 0
        for start in range(0, len(indices), plan.task_size):
            reads = self._readers(indices[start : start + plan.task_size], first + start)
            decode = partial(self._decode, reads, records, start, rng, out, batch)
            tasks.append(threads.working.submit(decode))
        on_gpu = None
        if transfer and out.postpone:
            planning = tasks[: -(-out.postpone // plan.task_size)]
            instead = partial(self._with_pillow, records, rng, out)
            on_gpu = threads.nvjpeg.submit(transfer.decode, planning, out, instead)
        return self._moved(
            _Pending(lambda: batch | plan.decoder.batch(out.outputs()), tasks), on_gpu
        )

    def _moved(self, made: _Pending, on_gpu: Future[Any] | None) -> _Pending:
        """To the GPU, if the batches go to one. `on_gpu` gives the pictures that nvJPEG decodes."""
        if not (transfer := self.plan.transfer):
            return made
        moved = self.threads.copying.submit(transfer.move, made.tasks, made.finish, on_gpu)
        return _Pending(lambda: transfer.hand_over(moved.result()), [moved])

    def _known(self, indices: Indices, first: int) -> Batch:
        """The part of a batch that takes no reading."""
        plan, samples = self.plan, self.plan.samples
        records = samples.first_records(indices)
        batch: Batch = {INDEX: torch.from_numpy(records.copy())}
        if samples.dataset.labels is not None:
            batch[LABEL] = torch.from_numpy(samples.dataset.labels[records])
        for scalar in samples.scalars if plan.with_scalars else ():
            values = samples.scalar(scalar, samples.records(indices))
            if isinstance(values, list):
                batch[scalar.name] = by_clip(values, samples.frames)
            else:
                shape = (len(indices), samples.frames) if samples.frames else (len(indices),)
                batch[scalar.name] = torch.from_numpy(values.reshape(shape))
        if self._unpadded is not None:
            batch[PADDING] = min(max(first + len(indices) - self._unpadded, 0), len(indices))
        return batch

    def _read(self, field: Field, records: Indices) -> Sequence[Any]:
        """Bytes that are not decoded are a whole batch's, and worth a pool."""
        plan, decoded = self.plan, self.plan.decoder.workload.decoded
        if plan.decoder.reads_parts and field.name == decoded[0].name:
            return plan.samples.read_or_open(field, records, plan.verify)
        take = None if decoded else plan.buffers[field].take
        column = self._samples.read(field, records, take, plan.verify)
        if plan.decoder.workload.raw:
            _ = column.memory  # by this thread, if reading was deferred
        return column

    def _columns(self, reads: list[Read]) -> list[Sequence[Any]]:
        with READING:
            return [by_clip(read(), self.plan.samples.frames) for read in reads]

    def _with_bytes(self, reads: list[Read], batch: Batch) -> Batch:
        names = (field.name for field in self.plan.samples.fields)
        return batch | dict(zip(names, self._columns(reads), strict=True))

    def _decode(
        self,
        reads: list[Read],
        records: Indices,
        start: int,
        rng: SampleRng,
        out: Assembly,
        batch: Batch,
    ) -> None:
        plan, columns = self.plan, self._columns(reads)
        stop = start + len(columns[0])
        if plan.proof:
            stored = (
                [bytes(d) if isinstance(d, PayloadFile) else d for d in own] for own in columns
            )
            batch[STORED][start:stop] = zip(*stored, strict=True)
        if plan.decoder.workload.function:
            columns.append([*map(plan.samples.about, records[start:stop].tolist())])
        with naming(plan.samples, plan.decoder.workload, records), COLLATING:
            chosen = plan.decoder.run(columns, start, rng, out, self._processes)
        if plan.proof:
            batch[CHOSEN][start:stop] = chosen

    def _with_pillow(
        self, records: Indices, rng: SampleRng, out: Assembly, position: int, data: memoryview
    ) -> None:
        """For a picture that nvJPEG refused. Its boxes have been moved."""
        workload = self.plan.decoder.workload
        alone = PillowPictures(replace(workload, inputs=workload.decoded[:1]))
        with naming(self.plan.samples, workload, records):
            alone.run([[data]], position, rng, out)


@contextmanager
def naming(samples: Samples, workload: Workload, records: Indices) -> Iterator[None]:
    """Gives a failure on one of these records its name."""
    try:
        yield
    except Undecodable as error:
        name, what = quoted(samples.name_of(int(records[error.position]))), "cannot decode"
        if workload.function or workload.views:
            what = f"the {'transform' if workload.views else 'workload'} failed on"
        raise FeedrateError(f"{what} {name}: {error}") from error.__cause__
