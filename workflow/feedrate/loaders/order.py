"""Which samples a rank reads in an epoch. Every rank works it out alone, from the seed."""

import os
import sys
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

LAST_BATCH = ("partial", "pad", "drop")

Runs = int | NDArray[np.int64]  # the length of all, or the first record of each


def detect_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    found = (0, 1)
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found = (distributed.get_rank(), distributed.get_world_size())
    else:
        # SLURM_NTASKS would not do: it is also set for the one process that runs a batch script.
        for names in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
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
    if last_batch == "partial":
        return len(range(rank, records, world_size))
    step = batch_size * world_size
    return batch_size * (records // step if last_batch == "drop" else -(-records // step))


def _words(seed: int, epoch: int) -> list[int]:
    """For RandomState, whose stream is frozen: a checkpoint resumes alike under any NumPy."""
    return [seed & 0xFFFFFFFF, seed >> 32 & 0xFFFFFFFF, epoch]


def epoch_order(records: int, shuffle: bool, seed: int, epoch: int) -> NDArray[np.int64]:
    if not shuffle:
        return np.arange(records)
    return np.random.RandomState(_words(seed, epoch)).permutation(records)


def _windowed(
    records: int, seed: int, epoch: int, first: int, count: int, window: int, run: Runs
) -> NDArray[np.int64]:
    """Positions `first` to `first + count` of an epoch that can be read in runs of records.

    The runs are shuffled, and then each window. Runs of one length are cut at new places in each
    epoch. The others are chunks, which cost as much in part as whole, so no window ends in one.
    """
    words = _words(seed, epoch)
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


def rank_order(
    order: NDArray[np.int64], rank: int, world_size: int, count: int
) -> NDArray[np.int64]:
    """Every `world_size`-th sample. Padding wraps round to the start of the epoch."""
    return order[(rank + world_size * np.arange(count)) % len(order)]
