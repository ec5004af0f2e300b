"""`feedrate.plugin_loader`: a plugin's loader in the user's own program, as it was measured."""

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from feedrate import loaders, machine, usercode
from feedrate.errors import FeedrateError, unknown
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import Manifest
from feedrate.loaders.order import detect_rank
from feedrate.plugins import environments, registry
from feedrate.records.windows import View
from feedrate.storage import locate
from feedrate.workloads import WORKLOADS


class _Epochs:
    def __init__(self, adapter: Any, task: Any) -> None:
        self._adapter, self._task, self._stack = adapter, task, ExitStack()
        self._steps = task.batches
        fewest = len(task.samples) // task.world_size
        self._uneven = -(-fewest // task.batch_size) < task.batches
        self.close = weakref.finalize(self, self._stack.close)
        self._build(0)

    def _build(self, epoch: int) -> None:
        self._stack.close()
        task = replace(self._task, first_epoch=epoch)
        self._feed = self._stack.enter_context(self._adapter.feed(task))
        self._epoch, self._started = epoch, False

    def set_epoch(self, epoch: int) -> None:
        """For any epoch but the next, the library's loader is built anew."""
        if epoch != self._epoch or self._started:
            self._build(int(epoch))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._started and self._task.world_size > 1:  # only this rank may have peeked
            self._build(self._epoch)
        self._epoch, self._started = self._epoch + self._started, True
        steps, batch = 0, None
        for batch in self._feed:
            steps += 1
            yield batch | {"padding": 0} if self._uneven else batch
        if self._uneven and batch and steps < self._steps:  # or the others would wait for ever
            yield batch | {"padding": len(batch["index"])}
        self._epoch, self._started = self._epoch + 1, False

    def __len__(self) -> int:
        return self._steps


def plugin_loader(
    path: "str | os.PathLike[str]",
    loader: str,
    *,
    split: str | None = None,
    workload: str = "train",
    function: str | None = None,
    batch_size: int = 128,
    shuffle: bool = True,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    view: Mapping[str, Any] | None = None,
) -> _Epochs:
    """`loader` and `settings` are those of a row. Each pass over the result is a new epoch."""
    if workload not in WORKLOADS:
        raise ValueError(unknown("workload", workload, WORKLOADS))
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, but is {batch_size}")
    rank, world_size = detect_rank(rank, world_size)
    manifest = Manifest.load(locate(path))
    if manifest.plugged:
        registry.plugin(manifest.format)  # or say that it is gone
    if reason := loaders.mismatch(manifest.format, loader):
        raise FeedrateError(f"{reason}.")
    if not (plugin := loaders.plugin_of(manifest.format, loader)):
        raise FeedrateError(f"{manifest.format} with {loader} needs no plugin. Use its loader.py.")
    environments.enter(plugin)  # before torch, as in a trial
    from feedrate.loaders import access
    from feedrate.loaders.contract import Task
    from feedrate.loaders.samples import Samples

    dataset = Dataset(manifest, manifest.find_split(split))
    task = Task(
        Samples.timed(dataset, View(**view or {}), bool(function)),
        workload,
        batch_size,
        seed,
        max(1, machine.cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))),
        access=access.SHUFFLED if shuffle else access.SEQUENTIAL,
        rank=rank,
        world_size=world_size,
        function=usercode.locate(function) if function else "",
    )
    adapter = loaders.load(plugin.name)
    first = {name: values[0] for name, values in adapter.choices(task).items()}
    for name in (name for name in settings or () if name not in first):
        raise ValueError(unknown("setting", name, first))
    return _Epochs(adapter, replace(task, settings=first | dict(settings or {})))
