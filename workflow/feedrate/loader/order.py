"""Which samples a rank reads in an epoch. Every rank works it out alone, from the seed."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LAST_BATCH = ("even", "partial", "pad", "drop")

_GOLDEN = 0x9E3779B97F4A7C15

Runs = int | NDArray[np.int64]  # the length of all, or the first record of each


def _in_slurm_shell() -> bool:
    """A shell from `srun --pty` is one task of many, but the only one that runs the program.

    Tasks that srun starts from that shell inherit its port, but lead no session of their own.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    with suppress(KeyError, OSError):
        return os.getsid(task := int(os.environ["SLURM_TASK_PID"])) == task
    return True


def detect_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    found = (0, 1)
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found = (distributed.get_rank(), distributed.get_world_size())
    else:
        # SLURM_NTASKS would not do: it is also set for the one process that runs a batch script.
        slurm = [] if _in_slurm_shell() else [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
        for names in (("RANK", "WORLD_SIZE"), *slurm):
            if all(name in os.environ for name in names):
                found = (int(os.environ[names[0]]), int(os.environ[names[1]]))
                break
    world_size = found[1] if world_size is None else world_size
    if rank is None and world_size not in (1, found[1]):
        raise ValueError(f"world_size={world_size} needs a rank too, as none is set for that size")
    rank = (found[0] if world_size > 1 else 0) if rank is None else rank
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to world_size - 1, but is {rank} of {world_size}")
    return rank, world_size


def share(records: int, batch_size: int, rank: int, world_size: int, last_batch: str) -> int:
    """How many samples the rank delivers in an epoch, padding included."""
    if last_batch in ("even", "partial"):
        return len(range(rank, records, world_size))
    step = batch_size * world_size
    return batch_size * (records // step if last_batch == "drop" else -(-records // step))


class Stretch(NamedTuple):
    """A part of an epoch that was read with other ranks or batches than its rest."""

    world_size: int
    batch_size: int
    batches: int
    restarts: int
    partial: bool


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    restarts: int = 0  # passes in this epoch that were left early. Each gives a new order.
    batches: int = 0  # that have been delivered, since the `earlier` stretches
    partial: bool = False  # the epoch began with last_batch="partial", and must end so
    earlier: tuple[Stretch, ...] = ()
    saved_with: tuple[int, int] | None = None  # ranks and batch size, until a pass takes it up

    @property
    def steps(self) -> int:
        """All that were taken in the epoch."""
        return self.batches + sum(stretch.batches for stretch in self.earlier)

    @property
    def number(self) -> int:
        """What the pass's random choices follow from."""
        return self.epoch + (self.restarts << 32)


@dataclass(frozen=True)
class Share:
    """One rank's part of an epoch, and how it is cut into batches."""

    samples: int  # of all ranks
    batch_size: int
    rank: int
    world_size: int
    last_batch: str

    @property
    def count(self) -> int:
        return share(self.samples, self.batch_size, self.rank, self.world_size, self.last_batch)

    @property
    def _needs_evening(self) -> bool:
        """Whether some ranks have a sample more than the others' full batches hold."""
        fewest, rest = divmod(self.samples, self.world_size)
        return self.last_batch == "even" and rest > 0 and fewest % self.batch_size == 0

    @property
    def can_be_even(self) -> bool:
        return not self._needs_evening or (self.batch_size > 1 and self.samples > self.world_size)

    def refuse_if_uneven(self) -> None:
        if not self.can_be_even:
            raise ValueError(
                f"{self.world_size} ranks cannot take equal steps through {self.samples:,} samples "
                f'in batches of {self.batch_size}. Give last_batch="drop" to leave some out, or '
                '"partial" if no rank waits for another'
            )

    @property
    def steps(self) -> int:
        if self._needs_evening and self.can_be_even:
            return self.samples // self.world_size // self.batch_size + 1
        return -(-self.count // self.batch_size)

    def start_of(self, step: int) -> int:
        """As in `bounds`."""
        if step >= self.steps:
            return self.count
        is_half = step == self.steps - 1 and self._needs_evening and self.can_be_even
        return step * self.batch_size - (self.batch_size // 2 if is_half else 0)

    def bounds(self, first: int = 0, most: int = sys.maxsize) -> NDArray[np.int64]:
        """Where each batch starts, and where the last ends: of at `most` so many, from `first` on.

        Where a rank would be a step short, every rank cuts its last full batch in half.
        """
        stop = min(first + most, self.steps)
        bounds = np.arange(first, stop + 1) * self.batch_size
        if len(bounds) > 1:
            bounds[-2:] = self.start_of(stop - 1), self.start_of(stop)
        return bounds


def shares_during(stretch: Stretch, share: Share) -> list[tuple[Share, slice]]:
    """For each of its ranks: its share of `share.samples`, and what it left of its order."""
    found = []
    for rank in range(stretch.world_size):
        own = Share(share.samples, stretch.batch_size, rank, stretch.world_size, share.last_batch)
        unpadded = replace(own, last_batch="partial")
        cut, end = unpadded if stretch.partial else own, min(own.count, unpadded.count)
        start = cut.start_of(stretch.batches)
        found.append((own, slice(min(start, end), end)))
    return found


def rest_after(earlier: Iterable[Stretch], share: Share) -> Share:
    """The share of what is left of the epoch."""
    for stretch in earlier:
        rests = (rest.stop - rest.start for _, rest in shares_during(stretch, share))
        share = replace(share, samples=sum(rests))
    return share


def stretch_seed(seed: int, number: int) -> int:
    return seed ^ (number * _GOLDEN >> 1)


def seed_words(seed: int, epoch: int) -> list[int]:
    """For RandomState, whose stream is frozen: a checkpoint resumes alike under any NumPy."""
    return [seed & 0xFFFFFFFF, seed >> 32 & 0xFFFFFFFF, epoch]


def epoch_order(records: int, shuffle: bool, seed: int, epoch: int) -> NDArray[np.int64]:
    if not shuffle:
        return np.arange(records)
    return np.random.RandomState(seed_words(seed, epoch)).permutation(records)


def _windowed(
    records: int, seed: int, epoch: int, first: int, count: int, window: int, run: Runs
) -> NDArray[np.int64]:
    """Positions `first` to `first + count` of an epoch that can be read in runs of records.

    The runs are shuffled, and then each window. Runs of one length are cut at new places in each
    epoch. The others are chunks, which cost as much in part as whole, so no window ends in one.
    """
    words = seed_words(seed, epoch)
    random, cuts = np.random.RandomState(words), np.arange(window, count, window)
    if isinstance(run, int):
        shift = random.randint(run)
        starts = random.permutation(np.arange(-shift, records, run))
        stops, starts = np.minimum(starts + run, records), np.maximum(starts, 0)
        ends = np.cumsum(stops - starts)
    else:
        turns = random.permutation(len(run))
        stops = np.append(run[1:], records)[turns]
        ends = np.cumsum(stops - run[turns])
        cuts = np.minimum(ends[np.searchsorted(ends, first + cuts)] - first, count)
    order, random = np.empty(count, np.int64), np.random.RandomState([*words, first])
    for at, stop in pairwise([0, *cuts.tolist(), count]):
        positions = (first + at + random.permutation(stop - at)) % records
        runs = np.searchsorted(ends, positions, side="right")
        order[at:stop] = positions + stops[runs] - ends[runs]
    return order


def rank_runs(
    records: int,
    seed: int,
    epoch: int,
    rank: int,
    world_size: int,
    count: int,
    window: int,
    run: Runs,
) -> NDArray[np.int64]:
    """A rank takes a stretch of the runs, and then pads from its start, or from the epoch's."""
    each, rest = divmod(records, world_size)
    first, real = rank * each + min(rank, rest), min(count, each + (rank < rest))
    order = _windowed(records, seed, epoch, first, real or min(count, 1), window, run)
    return np.resize(order, count)


def runs_among(run: Runs, members: NDArray[np.int64] | None) -> Runs:
    """The runs of neighbours in storage, by places in the sorted `members`, if there are any."""
    if members is None or isinstance(run, int):
        return run
    return np.flatnonzero(np.diff(run.searchsorted(members, side="right"), prepend=-1))


def reordered(
    order: NDArray[np.int64], seed: int, at: Position, window: int, run: Runs
) -> NDArray[np.int64]:
    """The same samples in the order of a restarted epoch, which can still be read in runs."""
    seed ^= at.restarts * _GOLDEN
    if not window:
        return order[epoch_order(len(order), True, seed, at.epoch)]
    order = np.sort(order)
    runs = runs_among(run, order)
    return order[_windowed(len(order), seed, at.epoch, 0, len(order), window, runs)]


def rank_order(
    order: NDArray[np.int64], rank: int, world_size: int, count: int
) -> NDArray[np.int64]:
    """Every `world_size`-th sample. Padding wraps round to the start of the epoch."""
    return order[(rank + world_size * np.arange(count)) % len(order)]
