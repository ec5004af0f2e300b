"""MosaicML Streaming: MDS shards, through its MDSWriter, StreamingDataset and LocalDataset."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from feedrate.peers import ENVS, flat
from feedrate.plugins import Field, Records, Task, Unsupported

_LOCAL, _STREAMING = "LocalDataset", "StreamingDataset"

TITLE = "MosaicML Streaming"
# The first makes the second importable.
LIBRARIES = (f"{__name__}.library", "streaming.base.dataset", "boto3")
REQUIREMENTS = ENVS / "mds.txt"
S3 = True
CACHES = True
DEFAULTS = {"dataset": _STREAMING}

_ENCODINGS = {"bytes": "bytes", "int": "int64", "float": "float64"}
_LARGEST_SHARD = 2**32 - 1  # its offsets have 32 bits


def write(records: Records, folder: Path) -> None:
    from feedrate.peers.mds.library import MDSWriter

    columns = {name: _ENCODINGS[kind] for name, kind in flat.kinds(records.fields).items()}
    lasts = {shard.stop - 1 for shard in records.shards}
    with MDSWriter(
        out=str(folder.absolute()), columns=columns, size_limit=_LARGEST_SHARD
    ) as writer:
        for record in records:
            writer.write(flat.row_of(record, records.fields))
            if record["index"] in lasts:  # left alone, it cuts only by size
                writer.flush_shard()
                writer._reset_cache()


def read(folder: Path, fields: Sequence[Field]) -> Iterator[flat.Row]:
    from feedrate.peers.mds.library import LocalDataset

    dataset = LocalDataset(str(folder))
    for index in range(len(dataset)):
        yield flat.record_of(dataset[index], fields)


def choices(task: Task) -> dict[str, list[Any]]:
    datasets = [_LOCAL] * isinstance(task.path, Path) + [_STREAMING] * (task.world_size == 1)
    if not datasets:
        raise Unsupported("its StreamingDataset deals samples to ranks in its own way")
    return {"dataset": datasets, **task.data_loader_choices}


def loader(task: Task) -> Any:
    from feedrate.peers.mds.library import LocalDataset
    from feedrate.peers.mds.streamed import Streamed

    collate, possible = flat.Collate(task.fields, task.collate), choices(task)["dataset"]
    wanted = task.settings.get("dataset")
    if (wanted if wanted in possible else possible[0]) == _STREAMING:
        return Streamed(task, collate)
    return task.data_loader(LocalDataset(str(task.path)), collate_fn=collate)
