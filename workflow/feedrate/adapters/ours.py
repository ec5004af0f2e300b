"""`feedrate.Loader` and `feedrate.open` as the benchmark drives them."""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from feedrate.adapters.contract import (
    BUFFER,
    DIRECT,
    GPU_DECODING,
    REQUESTS,
    Adapter,
    Feed,
    Settings,
    Task,
)
from feedrate.adapters.on_demand import Requests
from feedrate.adapters.readers.choose import request_counts
from feedrate.errors import Unsupported
from feedrate.formats import spec_of
from feedrate.loader.loader import Loader
from feedrate.loader.read_ahead import Windows, is_large, reads_direct
from feedrate.loader.samples import Samples
from feedrate.loader.window_samples import samples_of
from feedrate.records.windows import ReadOptions
from feedrate.storage import AT_ONCE
from feedrate.workloads.blobs import by_clip
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.recipes import loader_arguments

CACHE = "cache"


class TimedLoader(Loader):
    """The diagnosis puts other `samples` in place of the storage, and another `decoder`."""

    def __init__(
        self, task: Task, samples: Samples | None = None, decoder: Decoder | None = None
    ) -> None:
        self._subset = task.samples.subset
        # From S3 the index has to be fetched, which the other libraries do on the clock too.
        dataset = task.dataset.reopened() if task.remote else task.dataset
        schema, custom = dataset.manifest.schema, bool(task.custom)
        options = loader_arguments(schema, task.samples.view, task.workload, custom)
        if (settings := {**task.settings}).get(CACHE):
            self._scratch = TemporaryDirectory(prefix="cache-")
            settings[CACHE] = self._scratch.name
        super().__init__(
            dataset,
            task.batch_size,
            task.custom or task.workload,
            shuffle=task.shuffle,
            seed=task.seed,
            rank=task.rank,
            world_size=task.world_size,
            last_batch=task.last_batch,
            device=task.device,
            **settings,
            **options,
        )
        if samples:
            self._samples, self._windows = samples, Windows()
        self._decoder = decoder or self._decoder
        self._plan.proof, self._plan.with_scalars = task.proof, False

    def _samples_of(self, options: ReadOptions) -> Samples:
        return samples_of(self.dataset, options, self._subset)

    def feed(self) -> Feed:
        return Feed(self, queue=self._plan.ahead * self._plan.group)


def _is_large(task: Task) -> bool:
    """All that the exported loader will read, and not only the trial's part."""
    count = task.dataset.manifest.splits[task.dataset.split]
    return is_large(task.samples, sys.maxsize if task.whole else count)


def choices(task: Task) -> dict[str, list[Any]]:
    manifest = task.dataset.manifest
    if spec_of(manifest.format).users_shards and manifest.compressed:
        raise Unsupported(
            "it reads by offset, and these shards can be inflated only from the start"
        )
    if task.on_demand:
        return {}
    threads = task.parallelism()
    settings: dict[str, list[Any]] = {"threads": threads, "prefetch": [2, 4]}
    if not (decodes := bool(task.work.decoded)):
        threads.append(max(1, task.cores // 2))
    elif task.scales or (task.transforms and task.work.decoded[0].kind == "bytes"):
        settings["scaled_decoding"] = [True]
        if task.scales and task.on_gpu and find_spec("torchvision"):
            settings[GPU_DECODING] = [None, 0.0, 0.4, 1.0]
    if task.remote and not task.spec.windows:
        settings = {REQUESTS: [AT_ONCE, 2 * AT_ONCE, AT_ONCE // 2]} | settings
    if manifest.in_database:
        arrival = {"in_order": [True, False]} if task.shuffle else {}
        return {REQUESTS: request_counts(manifest), **settings, **arrival}
    if direct := task.cold and reads_direct(task.samples):
        # Where decoding is the limit a full shuffle is better, unless a full page cache costs CPU.
        gains, requests = task.whole or not decodes, [AT_ONCE, 4] if task.whole else [4, AT_ONCE]
        settings = {DIRECT: [gains, not gains], REQUESTS: requests, **settings}
    elif _is_large(task):
        settings[DIRECT] = [False]
    if task.shuffle:
        usual = Windows.choose(task.samples, task.batch_size, True, None, AT_ONCE, direct)
        if usual.size:  # on a disk, no larger than the others' buffers may be
            settings[BUFFER] = [usual.size if task.remote else task.buffer(usual.size)]
    return settings


def defaults(task: Task) -> Settings:
    usual = {name: values[0] for name, values in choices(task).items()}
    if DIRECT not in usual:
        return usual
    if not _is_large(task) or not (task.shuffle or task.whole):
        return usual | {DIRECT: False}
    size = Windows.choose(task.samples, task.batch_size, True, None, AT_ONCE, large=True).size
    buffer = {BUFFER: task.buffer(size)} if task.shuffle else {}
    return usual | {DIRECT: task.whole or None, REQUESTS: AT_ONCE} | buffer


def prepare(task: Task) -> None:
    """The fork server leaves torchvision out, as what it imports may start CUDA."""
    if task.settings.get(GPU_DECODING, 0) != 0:
        with suppress(Exception):  # the loader will meet the same, and knows what to do
            import_module("torchvision.io")


def _read_by_index(samples: Samples, start: int, stop: int) -> list[Any]:
    if samples.dataset.manifest.schema.tiling:
        return [samples.read(field, np.arange(start, stop), None, True) for field in samples.fields]
    records = [
        samples.dataset[number] for number in samples.records(np.arange(start, stop)).tolist()
    ]
    columns = (
        [field.to_bytes(own[field.name]) if field.name in own else None for own in records]
        for field in samples.fields
    )
    return [by_clip(column, samples.frames) for column in columns]


def feed(task: Task) -> AbstractContextManager[Feed]:
    if task.on_demand:
        return nullcontext(Feed(Requests(task, partial(_read_by_index, task.samples))))
    if task.spec.windows and task.settings.get(CACHE):
        raise Unsupported("it keeps no cache of tiles")
    return nullcontext(TimedLoader(task).feed())


_IDLE = dict.fromkeys((BUFFER, REQUESTS), (DIRECT, False))
ADAPTER = Adapter(
    feed=feed,
    choices=choices,
    defaults=defaults,
    prepare=prepare,
    idle=_IDLE,
    caching={CACHE: True},
)
