"""A plugin's loader as a `contract.Adapter`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import console
from feedrate.adapters.contract import BUFFER, Adapter, Feed, Settings, Task
from feedrate.adapters.plugin.batches import PROOF_KEYS, Batches
from feedrate.adapters.plugin.task import decoded_image, plugins_task
from feedrate.adapters.workers import shared_memory_shortage
from feedrate.errors import Unsupported
from feedrate.loader.batch import Batch
from feedrate.loader.processes import Processes
from feedrate.plugins import environments, interface
from feedrate.plugins.registry import Plugin
from feedrate.storage import S3Path
from feedrate.storage.libraries import export_server
from feedrate.workloads.function import UserFunction
from feedrate.workloads.transforms.library import PythonTransform


def _as_pixels(task: Task) -> int:
    pixels = task.dataset.pixel_checksums
    return 0 if pixels is None else int(np.count_nonzero(pixels))


class _Finished:
    def __init__(self, loader: Any, batches: Batches) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batches.finished, self._loader)

    def close(self) -> None:
        loader, self._loader = self._loader, None  # a DataLoader's workers end with it
        getattr(loader, "close", lambda: None)()


def _limit(plugin: Plugin, task: Task) -> str:
    if task.on_gpu:
        return "it is measured only on the CPU"
    if task.on_demand:
        return "it is measured only on whole epochs"
    if task.samples.frames:
        return "it is not measured on clips"
    if task.remote and not plugin.reads_s3:
        return "it does not read from S3"
    if task.workload == "raw" and _as_pixels(task):
        return "it stores some images as pixels, so it has not the bytes to give"
    taken = [field.name for field in task.samples.fields if field.key in PROOF_KEYS]
    return f"it cannot be checked beside a field named {taken[0]}" if taken else ""


@contextmanager
def _given(
    plugin: Plugin, task: Task, shared: bool = False, processes: Processes | None = None
) -> Iterator[tuple[interface.Task, Batches]]:
    if limit := _limit(plugin, task):
        raise Unsupported(limit)
    if isinstance(folder := task.dataset.manifest.folder, S3Path):
        export_server(folder)
    environments.import_libraries(plugin)
    batches = Batches(task, decoded_image(task), shared, processes)
    with tempfile.TemporaryDirectory(prefix="feedrate-", ignore_cleanup_errors=True) as scratch:
        yield plugins_task(task, Path(scratch), batches.collate), batches


def _choices(plugin: Plugin, task: Task) -> dict[str, list[Any]]:
    with _given(plugin, task) as (given, _):
        own = getattr(plugin.module, "choices", None)
        found = dict(own(given) if own else given.data_loader_choices)
    if BUFFER in found:
        found[BUFFER] = [*dict.fromkeys(map(task.buffer, found[BUFFER]))]
    return found


def _defaults(plugin: Plugin, task: Task) -> Settings:
    usual = {"workers": 0, "scaled_decoding": False} | getattr(plugin.module, "DEFAULTS", {})
    found = {name: usual.get(name, values[0]) for name, values in _choices(plugin, task).items()}
    return found | ({BUFFER: task.buffer(found[BUFFER])} if found.get(BUFFER) else {})


def _prepare(plugin: Plugin, task: Task) -> None:
    if own := getattr(plugin.module, "prepare", None):
        with _given(plugin, task) as (given, _):
            own(given)


@contextmanager
def _feed(plugin: Plugin, task: Task) -> Iterator[Feed]:
    workers, prefetch = task.settings.get("workers"), task.settings.get("prefetch") or 2
    queue = max(prefetch, 1) * (1 if workers is None else workers)
    shortage = shared_memory_shortage(task, queue) if workers else ""
    with ExitStack() as stack:
        processes = None
        if workers is None and (task.custom or task.transforms):
            count = task.settings.get("threads", task.cores)
            decoder = (PythonTransform if task.transforms else UserFunction)(task.work)
            processes = stack.enter_context(closing(Processes(decoder, count)))
        shared = bool(workers and not shortage)
        given, batches = stack.enter_context(_given(plugin, task, shared, processes))
        notes = [shortage, _remark(plugin, task)]
        loader = plugin.module.loader(given)
        queue = getattr(loader, "queue", queue)
        finished = stack.enter_context(closing(_Finished(loader, batches)))
        del loader
        yield Feed(finished, queue, "; ".join(filter(None, notes)))


def _remark(plugin: Plugin, task: Task) -> str:
    if count := _as_pixels(task):
        images = console.counted(count, "image")
        return f"it stores {images} decoded, so their pixels were checked and not their bytes"
    return (
        "it copies the shards to this node"
        if task.remote and getattr(plugin.module, "CACHES", False)
        else ""
    )


def plugin_adapter(plugin: Plugin) -> Adapter:
    return Adapter(
        feed=partial(_feed, plugin),
        choices=partial(_choices, plugin),
        defaults=partial(_defaults, plugin),
        prepare=partial(_prepare, plugin),
        idle={"prefetch": ("workers", 0)} | getattr(plugin.module, "IDLE", {}),
        always_caches=getattr(plugin.module, "CACHES", False),
    )
