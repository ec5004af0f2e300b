"""One pass of `feedrate.Loader` over an epoch: the tasks that make each batch."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from feedrate.errors import FeedrateError
from feedrate.loaders.buffers import BufferPool
from feedrate.loaders.contract import CHOSEN, STORED, STORED_LABELS, Batch
from feedrate.loaders.lots import Lot
from feedrate.loaders.read_ahead import Read, ReadAhead, Windows
from feedrate.loaders.samples import Indices, Samples
from feedrate.records.fields import LABEL, Field
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.custom import Custom
from feedrate.workloads.dice import Dice
from feedrate.workloads.raw import Blobs, by_clip
from feedrate.workloads.work import Undecodable, Work

if TYPE_CHECKING:
    from feedrate.loaders.transfer import Transfer


@dataclass
class Recipe:
    """What all passes of a loader share."""

    samples: Samples
    work: Work
    workload: str
    seed: int
    batch_size: int
    unpadded: int | None  # the rank's own samples, where its last batches are padded
    piece: int  # samples in a task
    lot: int  # batches that are made together
    ahead: int  # lots under way
    windows: Windows
    transfer: "Transfer | None"
    proof: bool = False  # the delivery check's extra outputs
    with_scalars: bool = True
    buffers: dict[Any, BufferPool] = field(init=False)
    window_buffers: BufferPool = field(init=False)

    def __post_init__(self) -> None:
        # Outputs differ in size, so each of a batch's takes from a pool of its own.
        self.buffers = defaultdict(partial(BufferPool, self.ahead + 2))
        self.window_buffers = BufferPool((self.windows.ahead + 2) * len(self.samples.fields))

    def take(self, size: int) -> Any:
        if self.transfer:
            return self.transfer.pinned(size)
        return self.buffers[size.bit_length()].take(size)


class Threads:
    """Each starts when it is first needed."""

    def __init__(self, count: int) -> None:
        self.working = ThreadPoolExecutor(count, "feedrate")
        self.nvjpeg = ThreadPoolExecutor(1, "feedrate-nvjpeg")
        self.copying = ThreadPoolExecutor(1, "feedrate-copy")

    def end(self) -> None:
        """They also end when nothing refers to this any more."""
        for pool in (self.working, self.nvjpeg, self.copying):
            pool.shutdown(cancel_futures=True)


class _Begun(NamedTuple):
    finish: Callable[[], Batch]
    tasks: list[Future[Any]]  # these must end before it is called


class Pass:
    def __init__(
        self, recipe: Recipe, threads: Threads, order: Indices, epoch: int, first: int = 0
    ) -> None:
        self._recipe, self.threads, self._order, self._epoch = recipe, threads, order, epoch
        size = recipe.batch_size
        self._firsts = iter(range(first * size, len(order), recipe.lot * size))
        self.start = (os.getpid(), epoch, first)  # threads do not follow a fork
        self.begun: deque[_Begun] = deque()
        self._ahead = None
        if recipe.windows.size:
            take = recipe.window_buffers.take
            self._ahead = ReadAhead(recipe.samples, order, recipe.windows, take)

    def fill(self, count: int) -> None:
        """Have that many batches under way, if there are as many left."""
        size = self._recipe.batch_size
        while len(self.begun) < count and (first := next(self._firsts, None)) is not None:
            indices = self._order[first : first + self._recipe.lot * size]
            whole, end = self._begin(indices, first), len(indices)
            if end <= size:
                self.begun.append(whole)
                continue
            cut = Lot(whole.finish).batch
            for start in range(0, end, size):
                self.begun.append(_Begun(partial(cut, start, min(start + size, end)), whole.tasks))

    def take(self) -> Batch:
        finish, tasks = self.begun[0]
        for task in tasks:
            task.result()
        self.begun.popleft()
        return finish()

    def close(self) -> None:
        """Drop the batches that are under way, and end the threads."""
        if self._ahead:
            self._ahead.close()
        if self.start[0] == os.getpid():
            self.threads.end()
        self.begun.clear()

    def _begin(self, indices: Indices, first: int) -> _Begun:
        recipe, samples, work = self._recipe, self._recipe.samples, self._recipe.work
        batch, transfer, threads = self._known(indices, first), recipe.transfer, self.threads

        def readers(start: int, stop: int, pooled: bool) -> list[Read]:
            if self._ahead:
                return self._ahead.readers(first + start, first + stop)
            records = samples.records(indices[start:stop])
            return [partial(self._read, field, records, pooled) for field in samples.fields]

        if recipe.workload == "raw" and self._ahead and not transfer:
            # The window's own threads do the work. Cutting a batch from it costs less than a task.
            return _Begun(partial(self._fill, readers(0, len(indices), True), batch), [])
        out, tasks = Assembly(len(indices), recipe.take), list[Future[Any]]()
        records, dice = samples.first_records(indices), Dice()
        if recipe.workload == "raw":
            tasks.append(threads.working.submit(self._fill, readers(0, len(indices), True), batch))
        else:
            if recipe.proof:
                batch |= {STORED: [None] * len(indices), CHOSEN: [None] * len(indices)}
                batch |= {STORED_LABELS: batch[LABEL]} if samples.dataset.labels is not None else {}
            if recipe.workload == "train" and work.step:
                dice = Dice.of(recipe.seed, self._epoch, records)
            out.postpone = transfer.for_nvjpeg(len(indices)) if transfer else 0
            for start in range(0, len(indices), recipe.piece):
                reads = readers(start, min(start + recipe.piece, len(indices)), not work.step)
                given = (reads, records, start, dice, out, batch)
                tasks.append(threads.working.submit(self._decode, *given))

        def finish() -> Batch:
            return batch if recipe.workload == "raw" else batch | work.batch(out.outputs())

        if not transfer:
            return _Begun(finish, tasks)
        decoded = None
        if out.postpone:
            planning = tasks[: -(-out.postpone // recipe.piece)]
            instead = partial(self._with_pillow, records, dice, out)
            decoded = threads.nvjpeg.submit(transfer.decode, planning, out, instead)
        moved = threads.copying.submit(transfer.move, tasks, finish, decoded)
        return _Begun(lambda: transfer.hand_over(moved.result()), [moved])

    def _known(self, indices: Indices, first: int) -> Batch:
        """The part of a batch that takes no reading."""
        recipe, samples = self._recipe, self._recipe.samples
        records = samples.first_records(indices)
        batch: Batch = {"index": torch.from_numpy(records.copy())}
        if samples.dataset.labels is not None:
            batch[LABEL] = torch.from_numpy(samples.dataset.labels[records])
        for scalar in samples.scalars if recipe.with_scalars else ():
            values = samples.scalar(scalar, samples.records(indices))
            if isinstance(values, list):
                batch[scalar.name] = by_clip(values, samples.frames)
            else:
                shape = (len(indices), samples.frames) if samples.frames else (len(indices),)
                batch[scalar.name] = torch.from_numpy(values.reshape(shape))
        if recipe.unpadded is not None:
            batch["padding"] = min(max(first + len(indices) - recipe.unpadded, 0), len(indices))
        return batch

    def _read(self, field: Field, records: Indices, pooled: bool) -> Blobs:
        take = self._recipe.buffers[field].take if pooled else None
        return Blobs(*self._recipe.samples.dataset.read(field, records, take))

    def _fill(self, reads: list[Read], batch: Batch) -> Batch:
        samples = self._recipe.samples
        for own, read in zip(samples.fields, reads, strict=True):
            batch[own.name] = by_clip(read(), samples.frames)
        return batch

    def _decode(
        self,
        reads: list[Read],
        records: Indices,
        start: int,
        dice: Dice,
        out: Assembly,
        batch: Batch,
    ) -> None:
        recipe, samples = self._recipe, self._recipe.samples
        columns = [by_clip(read(), samples.frames) for read in reads]
        stop = start + len(columns[0])
        if recipe.proof:
            batch[STORED][start:stop] = zip(*columns, strict=True)
        if isinstance(recipe.work.step, Custom):
            columns.append([*map(samples.about, records[start:stop].tolist())])
        with self._naming(records):
            chosen = recipe.work.run(columns, start, dice, out)
        if recipe.proof:
            batch[CHOSEN][start:stop] = chosen

    def _with_pillow(
        self, records: Indices, dice: Dice, out: Assembly, position: int, data: memoryview
    ) -> None:
        step: Any = self._recipe.work.step
        alone = Work(step.fields[:1], 0, replace(step, fields=step.fields[:1]))
        with self._naming(records):
            alone.run([[data]], position, dice.__call__, out)

    @contextmanager
    def _naming(self, records: Indices) -> Iterator[None]:
        try:
            yield
        except Undecodable as error:
            name = self._recipe.samples.dataset.called(int(records[error.position]))
            custom = isinstance(self._recipe.work.step, Custom)
            what = "the workload failed on" if custom else "cannot decode"
            raise FeedrateError(f"{what} {name}: {error}") from error.__cause__
