"""The `dali` column: NVIDIA DALI on the CPU, with its native readers where it has them."""

import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from feedrate.errors import Unsupported, describe, some
from feedrate.loaders.contract import (
    BUFFER,
    CROP,
    NATIVE,
    READER,
    REQUESTS,
    STORED,
    Batch,
    Feed,
    Settings,
    Task,
)
from feedrate.loaders.dealing import request_choices
from feedrate.records.fields import LABEL
from feedrate.records.shards import part_of
from feedrate.workloads import crops

_NO_DECODER = {"gif", "avif"}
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


def choices(task: Task) -> dict[str, list[Any]]:
    _require_dali()
    from feedrate.loaders.dali_readers import READERS

    manifest = task.dataset.manifest
    if task.on_demand:
        raise Unsupported("DALI's readers stream, and cannot be asked for a sample")
    settings: dict[str, list[Any]] = {"threads": task.parallelism(), "prefetch": [2, 4]}
    if manifest.format in READERS and manifest.compressed:
        raise Unsupported("DALI reads no compressed shards")
    if task.remote:
        settings = request_choices(task) | settings
        if manifest.format in READERS:
            settings[READER] = ["external_source"]
    elif manifest.format in READERS:
        # Mapping pays for shards, and costs for each of many small files.
        mapped = manifest.format != "files"
        reading = {"mmap": [mapped, not mapped], "read_ahead": [False, True]}
        # What matters most is tried first, as the budget may end early.
        settings = reading | settings if task.workload == "raw" else settings | reading
    if task.shuffle and manifest.format != "files":
        settings[BUFFER] = task.buffers()
    return settings


def defaults(task: Task) -> Settings:
    """DALI has no default count of threads."""
    usual: Settings = {"threads": task.cores, "prefetch": 2, "mmap": True, "read_ahead": False}
    usual |= {BUFFER: task.buffer(1024), REQUESTS: 1}
    usual[READER] = NATIVE
    return {name: usual[name] for name in choices(task)}


def _refuse_undecodable_types(task: Task) -> None:
    """From the table, since the delivery check may cover only some shards."""
    dataset = task.dataset
    if task.workload == "raw" or not _NO_DECODER & set(dataset.manifest.schema.payloads[0].media):
        return
    rows = dataset.table.rows(dataset.start, dataset.start + dataset.manifest.splits[dataset.split])
    if names := sorted(row.name for row in rows if row.values["image"].media in _NO_DECODER):
        raise Unsupported(f"DALI cannot decode {some(names, 20)}")


def _augmented(task: Task, data: Any) -> list[Any]:
    """The pixels; then the crop's corner, its size and the flip."""
    from nvidia.dali import fn, math, types

    shape = fn.peek_image_shape(data)[:2]
    if task.workload == "train":
        area, aspect = list(crops.AREA), list(crops.ASPECT)
        corner, size = fn.random_crop_generator(shape, random_area=area, random_aspect_ratio=aspect)
        flip = fn.random.coin_flip()
    else:
        short = fn.cast(fn.reductions.min(shape), dtype=types.FLOAT)
        side = fn.cast(math.max(math.floor(short * crops.CENTRE_SHARE), 1.0), dtype=types.INT64)
        size = fn.stack(side, side)
        corner, flip = (shape - size) // 2, fn.random.coin_flip(probability=0.0)
    corner, size = fn.cast(corner, dtype=types.INT32), fn.cast(size, dtype=types.INT32)
    # This decodes only the crop, as `image_random_crop` does, and lets the check see which.
    pixels = fn.decoders.image_slice(data, start=corner, shape=size, axes=[0, 1], device="cpu")
    pixels = fn.resize(pixels, size=[crops.SIZE] * 2, interp_type=types.INTERP_LINEAR)
    return [
        fn.flip(pixels, horizontal=flip) if task.workload == "train" else pixels,
        corner,
        size,
        flip,
    ]


