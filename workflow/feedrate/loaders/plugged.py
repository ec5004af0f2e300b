"""A plugin's loader as a `contract.Adapter`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import console
from feedrate.errors import Unsupported
from feedrate.loaders.contract import BUFFER, Batch, Feed, Settings, Task
from feedrate.loaders.plugged_batches import PROOF_KEYS, Batches
from feedrate.loaders.plugged_task import decoded_image, plugins_task
from feedrate.loaders.workers import shared_memory_shortage
from feedrate.plugins import environments, interface
from feedrate.plugins.registry import Plugin
from feedrate.storage import S3Path
from feedrate.storage.libraries import export_server

_SCALED = "scaled_decoding"


def _as_pixels(task: Task) -> int:
    pixels = task.dataset.pixel_checksums
    return 0 if pixels is None else int(np.count_nonzero(pixels))


class _Feed:
    def __init__(self, task: Task, loader: Any, batches: Batches, queue: int, note: str) -> None:
        self._task, self._loader, self._batches = task, loader, batches
        self.queue, self.note = queue, note

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batches.finished, self._loader)

    def size(self, epoch: int) -> int:
        return self._task.own

    def close(self) -> None:
        loader, self._loader = self._loader, None  # a DataLoader's workers end with it
        getattr(loader, "close", lambda: None)()


@dataclass(frozen=True)
class Plugged:
    plugin: Plugin

    @property
    def IDLE(self) -> dict[str, tuple[str, Any]]:
        return {"prefetch": ("workers", 0)} | getattr(self.plugin.module, "IDLE", {})

    @property
    def ALWAYS_CACHES(self) -> bool:
        return getattr(self.plugin.module, "CACHES", False)

    def _limit(self, task: Task) -> str:
        if task.on_gpu:
            return "it is measured only on the CPU"
        if task.on_demand:
            return "it is measured only on whole epochs"
        if task.samples.frames:
            return "it is not measured on clips"
        if task.remote and not self.plugin.reads_s3:
            return "it does not read from S3"
        if task.workload == "raw" and _as_pixels(task):
            return "it stores some images as pixels, so it has not the bytes to give"
        taken = [field.name for field in task.samples.fields if field.key in PROOF_KEYS]
        return f"it cannot be checked beside a field named {taken[0]}" if taken else ""

    @contextmanager
    def _given(self, task: Task, shared: bool = False) -> Iterator[tuple[interface.Task, Batches]]:
        if limit := self._limit(task):
            raise Unsupported(limit)
        if isinstance(folder := task.dataset.manifest.folder, S3Path):
            export_server(folder)
        environments.import_libraries(self.plugin)
        batches = Batches(task, decoded_image(task), shared)
        with tempfile.TemporaryDirectory(prefix="feedrate-", ignore_cleanup_errors=True) as scratch:
            yield plugins_task(task, Path(scratch), batches.collate), batches

    def choices(self, task: Task) -> dict[str, list[Any]]:
        with self._given(task) as (given, _):
            own = getattr(self.plugin.module, "choices", None)
            found = dict(own(given) if own else given.data_loader_choices)
        if BUFFER in found:
            found[BUFFER] = [*dict.fromkeys(map(task.buffer, found[BUFFER]))]
        return found

    def defaults(self, task: Task) -> Settings:
        usual = {"workers": 0, _SCALED: False} | getattr(self.plugin.module, "DEFAULTS", {})
        found = {name: usual.get(name, values[0]) for name, values in self.choices(task).items()}
        return found | ({BUFFER: task.buffer(found[BUFFER])} if found.get(BUFFER) else {})

    def prepare(self, task: Task) -> None:
        if own := getattr(self.plugin.module, "prepare", None):
            with self._given(task) as (given, _):
                own(given)

    @contextmanager
    def feed(self, task: Task) -> Iterator[Feed]:
        workers, prefetch = task.settings.get("workers"), task.settings.get("prefetch") or 2
        queue = max(prefetch, 1) * (1 if workers is None else workers)
        shortage = shared_memory_shortage(task, queue) if workers else ""
        with ExitStack() as stack:
            given, batches = stack.enter_context(self._given(task, bool(workers and not shortage)))
            notes = [shortage, self._remark(task)]
            loader = self.plugin.module.loader(given)
            queue = getattr(loader, "queue", queue)
            feed = _Feed(task, loader, batches, queue, "; ".join(filter(None, notes)))
            del loader
            stack.callback(feed.close)
            yield feed

    def _remark(self, task: Task) -> str:
        if count := _as_pixels(task):
            images = console.counted(count, "image")
            return f"it stores {images} decoded, so their pixels were checked and not their bytes"
        return "it copies the shards to this node" * (task.remote and self.ALWAYS_CACHES)
