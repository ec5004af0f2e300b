"""`feedrate.plugin_loader`: a plugin's loader in the user's own program, as it was measured."""

import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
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

Batch = dict[str, Any]


def _joined(first: Any, second: Any) -> Any:
    import torch

    tensors = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return torch.cat([first, second]) if tensors else [*first, *second]


def _filled_up(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Each worker of a stream ends on a short batch, which would make more steps than `len`."""
    held: Batch = {}
    for batch in batches:
        if len(batch["index"]) == size:
            yield batch
            continue
        held = {name: _joined(held[name], own) for name, own in batch.items()} if held else batch
        while len(held["index"]) >= size:
            yield {name: column[:size] for name, column in held.items()}
            held = {name: column[size:] for name, column in held.items()}
    if held and len(held["index"]):
        yield held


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

    def __iter__(self) -> Iterator[Batch]:
        if self._started and self._task.world_size > 1:  # only this rank may have peeked
            message = f"the last pass was left early, so epoch {self._epoch} starts again"
            warnings.warn(message, stacklevel=2)
            self._build(self._epoch)
        self._epoch, self._started = self._epoch + self._started, True
        for step, batch in enumerate(self._batches(), 1):
            if step == self._steps:  # a loop that counts its steps does not ask for more
                self._epoch, self._started = self._epoch + 1, False
            yield batch

    def _batches(self) -> Iterator[Batch]:
        steps, count, batch = 0, 0, None
        size, own = self._task.batch_size, self._task.own
        for batch in _filled_up(self._feed, size):
            steps, count = steps + 1, count + len(batch["index"])
            if count != min(steps * size, own):
                break
            yield batch | {"padding": 0} if self._uneven else batch
        if count != own:
            raise FeedrateError(f"an epoch gave {count:,} samples for {own:,}.")
        if batch and steps < self._steps:  # or the other ranks would wait for ever
            yield batch | {"padding": len(batch["index"])}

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
    if isinstance((view := dict(view or {})).get("modalities"), str):
        view["modalities"] = view["modalities"].split(",")
    task = Task(
        Samples.timed(dataset, View(**view), bool(function)),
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
    # A row's settings may have no use without shuffling, or with more ranks.
    known = first | adapter.choices(replace(task, access=access.SHUFFLED, rank=0, world_size=1))
    for name, value in (settings or {}).items():
        if name not in known:
            raise ValueError(unknown("setting", name, known))
        if name in first:
            first[name] = value
    return _Epochs(adapter, replace(task, settings=first))
