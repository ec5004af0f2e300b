"""Which epoch each pass over a loader reads, and what training frameworks ask of a loader."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from feedrate.errors import FeedrateError
from feedrate.loader.batch import Batch
from feedrate.loader.hugging_face import evaluating_trainer, gathered_exactly
from feedrate.loader.order import Position, Share, detect_rank, rest_after


@dataclass
class _Progress:
    """How far one pass has come. With no `share`, it is a position that no pass has taken yet."""

    start: Position
    share: Share | None = None
    delivered: int = 0
    may_be_peek: bool = False  # if it ends after one batch, the next pass has the same start
    open: bool = False

    @property
    def position(self) -> Position:
        return replace(self.start, batches=self.start.batches + self.delivered)

    @property
    def is_peek(self) -> bool:
        return self.may_be_peek and self.delivered == 1


@dataclass(frozen=True)
class SamplerEpochs:
    """How the epochs that come through `sampler` relate to ours. A saved state has it too."""

    offset: int = 0
    limited: bool = False  # the loop leaves its epochs early, as with `limit_train_batches`


class Epochs(ABC):
    """The base of every loader. A subclass makes the batches of an epoch."""

    prefetch_factor = None  # for the DataLoader of `_BatchSampler`, which has no workers
    _can_reorder_share = True  # whether `_batches` takes restarts and earlier stretches

    def __init__(
        self,
        samples: int,
        batch_size: int,
        rank: int | None,
        world_size: int | None,
        last_batch: str,
    ) -> None:
        self.batch_size, self._sample_count, self._last_batch = batch_size, samples, last_batch
        self._stated_ranks = rank, world_size
        if rank is not None or world_size is not None:
            detect_rank(rank, world_size)
        self._latest = _Progress(Position())  # the next pass follows it
        self._saved = self._latest  # a checkpoint records it. They differ after a nested pass.
        self._chosen = False  # whether the user said where `_latest` is
        self._moves = 0  # by `set_epoch` and the like, after which open passes no longer count
        self._sampler_epochs = SamplerEpochs()
        self._take: Callable[[], Batch] | None = None

    @abstractmethod
    def _batches(self, share: Share, start: Position) -> Generator[Batch, None, None]:
        """The rest of the epoch."""

    def _share(self) -> Share:
        """Found anew each time, as a loader may be older than its process group."""
        rank, world_size = detect_rank(*self._stated_ranks)
        return Share(self._sample_count, self.batch_size, rank, world_size, self._last_batch)

    def __len__(self) -> int:
        share = self._share()
        if not (self._can_reorder_share and (at := self._resumed(self._latest.position)).earlier):
            return share.steps
        # A framework counts on from its checkpoint's step, and would cut the epoch at this one.
        return max(share.steps, at.steps - at.batches + rest_after(at.earlier, share).steps)

    def _resumed(self, at: Position) -> Position:
        """The position as the ranks that there are now take it up."""
        return at

    def __getstate__(self) -> dict[str, Any]:
        """A copy has none of the open passes."""
        closed = {name: replace(vars(self)[name], open=False) for name in ("_latest", "_saved")}
        return vars(self) | closed | {"_take": None}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position restored in that same epoch is kept."""
        last = self._latest
        unused = not last.delivered or last.is_peek
        restored = unused and last.start.epoch == epoch and last.start.steps
        self._move_to(last.start if restored else Position(int(epoch)))

    def _set_sampler_epoch(self, number: int) -> None:
        """Lightning counts an epoch that `max_steps` cut as done, yet resumes within it."""
        last, numbering = self._latest, self._sampler_epochs
        at = self._resumed(last.position)
        inside = at.steps > 0 and at.batches < rest_after(at.earlier, self._share()).steps
        resumes = inside and not (last.delivered or numbering.limited)
        if last.delivered > 1:
            numbering = replace(numbering, limited=inside)
        elif resumes and number + numbering.offset == last.start.epoch + 1:
            numbering = replace(numbering, offset=numbering.offset - 1)
        self._sampler_epochs = numbering
        self.set_epoch(max(0, number + numbering.offset))

    def _move_to(self, position: Position) -> None:
        self._latest = self._saved = _Progress(position)
        self._chosen, self._moves = True, self._moves + 1

    def _following(self, share: Share) -> _Progress:
        last, among_ranks = self._latest, share.world_size > 1
        at = last.position
        if not last.delivered:
            return _Progress(self._resumed(at), share, may_be_peek=among_ranks or self._chosen)
        if last.share and at.batches >= rest_after(at.earlier, last.share).steps:
            return _Progress(Position(at.epoch + 1), share, may_be_peek=among_ranks)
        if last.is_peek:
            return _Progress(last.start, share)
        if among_ranks and self._can_reorder_share:
            # The other ranks may not have made that pass, so this one must keep to its samples.
            return _Progress(Position(at.epoch, at.restarts + 1), share)
        return _Progress(Position(at.epoch + 1), share)

    def __iter__(self) -> Iterator[Batch]:
        """Nothing is decided until the first batch is asked for, as frameworks call this early."""
        if trainer := evaluating_trainer(sys._getframe(1)):
            return gathered_exactly(trainer, self._share(), self._pass())
        return self._pass()

    def _pass(self, skip_to: int = 0) -> Iterator[Batch]:
        from torch.utils.data import get_worker_info  # `plugin_loader` must choose torch first

        if get_worker_info():
            raise FeedrateError(
                "this loader is inside a DataLoader's worker, and each worker would deliver all of "
                "it. It has workers of its own: iterate over it directly."
            )
        share, process, moves = self._share(), os.getpid(), self._moves
        share.refuse_if_uneven()
        own, outer = self._following(share), self._saved
        if not (rest := rest_after(own.start.earlier, share)).can_be_even:
            raise ValueError(
                f"{share.world_size} ranks cannot take equal steps through the {rest.samples:,} "
                f"samples that are left of epoch {own.start.epoch}. Resume as the state was saved, "
                f"or go on without them after set_epoch({own.start.epoch + 1})"
            )
        if skip_to:
            own.start = replace(own.start, batches=skip_to)
        try:
            with closing(self._batches(share, own.start)) as batches:
                # In a list, as a name for the batch would keep its memory from the pool.
                while held := [*filter(None, [next(batches, None)])]:
                    own.delivered, own.open = own.delivered + 1, True
                    if moves == self._moves:
                        self._latest = own
                        if own.delivered > 1 or not outer.open:
                            self._saved = own
                    yield held.pop()
                    if os.getpid() != process:
                        raise FeedrateError(
                            "this pass began before the process was forked, and its workers stayed "
                            "behind. Begin a new pass in this process."
                        )
            if moves == self._moves:
                self._latest, self._chosen = _Progress(Position(own.start.epoch + 1)), False
                self._saved = self._latest
        finally:
            own.open = False
            if moves == self._moves and outer.open and (outer.delivered > 1 or own.delivered < 2):
                self._saved = outer
                # An iterator that merely lies around must not hold the checkpoint for ever.
                outer.open = own.delivered < 2

    @property
    def sampler(self) -> "_Sampler":
        """Lightning, and scripts written for `DistributedSampler`, set the epoch through this."""
        return _Sampler(self)

    @property
    def batch_sampler(self) -> "_BatchSampler":
        return _BatchSampler(self)

    def collate_fn(self, _: list[Any]) -> Batch:
        """The batch of the step at which `batch_sampler` is."""
        if not self._take:
            raise FeedrateError("collate_fn serves only a DataLoader with no workers of its own.")
        return self._take()


@dataclass(frozen=True)
class _Sampler:
    loader: Epochs

    def set_epoch(self, epoch: int) -> None:
        self.loader._set_sampler_epoch(epoch)

    def __len__(self) -> int:
        return self.loader._share().count


class _BatchSampler(_Sampler):
    """To resume, Hugging Face's Trainer builds a DataLoader of a loader's `dataset`, `collate_fn`
    and `batch_sampler`, less its first steps.

    So each step names no sample, and `collate_fn` gives its batch. The pass begins at the first
    step that is collated, and the skipped ones are never read.
    """

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[list[int]]:
        batches: Iterator[Batch] | None = None

        def take(step: int) -> Batch:
            nonlocal batches
            batches = batches or self.loader._pass(skip_to=step)
            return next(batches)

        try:
            for step in range(len(self)):
                self.loader._take = partial(take, step)
                yield []
        finally:
            self.loader._take = None
