"""`feedrate.Loader`: its arguments, its epochs, and where in one it is."""

import operator
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from feedrate import machine, usercode
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats import dataset as datasets
from feedrate.loaders import transfer
from feedrate.loaders.contract import Batch
from feedrate.loaders.lots import batches_in_a_lot
from feedrate.loaders.order import (
    LAST_BATCH,
    detect_rank,
    epoch_order,
    rank_order,
    rank_runs,
    share,
)
from feedrate.loaders.passes import Pass, Recipe, Threads
from feedrate.loaders.read_ahead import Windows
from feedrate.loaders.samples import Indices, Samples
from feedrate.records.fields import DETECTION
from feedrate.records.windows import JITTERS, View
from feedrate.storage import AT_ONCE
from feedrate.workloads import WORKLOADS
from feedrate.workloads.work import work_for

# Samples in a task. Each task takes the GIL for a while, so many threads get larger ones.
PIECE, _LARGEST_PIECE = 16, 64


class Loader:
    """Yields each sample of a converted dataset once an epoch, as dicts of batches.

    Every pass is a new epoch unless `set_epoch` says which. A seed gives the same batches whatever
    the number of threads. `docs/python.md` describes the arguments and the batches.
    """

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
        direct: bool = False,
        modalities: str | Sequence[str] | None = None,
        num_seq: int = View.num_seq,
        seq_len: int = View.seq_len,
        jitter: str = View.jitter,
        sample_rate: int = View.sample_rate,
        seconds: float = View.seconds,
        device: str | torch.device = "cpu",
        gpu_decoding: float | None = None,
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
        batch_size, threads = operator.index(batch_size), operator.index(threads)  # as NumPy's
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
        work = work_for(schema, samples.fields, view, function, scaled=scaled_decoding)
        self._batch_size, self._shuffle, self._threads = batch_size, shuffle, threads
        self._seed, self._last_batch = int(seed), last_batch
        self._rank, self._world_size = ranks = detect_rank(rank, world_size)
        self._count = share(len(samples), batch_size, *ranks, last_batch)
        unpadded = share(len(samples), batch_size, *ranks, "partial")
        piece, decodes = batch_size, workload != "raw"
        if decodes and work.step:
            usual = min(max(PIECE, 2 ** (threads - 1).bit_length()), _LARGEST_PIECE)
            even = -(-self._count // threads)  # so that a small dataset has a task for each thread
            if samples.frames:  # they are large, so a batch must do for all threads
                usual = min(usual // 2 // samples.frames, batch_size // threads)
            piece = max(1, min(usual, batch_size, even))
        else:  # the copy is all the work
            self.dataset.map_if_small()
        # Enough under way to give every thread a task.
        ahead, lot = prefetch + -(-threads // -(-batch_size // piece)) - 1, 1
        self._windows = Windows.choose(
            samples, batch_size, shuffle, shuffle_buffer, requests, direct
        )
        if mover := transfer.choose(device, work, decodes, gpu_decoding):
            ahead += 1 + 2 * bool(mover.share)  # which spend time in nvJPEG and in the copy
        elif not (decodes and work.step):
            lot = batches_in_a_lot(samples.mean_bytes * batch_size, len(self), threads)
            lot = min(lot, max(1, self._windows.size // batch_size)) if self._windows.size else lot
            piece *= lot
        self._ahead = (ahead - 1) * lot + 1  # with fewer batches under way, a lot is begun
        self._recipe = Recipe(
            *(samples, work, workload, self._seed, batch_size),
            unpadded=unpadded if last_batch == "pad" else None,
            piece=piece,
            lot=lot,
            ahead=ahead,
            windows=self._windows,
            transfer=mover,
        )
        # A window is too much to read on a guess, and a user's function may change between epochs.
        self._foresees = not (self._windows.size or function)
        self._foreseen: Pass | None = None  # the next epoch, with its first batches under way
        self._epoch, self._delivered, self._started = 0, 0, False

    def __getstate__(self) -> dict[str, Any]:
        """A copy that shared the next epoch's pass would get only what the other had left of it."""
        return vars(self) | {"_foreseen": None}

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
            "chunks": self._windows.chunks,
        }

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch, "batches": self._delivered, **self._identity()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass goes on after the last batch that was delivered."""
        state = {"shuffle_buffer": 0, "chunks": 0} | state
        for key, value in self._identity().items():
            if state[key] != value:  # the order would differ, and samples be lost or repeated
                raise ValueError(f"the state was saved with {key}={state[key]!r}, not {value!r}")
        self._epoch, self._delivered = int(state["epoch"]), int(state["batches"])
        self._started = False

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
        current, self._foreseen, following = self._foreseen, None, None
        if not current or current.start != (os.getpid(), epoch, first):
            if current:
                current.close()
            current = Pass(self._recipe, Threads(self._threads), self._order(epoch), epoch, first)
        try:
            if current.begun:
                self.dataset.refuse_if_replaced()
            current.fill(self._ahead)
            while current.begun:
                batch = [current.take()]
                current.fill(self._ahead)
                if self._foresees and (spare := self._ahead - len(current.begun)) > 0:
                    if not following:
                        order = self._order(epoch + 1)
                        following = Pass(self._recipe, current.threads, order, epoch + 1)
                    following.fill(spare)
                if self._epoch == epoch:
                    self._delivered += 1
                yield batch.pop()  # a name for it would keep its memory from the pool
        except BaseException:  # which includes leaving the loop early
            for own in filter(None, (current, following)):
                own.close()
            raise
        if following:
            self._foreseen = following
        else:
            current.close()
        if self._epoch == epoch:
            self.set_epoch(epoch + 1)
