"""The `dali` column: NVIDIA DALI, with its native readers where it has them."""

import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from feedrate.errors import Unsupported, describe
from feedrate.loaders import CPU, gpu, streams
from feedrate.loaders.contract import (
    BUFFER,
    CHOSEN,
    EACH_EPOCH,
    HARDWARE_LOAD,
    NATIVE,
    READER,
    REQUESTS,
    SMOOTH_CHROMA,
    STORED,
    Batch,
    Feed,
    Settings,
    Task,
)
from feedrate.loaders.dealing import request_choices
from feedrate.loaders.parsing import Sample, container
from feedrate.records.fields import LABEL, Field
from feedrate.records.shards import part_of
from feedrate.workloads.arrays import pass_on
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.clips import Clips
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.raw import Blobs, by_clip
from feedrate.workloads.sound import Sound

if TYPE_CHECKING:
    from feedrate.loaders.dali_steps import Graph

IDLE = {REQUESTS: (READER, NATIVE)}


def _require_dali() -> None:
    try:
        import nvidia.dali.fn  # noqa: F401
    except ModuleNotFoundError:
        if platform.system() != "Linux":
            raise Unsupported(f"DALI has no build for {platform.system()}") from None
        raise Unsupported("DALI is not installed: pip install nvidia-dali-cuda120") from None
    except (ImportError, OSError) as error:
        raise Unsupported(f"DALI does not load here: {describe(error)}") from None


def _has_reader(task: Task) -> bool:
    from feedrate.loaders.dali_readers import READERS, obstacle

    return container(task.dataset.manifest) in READERS and not obstacle(task)


def choices(task: Task) -> dict[str, list[Any]]:
    _require_dali()
    from feedrate.loaders.dali_readers import READERS

    manifest, native = task.dataset.manifest, _has_reader(task)
    if task.on_demand:
        raise Unsupported("DALI's readers stream, and cannot be asked for a sample")
    if task.custom:
        raise Unsupported("DALI runs its own operators, and not a Python function as the workload")
    if container(manifest) in READERS and manifest.compressed:
        raise Unsupported("DALI reads no compressed shards")
    if not native and (limit := streams.limit_of(manifest)):
        raise Unsupported(limit)
    settings: dict[str, list[Any]] = {"threads": task.parallelism(), "prefetch": [2, 4]}
    if task.remote:
        settings = request_choices(task) | settings
        if native:
            settings[READER] = ["external_source"]
    elif native:
        # Mapping pays for shards, and costs for each of many small files.
        mapped = manifest.format != "files"
        reading = {"mmap": [mapped, not mapped], "read_ahead": [False, True]}
        # What matters most is tried first, as the budget may end early.
        settings = reading | settings if task.workload == "raw" else settings | reading
    if task.shuffle and manifest.format != "files" and (native or streams.is_stream(manifest)):
        settings[BUFFER] = task.buffers()
    if task.remote or (task.cold and not native):
        settings[EACH_EPOCH] = [True]
    if task.on_gpu and isinstance(task.work().step, Pictures | Clips):
        settings |= {HARDWARE_LOAD: [0.65, 0.9, 0.3], SMOOTH_CHROMA: [False]}
    return settings


def defaults(task: Task) -> Settings:
    """DALI has no default count of threads."""
    usual: Settings = {"threads": task.cores, "prefetch": 2, "mmap": True, "read_ahead": False}
    usual |= {BUFFER: task.buffer(1024), REQUESTS: 1, READER: NATIVE, EACH_EPOCH: True}
    usual |= {HARDWARE_LOAD: 0.65, SMOOTH_CHROMA: False}
    return {name: usual[name] for name in choices(task)}


def _graph(task: Task) -> "Graph | None":
    from feedrate.loaders.dali_clips import ClipGraph
    from feedrate.loaders.dali_steps import PictureGraph, SoundGraph, refuse_undecodable

    if task.workload == "raw" or not (step := task.work().step):
        return None
    refuse_undecodable(task, step.fields)
    graphs: dict[type, Any] = {Pictures: PictureGraph, Sound: SoundGraph, Clips: ClipGraph}
    return graphs[type(step)](task, step)


