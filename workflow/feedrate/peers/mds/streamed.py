"""A StreamingDataset that can be killed, and that keeps clear of other jobs on the machine.

The library names its shared memory and its lock files by the lowest number that is free on the
machine, and removes the memory by name at exit. Its `clean_stale_shared_memory` removes that of
running jobs too, so it is never called.
"""

import atexit
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from feedrate.peers.mds.library import Stream, StreamingDataset, World
from feedrate.plugins import Task, Unsupported

_ATTEMPTS = 20


class _First(Stream):
    """The first records of a split. The library's `epoch_size` draws them from all of it."""

    def __init__(self, count: int, **options: Any) -> None:
        super().__init__(**options)
        self._count = count

    def get_shards(self, world: Any, allow_unsafe_types: bool) -> list[Any]:
        shards, left = [], self._count
        for shard in super().get_shards(world, allow_unsafe_types):
            shard.samples = min(shard.samples, left)
            left -= shard.samples
            if shard.samples:
                shards.append(shard)
        # Forked workers would share the connection that fetched the index, and get each other's
        # shards.
        self._downloader.clean_up()
        return shards


class _Dataset(StreamingDataset):
    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        if self._event.is_set():  # the library would end the epoch early, without an error
            raise RuntimeError("a shard could not be fetched: see the traceback above")

    def make_private(self, scratch: Path) -> None:
        """Forked workers inherit the memory, so it needs no name."""
        # What each epoch shares for a moment is named by this number.
        self._shm_prefix_int = 10**12 + secrets.randbelow(10**12)
        self._shared_barrier.filelock_path = str(scratch / "barrier.lock")
        self._cache_filelock_path = str(scratch / "cache.lock")
        for memory in (
            self._shared_barrier._arr.shm,
            self._next_epoch.arr.shm,
            self._cache_usage.arr.shm,
            self._shard_states.shm,
            self._shard_access_times.shm,
            self._locals_shm,  # last, as it reserves the names of the others
        ):
            atexit.unregister(memory.cleanup)  # by then, the name may be another job's
            for created in memory.created_shms:
                created.unlink()

    def close(self) -> None:
        if hasattr(self, "_iterator"):
            self._iterator.exit()  # or its threads would go on downloading
        for left in Path("/dev/shm").glob(f"{self._shm_prefix_int}_*"):  # by a worker cut short
            left.unlink(missing_ok=True)


def _limit(task: Task) -> str:
    if World.detect().num_ranks > 1:
        return "its StreamingDataset would take one rank's share, as WORLD_SIZE is set"
    if task.settings.get("workers") and sys.platform != "linux":
        return "its StreamingDataset is run with workers only on Linux"
    if isinstance(task.path, Path):
        return ""
    if os.environ.get("S3_ENDPOINT_URL") not in (None, os.environ.get("AWS_ENDPOINT_URL")):
        return "it would read from the server in S3_ENDPOINT_URL. Unset that variable"
    return "it cuts a URL at # or ?" * any(mark in task.path for mark in "#?")


def _open(task: Task) -> _Dataset:
    remote = task.path if isinstance(task.path, str) else None
    local = task.scratch / "shards" if remote else task.path
    return _Dataset(
        streams=[_First(task.count, remote=remote, local=str(local))],
        batch_size=task.batch_size,
        shuffle=task.shuffle,
        shuffle_seed=task.seed % 2**32,
        # A thread takes a file lock for each sample until the look-ahead reaches the epoch's end.
        predownload=max(task.count, task.batch_size),
    )


def _opened(task: Task) -> _Dataset:
    for _ in range(_ATTEMPTS):
        with suppress(FileExistsError):  # another process took the same number at that moment
            return _open(task)
        time.sleep(secrets.randbelow(50) / 1000)
    return _open(task)


class Streamed:
    def __init__(self, task: Task, collate: Callable[[Any], Any]) -> None:
        if limit := _limit(task):
            raise Unsupported(limit)
        self._dataset = _opened(task)
        self._dataset.make_private(task.scratch)
        self._loader = task.data_loader(self._dataset, collate_fn=collate)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)

    def close(self) -> None:
        self._loader = None  # its workers end with it
        self._dataset.close()
