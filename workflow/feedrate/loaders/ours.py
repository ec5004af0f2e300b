"""`feedrate.Loader` and `feedrate.open` as the benchmark drives them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from feedrate.errors import Unsupported
from feedrate.formats import EXISTING
from feedrate.loaders import gathered
from feedrate.loaders.contract import BUFFER, DIRECT, GPU_DECODING, REQUESTS, Feed, Settings, Task
from feedrate.loaders.loader import Loader
from feedrate.loaders.on_demand import Requests
from feedrate.loaders.parsing import Sample
from feedrate.loaders.read_ahead import Windows, reads_direct
from feedrate.records.fields import LABEL
from feedrate.storage import AT_ONCE

IDLE = dict.fromkeys((BUFFER, REQUESTS), (DIRECT, False))


class Timed(Loader):
    note = ""

    def __init__(self, task: Task) -> None:
        # From S3 the index has to be fetched, which the other libraries do on the clock too.
        dataset = task.dataset.reopened() if task.remote else task.dataset
        super().__init__(
            dataset,
            task.batch_size,
            task.custom or task.workload,
            shuffle=task.shuffle,
            seed=task.seed,
            rank=task.rank,
            world_size=task.world_size,
            device=task.device,
            **task.settings,
            **vars(task.samples.view),
        )
        self._recipe.proof, self._recipe.with_scalars = task.proof, False
        self.queue = self._recipe.ahead * self._recipe.lot

    def size(self, epoch: int) -> int:
        return self._count


def choices(task: Task) -> dict[str, list[Any]]:
    manifest = task.dataset.manifest
    if manifest.format == EXISTING and manifest.compressed:
        raise Unsupported(
            "it reads by offset, and these shards can be inflated only from the start"
        )
    if task.on_demand:
        return {}
    threads = task.parallelism()
    settings: dict[str, list[Any]] = {"threads": threads, "prefetch": [2, 4]}
    if not (decodes := task.workload != "raw" and bool(task.work().step)):
        threads.append(max(1, task.cores // 2))
    elif task.scales:
        settings["scaled_decoding"] = [True]
        if task.on_gpu and find_spec("torchvision"):
            settings[GPU_DECODING] = [None, 0.0, 0.4, 1.0]
    if task.remote:
        settings = {REQUESTS: [AT_ONCE, 2 * AT_ONCE, AT_ONCE // 2]} | settings
    if direct := task.cold and reads_direct(task.samples):
        # Where decoding is the limit it gains nothing, and a full shuffle is then better.
        settings = {DIRECT: [not decodes, decodes], REQUESTS: [4, AT_ONCE], **settings}
    if task.shuffle:
        usual = Windows.choose(task.samples, task.batch_size, True, None, AT_ONCE, direct)
        if usual.size:  # on a disk, no larger than the others' buffers may be
            settings[BUFFER] = [usual.size if task.remote else task.buffer(usual.size)]
    return settings


def defaults(task: Task) -> Settings:
    usual = {name: values[0] for name, values in choices(task).items()}
    return usual | ({DIRECT: False} if DIRECT in usual else {})


def prepare(task: Task) -> None:
    """The fork server leaves torchvision out, as what it imports may start CUDA."""
    if task.settings.get(GPU_DECODING, 0) != 0:
        with suppress(Exception):  # the loader will meet the same, and knows what to do
            import_module("torchvision.io")


class _Opened:
    def __init__(self, task: Task) -> None:
        self._dataset, self._fields = task.dataset, task.samples.fields

    def __getitem__(self, index: int) -> Sample:
        record = self._dataset[index]
        parts = [f.to_bytes(record[f.name]) if f.name in record else None for f in self._fields]
        return parts, -1 if self._dataset.labels is None else record.get(LABEL, -1)


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    if not task.on_demand:
        yield Timed(task)
        return
    samples = gathered.by_index(task, _Opened(task))
    yield Requests(task, lambda request: [samples[index] for index in request])
