"""The `torch` column: its settings, and the `Spec` of a cell."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from feedrate.adapters.contract import BUFFER, REQUESTS, Feed, Settings, SpecAdapter, Task
from feedrate.adapters.on_demand import Requests
from feedrate.adapters.readers.choose import (
    array_libraries,
    container_of,
    is_sequential,
    is_users,
    reader_for,
    request_counts,
)
from feedrate.adapters.spec import Spec, fields_read
from feedrate.adapters.split import split_of
from feedrate.adapters.torch.loader import TorchLoader
from feedrate.adapters.window_split import WindowSplit
from feedrate.adapters.workers import shared_memory_shortage, worker_choices
from feedrate.dataset.manifest import Manifest
from feedrate.errors import Unsupported
from feedrate.workloads.backends import LIBRARY_DECODERS


def _libraries(task: Task) -> list[str]:
    """wids maps its shards, so it takes no compressed ones."""
    manifest = task.dataset.manifest
    if manifest.schema.tiling:
        return array_libraries(manifest)
    if container_of(manifest) != "tar":
        return []
    if manifest.compressed or is_users(manifest):
        return ["webdataset"]
    return ["webdataset", "wids"] if task.remote or task.whole else ["wids", "webdataset"]


def choices(task: Task) -> dict[str, list[Any]]:
    reader = reader_for(task.dataset.manifest, task.samples.fields)
    if task.on_demand:
        return {}
    settings: dict[str, list[Any]] = {"library": _libraries(task), **worker_choices(task)}
    settings[REQUESTS] = request_counts(task.dataset.manifest)
    if task.shuffle and is_sequential(reader):
        settings[BUFFER] = task.buffers(readers=task.cores)
    return {name: values for name, values in settings.items() if values}


def defaults(task: Task) -> Settings:
    usual = {"library": "webdataset", "workers": 0, "prefetch": 2, "scaled_decoding": False}
    usual[BUFFER] = task.buffer(1000)  # as in webdataset
    usual[REQUESTS] = 1
    usual |= {"library": "zarr"} if task.spec.windows else {}
    return {name: usual[name] for name in choices(task)}


def complete(manifest: Manifest, spec: Spec, on_demand: bool = False) -> Spec:
    library = spec.settings.get("library", "")
    reader = reader_for(manifest, fields_read(manifest, spec), library, on_demand)
    spec = replace(spec, split_class=WindowSplit if spec.windows else None)
    return replace(spec, reader=reader, decoder=LIBRARY_DECODERS[spec.workload.content])


def _on_demand(task: Task) -> Feed:
    manifest = task.dataset.manifest
    if container_of(manifest) in ("tar", "tfrecord") and manifest.compressed:
        raise Unsupported("its library reads a compressed shard only from the start")
    if is_users(manifest) and not task.spec.windows:
        raise Unsupported("without an index beside them, its library reads shards from the start")
    spec = complete(manifest, task.spec, on_demand=True)
    return Feed(Requests(task, spec.reader(split_of(spec)).samples))


@contextmanager
def feed_of(spec: Spec, task: Task) -> Iterator[Feed]:
    workers = task.settings["workers"]
    queue = workers * task.settings.get("prefetch", 2)
    note = shared_memory_shortage(task, queue) if workers else ""
    spec = replace(spec, shared_memory=not note)
    if task.batches < min(workers, task.cores) and not note:
        note = f"an epoch has work for only {task.batches} of its {workers} workers"
    with closing(TorchLoader(spec, task.rank, task.world_size, task.last_batch)) as loader:
        yield Feed(loader, queue + 1 if task.on_gpu else queue, note)


def feed(task: Task) -> AbstractContextManager[Feed]:
    if task.on_demand:
        return nullcontext(_on_demand(task))
    return feed_of(complete(task.dataset.manifest, task.spec), task)


ADAPTER = SpecAdapter(
    feed=feed,
    choices=choices,
    defaults=defaults,
    idle={"prefetch": ("workers", 0), BUFFER: ("library", "wids")},
    caching={"library": "wids"},
    complete=complete,
    loader=TorchLoader,
    feed_of=feed_of,
)
