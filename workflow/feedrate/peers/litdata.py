"""LitData: its chunks, through its StreamingDataset and StreamingDataLoader."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feedrate.peers import ENVS, flat
from feedrate.plugins import Field, Records, Task, Unsupported

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

TITLE = "LitData"
LIBRARIES = ("litdata",)
REQUIREMENTS = ENVS / "litdata.txt"
S3 = True
CACHES = True

_CHUNK_BYTES = (64_000_000, 512_000_000)  # its default, and the most that it advises
_CHUNK_RECORDS = 512
_RUNS_IN_A_BATCH = 8


def _chunk_bytes(records: Records) -> int:
    """A batch is drawn from one chunk, so a chunk must hold several batches to shuffle well."""
    wanted = records.size * max(_CHUNK_RECORDS, *map(len, records.shards)) // len(records)
    return min(max(wanted, _CHUNK_BYTES[0]), _CHUNK_BYTES[1])


def _place(path: Path | str) -> Any:
    from litdata.streaming.resolver import Dir

    # In a plain string, it would replace "{...}" with the time.
    return Dir(url=path) if isinstance(path, str) else Dir(path=str(path.absolute()))


def write(records: Records, folder: Path) -> None:
    from litdata.streaming import Cache

    # `optimize` runs this writer in other processes, and stages its chunks in a shared folder.
    cache = Cache(_place(folder), chunk_bytes=_chunk_bytes(records))
    for record in records:
        cache[record["index"]] = flat.row_of(record, records.fields)
    cache.done()
    cache.merge()


def read(folder: Path, fields: Sequence[Field]) -> Iterator[flat.Row]:
    from litdata import StreamingDataset

    return (flat.record_of(row, fields) for row in StreamingDataset(_place(folder)))


def _dataset(task: Task) -> Any:
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    if isinstance(task.path, str):
        if any(mark in task.path for mark in "#?"):
            raise Unsupported("it cuts a URL at # or ?")
        if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:"):
            # obstore fetches its chunks, and these options hide AWS_ALLOW_HTTP from it.
            downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    dataset = StreamingDataset(
        _place(task.path),
        cache_dir=_place(task.scratch),
        shuffle=task.shuffle,
        seed=task.seed % 2**32,
        drop_last=False,
        # Runs of this many records stay together. Its usual 256 would repeat whole batches in
        # every epoch, and with no runs it reads small records at a quarter of the speed.
        item_shuffle_window=task.batch_size // _RUNS_IN_A_BATCH,
    )
    if task.world_size > 1 or dataset.distributed_env.world_size > 1:
        raise Unsupported("it deals samples to ranks in its own way")
    stored = sum(stop - start for start, stop in dataset.region_of_interest)
    return dataset if stored == task.count else dataset.subset(slice(task.count))


class _Epochs:
    def __init__(self, task: Task) -> None:
        self._task, self._dataset, self._unfinished = task, _dataset(task), False
        self._loader = self._new_loader(epochs_done=0)

    def _new_loader(self, epochs_done: int) -> Any:
        from litdata import StreamingDataLoader

        task, workers = self._task, self._task.settings.get("workers", 0)
        loader = StreamingDataLoader(
            self._dataset,
            batch_size=task.batch_size,
            collate_fn=flat.Collate(task.fields, task.collate),
            num_workers=workers,
            prefetch_factor=task.settings.get("prefetch", 2) if workers else None,
            persistent_workers=bool(workers),
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            # Large batches are in shared memory already, and its own would outlive a kill.
            shm_coalesce=False,
        )
        loader.current_epoch = epochs_done
        return loader

    def __iter__(self) -> Iterator[Any]:
        # Each worker counts the epochs that it finished. After one that was cut short they may
        # disagree, and then repeat some samples and lose others.
        if self._unfinished:
            self._loader = self._new_loader(self._loader.current_epoch)
        self._unfinished = True
        yield from self._loader
        self._unfinished = False

    def close(self) -> None:
        self._loader = None  # its workers end with it
        self._dataset._close_reader()


def loader(task: Task) -> Any:
    return _Epochs(task)
