"""Parquet, through Hugging Face `datasets`: streamed, or unpacked into its Arrow cache first."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.peers import ENVS
from feedrate.peers.columns import by_shard, stacks
from feedrate.peers.credentials import obstore_options
from feedrate.plugins import Field, Records, Task, Unsupported

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")

TITLE = "Parquet"
LIBRARIES = ("datasets.io.parquet", "obstore.fsspec")
REQUIREMENTS = ENVS / "parquet.txt"
S3 = True
DEFAULTS = {"streaming": False, "shuffle_buffer": 1000}
IDLE = {"shuffle_buffer": ("streaming", False)}

_TYPES = {"int": "int64", "float": "float64", "text": "large_string"}
_ROW_GROUP_BYTES, _ROW_GROUP_ROWS = 4 << 20, 1000  # its own 100 MB would take a large buffer to mix


def _name(shard: int) -> str:
    return f"{shard:06}.parquet"


def _check(place: Path | str) -> None:
    if "::" in str(place):
        raise Unsupported('Hugging Face datasets takes "::" in a path for a chain of URLs')


def _features(fields: Sequence[Field]) -> Any:
    from datasets import Features, Value

    return Features({field.name: Value(_TYPES.get(field.kind, "large_binary")) for field in fields})


def write(records: Records, folder: Path) -> None:
    import pyarrow as pa
    from datasets import Dataset

    _check(folder)
    schema = _features(records.fields).arrow_schema
    group = min(_ROW_GROUP_ROWS, 1 + _ROW_GROUP_BYTES * len(records) // max(1, records.size))
    for number, columns in enumerate(by_shard(records)):
        table = pa.table(columns, schema)
        with open(folder / _name(number), "wb") as file:
            # Without a fingerprint it would hash all the data.
            Dataset(table, fingerprint=str(number)).to_parquet(file, batch_size=group)


def _reach_s3() -> dict[str, Any]:
    """s3fs pins an old botocore, so obstore serves fsspec. As s3a, it leaves a user's s3 alone."""
    from obstore.fsspec import register

    register("s3a")
    return {"s3a": {"client_options": {"allow_http": True}, **obstore_options()}}


def _open(place: Path | str, shards: int, fields: Sequence[Field], **options: Any) -> Any:
    from datasets.data_files import DataFilesDict, DataFilesList
    from datasets.io.parquet import ParquetDatasetReader

    _check(place)
    if isinstance(place, str):
        place, options["storage_options"] = place.replace("s3", "s3a", 1), _reach_s3()
    else:
        place = place.absolute()
    # As plain names, they would be taken for patterns.
    names = [f"{place}/{_name(number)}" for number in range(shards)]
    files = DataFilesDict(train=DataFilesList(names, [()] * shards))
    options |= {"features": _features(fields), "columns": [field.name for field in fields]}
    return ParquetDatasetReader(files, split="train", **options).read()


def read(folder: Path, fields: Sequence[Field]) -> Iterator[dict[str, Any]]:
    shards = len([*folder.glob("*.parquet")])
    with tempfile.TemporaryDirectory() as locks:
        yield from _open(folder, shards, fields, cache_dir=locks, streaming=True)


def _columns(table: Any, fields: Sequence[Field]) -> dict[str, Any]:
    """Its own formatters make a Python object of every value."""
    columns = {}
    for field in fields:
        column = table[field.name]
        if stacks(field):
            whole = column.combine_chunks()
            _, offsets, data = whole.buffers()
            start, stop = np.frombuffer(offsets, np.int64)[
                [whole.offset, whole.offset + len(whole)]
            ]
            values = np.frombuffer(bytearray(data[start:stop]), np.dtype(field.dtype))
            columns[field.name] = values.reshape(len(whole), *(field.shape or ()))
        else:
            columns[field.name] = column.to_pylist()
    return columns


class _Rows:
    def __init__(self, dataset: Any, fields: Sequence[Field]) -> None:
        self._dataset, self._fields = dataset, fields

    def __getitems__(self, indices: list[int]) -> dict[str, Any]:
        return _columns(self._dataset[indices], self._fields)


def _stream(dataset: Any, task: Task) -> Any:
    """Under a DataLoader it would give one row at a time, so each worker asks it for batches."""
    from datasets import config
    from torch.utils.data import IterableDataset, get_worker_info

    config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # 5 s after every epoch, for a fault of old PyArrows
    # On a disk, row groups mix best for the least work. On S3, several files at once hide latency.
    local = isinstance(task.path, Path)
    dataset, at_once = (dataset.reshard(), 1) if local else (dataset, 10)

    class Stream(IterableDataset[Any]):
        epoch = -1  # workers are persistent, so each counts the epochs itself

        def __iter__(self) -> Iterator[dict[str, Any]]:
            self.epoch += 1
            own, worker = dataset, get_worker_info()
            number, readers = (
                (worker.id, min(worker.num_workers, own.num_shards)) if worker else (0, 1)
            )
            if number >= readers:
                return
            if task.shuffle:
                own = own.shuffle(
                    generator=np.random.default_rng([task.seed, self.epoch]),
                    buffer_size=max(1, task.settings["shuffle_buffer"] // readers),
                    max_buffer_input_shards=at_once,
                )
            for table in own.shard(readers, number, contiguous=False).iter(task.batch_size):
                yield _columns(table, task.fields)

    return Stream()


def choices(task: Task) -> dict[str, list[Any]]:
    """Its Arrow cache is a copy of all the data, which is made while the loader is built."""
    found = dict(task.data_loader_choices)
    if task.world_size > 1:
        if isinstance(task.path, str):
            raise Unsupported("its stream from S3 deals whole files to ranks, in unequal shares")
        return found
    if isinstance(task.path, Path):
        # The stream's buffer copies each value several times, which costs images more than that.
        first = task.cold and all(field.kind != "bytes" for field in task.fields)
        found["streaming"] = [first, not first]
    if task.shuffle:
        found["shuffle_buffer"] = [max(4, 2 * task.cores) * task.batch_size]
    return found


def loader(task: Task) -> Any:
    streaming = task.world_size == 1 and (isinstance(task.path, str) or task.settings["streaming"])
    options = {"cache_dir": str(task.scratch), "streaming": streaming}
    dataset = _open(task.path, len(task.shards), task.fields, **options).with_format("arrow")
    if streaming:
        return task.data_loader(_stream(dataset, task), batch_size=None)
    return task.data_loader(_Rows(dataset, task.fields))
