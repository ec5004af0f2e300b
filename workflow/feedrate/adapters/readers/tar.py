"""WebDataset shards: in order through `webdataset`, or any sample through `wids`."""

import io
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from feedrate.adapters.readers.base import RandomAccessReader, Record
from feedrate.adapters.split import Split


def tar_samples(file: BinaryIO) -> Iterator[dict[str, Any]]:
    from webdataset.tariterators import group_by_keys, tar_file_expander

    # WebDataset itself would take the path for a URL, and cut it at a "#" or "?".
    return group_by_keys(tar_file_expander([{"url": "shard", "stream": file}]))


def tar_offset(lines: list[bytes], record: int) -> int:
    """DALI's index has where a member's data starts, which is after its header."""
    return int(lines[1 + record].split()[1]) - 512


def tar_members(
    sample: dict[str, Any], endings: list[list[str]], headers: list[int], loose: bool = False
) -> Record:
    """For each input, the endings that it may have, and the size of a .npy header to drop."""
    if loose:  # only the last extension counts
        sample = {name.rpartition(".")[2]: data for name, data in sample.items()}
    values = []
    for own, header in zip(endings, headers, strict=True):
        data = None
        for ending in own:
            data = sample.get(ending, data)
        values.append(data and data[header:])
    return values


class Wids(RandomAccessReader):
    """wids copies shards to a cache by their names. This one is private; on a disk, of links."""

    def __init__(self, split: Split, parse: Callable[[dict[str, Any]], Record]) -> None:
        super().__init__(split)
        self._parse, self._cache = parse, tempfile.mkdtemp(prefix="wids-")
        weakref.finalize(self, _remove_cache, self._cache, os.getpid())
        index = json.loads(split.files.read(split.path(f"{split.key}.json")))
        self._shards = index["shardlist"][: len(split.shards)]
        for shard in self._shards:
            name = shard["url"]
            if split.files.remote:
                shard["url"] = f"s3://shards/{name}"
            else:
                os.symlink(os.path.abspath(split.path(name)), f"{self._cache}/{name}")

    @cached_property
    def _dataset(self) -> Any:
        import wids

        files, path = self.split.files, self.split.path

        def download(url: str, target: str) -> None:  # in place of `aws s3 cp`, which starts slowly
            name = url.rpartition("/")[2]
            with files.stream(path(name)) as shard, open(target, "wb") as copy:
                shutil.copyfileobj(shard, copy, 1 << 20)

        wids.wids_dl.default_cmds["s3"] = download
        cache = Path(self._cache)
        with redirect_stderr(io.StringIO()):  # in every worker, it would print its arguments
            return wids.ShardListDataset(
                self._shards, cache_dir=cache, lru_size=len(self._shards), transformations=[]
            )

    def record(self, number: int) -> Record:
        members = self._dataset[number].items()
        return self._parse({name[1:]: data.getvalue() for name, data in members if name[0] == "."})


def _remove_cache(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
