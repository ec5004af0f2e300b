"""What a plugin is given. All of it is public, and described in docs/extending.md."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = dict[str, Any]


@dataclass(frozen=True)
class Field:
    name: str  # lower-case letters, digits and "_", whatever the user called it
    kind: str  # "bytes", "array", "int", "float" or "text"
    media: tuple[str, ...] = ()  # of bytes, such as "jpeg". Arrays of several shapes are "npy".
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    optional: bool = False  # it is None in some record of the split
    stored_as: tuple[str, ...] = ()  # in TFRecord its feature, and in tar its members' endings


@dataclass(frozen=True)
class Records(Sequence[Record]):
    """One split, in stored order. It can be pickled. Each record has its number as `index`."""

    fields: tuple[Field, ...]
    image: Field | None  # the one that `train` decodes, which a format may store as pixels
    shards: tuple[range, ...]  # where a format that has shards should cut them
    size: int  # of all bytes and arrays
    _read: Callable[[range], Iterator[Record]]

    def __len__(self) -> int:
        return self.shards[-1].stop

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = range(len(self))[index]
        return next(self._read(range(number, number + 1)))

    def __iter__(self) -> Iterator[Record]:
        return self._read(range(len(self)))


@dataclass(frozen=True)
class Task:
    """What a loader is to deliver: the first `count` records of one split."""

    format: str
    path: Path | str  # a plugin's split, or a dataset of ours; a folder, or an s3:// URL
    files: Sequence[str]  # in our formats: the file of each shard, or of each loose sample
    labels: NDArray[np.int64] | None  # of the records, for loose files, which hold none
    shards: tuple[range, ...]
    fields: tuple[Field, ...]  # those that a batch has. `index` is the last.
    workload: str
    image: Field | None  # the one to decode and crop, if there is one
    needs_collate: bool  # the work is on sound or boxes, or is a transform or a user's function
    size: int  # the side of a picture after its crop
    batch_size: int
    shuffle: bool
    cold: bool  # one epoch is timed with the building of the loader, as it always is on S3
    seed: int
    rank: int
    world_size: int
    cores: int
    settings: dict[str, Any]
    scratch: Path  # an empty folder on this node, which goes with the loader
    proof: bool  # the delivery check runs, and not a trial
    sampler: Collection[int]  # this rank's records. Each pass over it is a new epoch's order.
    crop: Callable[[int, int], tuple[int, int, int, int, bool]]  # x, y, width, height and flip
    collate: Callable[[Any], Any]  # does the workload on a list of records, or a dict of columns
    data_loader_choices: dict[str, list[Any]]

    @property
    def count(self) -> int:
        return self.shards[-1].stop

    def data_loader(self, dataset: Any, **options: Any) -> Any:
        """A DataLoader with the task's settings. `options` replace any of its arguments."""
        from torch.utils.data import DataLoader, IterableDataset

        usual: dict[str, Any] = {"batch_size": self.batch_size, "collate_fn": self.collate}
        if not isinstance(dataset, IterableDataset):
            usual["sampler"] = self.sampler
        if workers := self.settings.get("workers", 0):
            usual |= {
                "num_workers": workers,
                "prefetch_factor": self.settings.get("prefetch", 2),
                "persistent_workers": True,
                "multiprocessing_context": "fork" if sys.platform == "linux" else "spawn",
            }
        return DataLoader(dataset, **usual | options)


def picture(data: bytes) -> NDArray[np.uint8]:
    """An image as every loader must see it: upright, and 8-bit RGB of [height, width, 3]."""
    from feedrate.media.decoding import upright

    return np.ascontiguousarray(upright(data)[0])