def _views(tensors: Any, count: int) -> list[memoryview]:
    sizes = tensors.shape()
    return [memoryview(tensors[i] if sizes[i][0] else b"").cast("B") for i in range(count)]


class _Feed:
    note = ""

    def __init__(self, task: Task, scratch: Path) -> None:
        from nvidia.dali import Pipeline

        from feedrate.loaders.dali_readers import reader

        self._task, self.queue = task, task.settings["prefetch"] + 1
        # Native readers pad an epoch's last batch, and decode the padding. Even batches, a little
        # smaller on a small dataset, leave almost none.
        self._size = -(-task.most // task.batches)
        self._epoch = -1
        task = replace(task, batch_size=self._size)
        # The dynamic executor gives its outputs away, so a batch stays valid without a copy.
        self._pipeline = Pipeline(
            self._size,
            task.settings["threads"],
            device_id=None,
            seed=(task.seed + task.rank) % 2**31,
            prefetch_queue_depth=task.settings["prefetch"],
            exec_dynamic=True,
        )
        with self._pipeline:
            self._reader = reader(task, scratch)
            outputs = [self._reader.data]
            if task.workload != "raw":
                pixels, *crop = _augmented(task, self._reader.data)
                outputs = [pixels, self._reader.data, *crop] if task.proof else [pixels]
            self._pipeline.set_outputs(self._reader.labels, *outputs)
        self._pipeline.build()

    def size(self, epoch: int) -> int:
        task = self._task
        if self._reader.size:
            return self._reader.size(epoch)
        return len(part_of(range(len(task.dataset)), task.rank, task.world_size))

    def __iter__(self) -> Iterator[Batch]:
        task, self._epoch = self._task, self._epoch + 1
        own = self.size(self._epoch)
        if self._epoch and task.remote and self._reader.size:
            with suppress(StopIteration):  # how DALI tells that its source has ended an epoch
                self._pipeline.run()
            self._pipeline.reset()
        # A native reader pads every rank's shard to the longest.
        for first in range(0, own if self._reader.size else task.most, self._size):
            labels, images, *proof = self._pipeline.run()
            if (count := min(self._size, own - first)) <= 0:
                continue
            batch: Batch = {}
            if task.dataset.labels is not None:
                batch[LABEL] = torch.from_numpy(self._reader.to_numbers(labels)[:count])
            if task.workload == "raw":
                batch["image"] = _views(images, count)
            else:
                batch["image"] = from_dlpack(images.as_tensor())[:count].permute(0, 3, 1, 2)
            if proof:
                corner, size, flip = (tensors.as_array()[:count].tolist() for tensors in proof[1:])
                batch[STORED] = _views(proof[0], count)
                batch[CROP] = [
                    crops.Crop(x, y, width, height, bool(flipped))
                    for (y, x), (height, width), flipped in zip(corner, size, flip, strict=True)
                ]
            yield batch

    def close(self) -> None:
        self._pipeline = None


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    _require_dali()
    _refuse_undecodable_types(task)
    with tempfile.TemporaryDirectory(prefix="feedrate-dali-") as scratch:
        result = _Feed(task, Path(scratch))
        try:
            yield result
        finally:
            result.close()


def undecodable(task: Task, beat: Callable[[], None]) -> list[str]:
    """DALI does not say which sample it failed on, so decode them one at a time."""
    from nvidia.dali import Pipeline, fn

    names, pipeline = [], None
    for index in range(len(task.dataset)):
        if pipeline is None:  # an error ends a pipeline
            pipeline = Pipeline(1, 1, device_id=None, prefetch_queue_depth=1)
            with pipeline:
                pipeline.set_outputs(_augmented(task, fn.external_source(name="data"))[0])
        record = task.dataset[index]
        beat()
        try:
            pipeline.run(data=[np.frombuffer(record["image"], np.uint8)])
        except (RuntimeError, ValueError):
            names.append(record["name"])
            pipeline = None
    return sorted(names)