def arrays_of(field: Field, stored: Any, count: int, frames: int) -> torch.Tensor:
    """A view of the stored bytes of arrays of one shape, wherever they are."""
    dtype = torch.from_numpy(np.empty(0, field.stored_dtype)).dtype
    rows = from_dlpack(stored.as_tensor())[: count * (frames or 1)]
    return rows.view(dtype).view(count, *[frames] * bool(frames), *(field.shape or ()))


class _Feed:
    def __init__(self, task: Task, scratch: Path, held: Iterator[Sample] | None) -> None:
        from nvidia.dali import Pipeline

        from feedrate.loaders import dali_readers, dali_source, dali_steps

        self._task, self.queue = task, task.settings["prefetch"] + 1
        self._endless = held is not None
        self._work, self._graph, self._epoch = task.work(), _graph(task), -1
        # Native readers pad an epoch's last batch, and decode the padding. Even batches, a little
        # smaller on a small dataset, leave almost none.
        self._size = -(-task.most // task.batches)
        even = replace(task, batch_size=self._size)
        self._stored = fields = task.samples.fields  # those that leave the pipeline undecoded
        if self._graph and not task.proof:
            self._stored = (*(fields[p] for p in self._work.passed_on), *self._graph.reads)
        has_one = container(task.dataset.manifest) in dali_readers.READERS
        obstacle = dali_readers.obstacle(task) if has_one else "it has no reader"
        self.note = f"fed from Python: {obstacle}" if has_one and obstacle else ""
        # The dynamic executor gives its outputs away, so a batch stays valid without a copy.
        options = {
            "batch_size": self._size * (task.samples.frames or 1),
            "num_threads": task.settings["threads"],
            "device_id": torch.device(task.device).index,
            "seed": (task.seed + task.rank) % 2**31,
            "prefetch_queue_depth": task.settings["prefetch"],
            "exec_dynamic": True,
        }

        def read() -> tuple[Any, list[Any]]:
            if not (obstacle or held) and task.settings.get(READER, NATIVE) == NATIVE:
                self._reader = dali_readers.native(even, scratch)
            else:
                self._reader = dali_source.external(even, getattr(self._graph, "draw", None), held)
            passed = (fields[place] for place in self._work.passed_on if task.on_gpu)
            dense = (field for field in passed if field.fixed_size and not field.optional)
            self._copied = [field for field in dense if field not in self._reader.parsed]
            self._stored = tuple(f for f in self._stored if task.proof or f not in self._copied)
            stored = [self._reader.data[field] for field in self._stored]
            copied = [self._reader.data[field].gpu() for field in self._copied]
            return self._reader, [self._reader.labels, *stored, *copied]

        step = self._work.step
        if self._graph and step and step.fields[0].optional and not task.samples.frames:
            self._pipeline = dali_steps.conditional(options, read, step.fields[0], self._graph)
        else:
            with Pipeline(**options) as self._pipeline:
                reader, outputs = read()
                decoded = self._graph.outputs(reader.data) if self._graph else []
                self._pipeline.set_outputs(*outputs, *decoded)

    def _run(self) -> Any:
        """On the consumer's stream, which then waits for the outputs, and frees them in turn."""
        stream = torch.cuda.current_stream(self._task.device) if self._task.on_gpu else None
        return self._pipeline.run(stream)

    def size(self, epoch: int) -> int:
        task = self._task
        if self._reader.size:
            return self._reader.size(epoch)
        return len(part_of(range(len(task.samples)), task.rank, task.world_size))

    def __iter__(self) -> Iterator[Batch]:
        task, self._epoch = self._task, self._epoch + 1
        own = self.size(self._epoch)
        while self._endless:
            yield self._batch(self._run(), self._size)
        if self._epoch and task.settings.get(EACH_EPOCH) and self._reader.size:
            with suppress(StopIteration):  # how DALI tells that its source has ended an epoch
                self._run()
            self._pipeline.reset()
        # A native reader pads every rank's shard to the longest.
        for first in range(0, own if self._reader.size else task.most, self._size):
            outputs = self._run()
            if (count := min(self._size, own - first)) > 0:
                yield self._batch(outputs, count)

    def _column(self, field: Field, tensors: Any, count: int, absent: list[int] | None) -> Any:
        frames = self._work.frames
        count *= frames or 1
        if field in self._reader.parsed:
            return [np.array(tensors[n]) for n in range(count)]
        if field.fixed_size and not field.optional:
            memory = tensors.as_array()[:count].reshape(-1)
            return by_clip(Blobs(memory, np.full(count, field.fixed_size)), frames)
        sizes = tensors.shape()
        views: list[Any] = [
            memoryview(tensors[n] if sizes[n][0] else b"").cast("B") for n in range(count)
        ]
        if absent is None and field.optional:
            absent = [n for n in range(count) if not sizes[n][0]]
        for position in absent or ():
            views[position] = None
        return by_clip(views, frames)

    def _batch(self, outputs: Any, count: int) -> Batch:
        task, work, (labels, *outputs) = self._task, self._work, outputs
        absences = self._reader.absences
        absent = dict(zip(work.fields, absences.popleft(), strict=True)) if absences else {}
        columns = {
            field: self._column(field, tensors, count, absent.get(field))
            for field, tensors in zip(self._stored, outputs, strict=False)
        }
        batch: Batch = {}
        if task.dataset.labels is not None:
            batch[LABEL] = torch.from_numpy(self._reader.to_numbers(labels)[:count])
        if task.workload == "raw":
            return batch | {field.name: column for field, column in columns.items()}
        out, chosen = Assembly(count), list[Any]([None] * count)
        made = iter(outputs[len(columns) :])
        for field in self._copied:
            batch[field.name] = arrays_of(field, next(made), count, work.frames)
        if self._graph:
            decoded, chosen = self._graph.finish([*made], count, columns, out)
            batch |= decoded
        for field in (work.fields[place] for place in work.passed_on):
            if field not in self._copied:
                pass_on(field, columns[field], 0, work.frames, out)
        if task.proof:
            batch |= {STORED: [*zip(*columns.values(), strict=True)], CHOSEN: chosen}
        batch |= work.batch(out.outputs())
        # Labels, boxes and ragged arrays are finished in Python, so DALI cannot copy them.
        return gpu.copied(batch, task.device) if task.on_gpu else batch

    def close(self) -> None:
        self._pipeline = None


@contextmanager
def feed(task: Task, held: Iterator[Sample] | None = None) -> Iterator[Feed]:
    """With `held`, it decodes those samples without end, and reads nothing."""
    _require_dali()
    with tempfile.TemporaryDirectory(prefix="feedrate-dali-") as scratch:
        result = _Feed(task, Path(scratch), held)
        try:
            result._pipeline.build()
            yield result
        finally:
            result.close()


def undecodable(task: Task, beat: Callable[[], None]) -> list[str]:
    """DALI does not say which sample it failed on, so decode them one at a time."""
    from nvidia.dali import Pipeline, fn

    task = replace(task, device=CPU)
    step, graph, names, pipeline = task.work().step, _graph(task), list[str](), None
    if not graph or not step or isinstance(step, Clips):
        return names
    field = step.fields[0]
    for index in range(len(task.dataset)):
        if pipeline is None:  # an error ends a pipeline
            pipeline = Pipeline(1, 1, device_id=None, prefetch_queue_depth=1)
            with pipeline:
                pipeline.set_outputs(graph.outputs({field: fn.external_source(name="data")})[0])
        record = task.dataset[index]
        beat()
        if field.name not in record:
            continue
        try:
            pipeline.run(data=[np.frombuffer(record[field.name], np.uint8)])
        except (RuntimeError, ValueError):
            names.append(record["name"])
            pipeline = None
    return sorted(names)
