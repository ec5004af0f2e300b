"""`feedrate.plugin_loader`: a plugin's loader in the user's own program, as it was measured."""

import os
import weakref
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any

from feedrate import adapters, usercode
from feedrate.adapters import access
from feedrate.adapters.contract import Adapter, Task
from feedrate.adapters.loading import load_adapter
from feedrate.adapters.recut import recut
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.errors import FeedrateError, unknown
from feedrate.loader import arguments
from feedrate.loader.batch import Batch
from feedrate.loader.epochs import Epochs
from feedrate.loader.order import Position, Share
from feedrate.loader.samples import Samples
from feedrate.plugins import environments, registry
from feedrate.storage import locate
from feedrate.workloads.recipes import common_fields

_LAST_BATCH = ("even", "partial", "drop")


class _PluginLoader(Epochs):
    _can_reorder_share = False  # the library deals the samples out

    def __init__(
        self, adapter: Adapter, task: Task, settings: Mapping[str, Any], **sharing: Any
    ) -> None:
        super().__init__(len(task.samples), task.batch_size, **sharing)
        self.dataset, self._task = task.dataset, task
        self._adapter, self._settings = adapter, settings
        self._idle: list[tuple[Any, Any, ExitStack]] = []  # a feed, and what it would read next
        self.close = weakref.finalize(self, _close_all, self._idle)
        self._task_for(self._share(), 0)  # which checks the settings

    def _task_for(self, share: Share, epoch: int) -> Task:
        task = replace(self._task, cores=arguments.cores_of_rank(), first_epoch=epoch)
        task = replace(task, rank=share.rank, world_size=share.world_size)
        first = {name: values[0] for name, values in self._adapter.choices(task).items()}
        # A row's settings may have no use without shuffling, or with more ranks.
        known = first | self._adapter.choices(replace(self._task, access=access.SHUFFLED))
        for name in (name for name in self._settings if name not in known):
            raise ValueError(unknown("setting", name, known))
        return replace(task, settings={n: self._settings.get(n, v) for n, v in first.items()})

    def _batches(self, share: Share, start: Position) -> Generator[Batch, None, None]:
        """For any epoch but the next, the library's loader is built anew."""
        if start.batches:
            raise FeedrateError(
                "a plugin's loader cannot resume within an epoch. "
                "Resume from a checkpoint that was saved between two."
            )
        if not self._idle or self._idle[0][0] != (os.getpid(), share, start.epoch):
            _close_all(self._idle)
            stack, task = ExitStack(), self._task_for(share, start.epoch)
            self._idle.append((None, stack.enter_context(self._adapter.feed(task)), stack))
        _, feed, stack = self._idle.pop()  # a nested pass builds its own
        with stack:
            batches = recut(feed, share)
            yield from islice(batches, max(share.steps - 1, 0))
            # Now, as a loop that counts its steps does not ask for more.
            last = [*batches][: min(share.steps, 1)]
            _close_all(self._idle)
            self._idle.append(((os.getpid(), share, start.epoch + 1), feed, stack.pop_all()))
        yield from last


def _close_all(feeds: list[tuple[Any, Any, ExitStack]]) -> None:
    while feeds:
        feeds.pop()[2].close()


def plugin_loader(
    path: "str | os.PathLike[str]",
    loader: str,
    *,
    split: str | None = None,
    workload: str | None = None,
    function: str | None = None,
    batch_size: int = 128,
    shuffle: bool | None = None,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    last_batch: str = "even",
    settings: Mapping[str, Any] | None = None,
    view: Mapping[str, Any] | None = None,
) -> _PluginLoader:
    """`loader` and `settings` are those of a row. Each pass over the result is a new epoch."""
    if function and workload == "raw":
        raise ValueError('function needs the workload "train" or "eval"')
    if last_batch not in _LAST_BATCH:
        raise ValueError(unknown("last_batch", last_batch, _LAST_BATCH))
    arguments.at_least(1, batch_size=batch_size)
    workload, shuffle = arguments.for_split(split, workload, shuffle)
    manifest = Manifest.load(locate(path))
    if manifest.plugged:
        registry.plugin(manifest.format)  # or say that it is gone
    if reason := adapters.mismatch(manifest.format, loader):
        raise FeedrateError(f"{reason}.")
    if not (plugin := adapters.plugin_of(manifest.format, loader)):
        raise FeedrateError(f"{manifest.format} with {loader} needs no plugin. Use its loader.py.")
    environments.enter(plugin)  # before torch, as in a trial
    dataset = Dataset(manifest, manifest.find_split(split), checked=True)
    options = arguments.read_options(dataset, workload, bool(function), **view or {})
    task = Task(
        Samples(dataset, common_fields(manifest.schema, options, workload, bool(function))),
        workload,
        batch_size,
        seed,
        arguments.cores_of_rank(),
        access=access.SHUFFLED if shuffle else access.SEQUENTIAL,
        function=usercode.locate(function) if function else "",
    )
    return _PluginLoader(
        load_adapter(plugin.name),
        task,
        settings or {},
        rank=rank,
        world_size=world_size,
        last_batch=last_batch,
    )
