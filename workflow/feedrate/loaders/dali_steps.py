"""The workloads in DALI's operators: for each kind of step, its graph and its part of a batch."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from nvidia.dali import fn, math, types
from torch.utils.dlpack import from_dlpack

from feedrate.errors import Unsupported, some
from feedrate.loaders.contract import Batch, Task
from feedrate.records.fields import Field
from feedrate.workloads import crops
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.sound import Sound

_NO_DECODER = {"gif", "avif", "mp3"}


class Graph(Protocol):
    reads: Sequence[Field]  # the fields whose stored bytes `finish` needs

    def outputs(self, data: dict[Field, Any]) -> list[Any]: ...

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        """Its tensors, and for the check what was chosen for each sample."""


def refuse_undecodable(task: Task, fields: Sequence[Field], whole_samples: bool = False) -> None:
    """From the table, since the delivery check may cover only some shards."""
    dataset = task.dataset
    stop = dataset.start + dataset.manifest.splits[dataset.split]
    for field in fields:
        if field.optional and not whole_samples:
            raise Unsupported(f"DALI's decoders take no sample that lacks its {field.name}")
        if _NO_DECODER & {*field.media}:
            rows = (
                (r.name, r.values.get(field.name)) for r in dataset.table.rows(dataset.start, stop)
            )
            if names := sorted(name for name, own in rows if own and own.media in _NO_DECODER):
                raise Unsupported(f"DALI cannot decode {some(names, 20)}")


class PictureGraph:
    def __init__(self, task: Task, step: Pictures) -> None:
        self._train, self._step, self.reads = task.workload == "train", step, step.fields[1:]
        self._with_crops = task.proof or bool(self.reads)

    def outputs(self, data: dict[Field, Any]) -> list[Any]:
        """The pixels; then the crop's corner, its size and the flip."""
        encoded = data[self._step.fields[0]]
        shape = fn.peek_image_shape(encoded)[:2]
        if self._train:
            area, aspect = list(crops.AREA), list(crops.ASPECT)
            corner, size = fn.random_crop_generator(
                shape, random_area=area, random_aspect_ratio=aspect
            )
            flip = fn.random.coin_flip()
        else:
            short = fn.cast(fn.reductions.min(shape), dtype=types.FLOAT)
            side = fn.cast(math.max(math.floor(short * crops.CENTRE_SHARE), 1.0), dtype=types.INT64)
            size = fn.stack(side, side)
            corner, flip = (shape - size) // 2, fn.random.coin_flip(probability=0.0)
        corner, size = fn.cast(corner, dtype=types.INT32), fn.cast(size, dtype=types.INT32)
        # This decodes only the crop, as `image_random_crop` does, and lets the check see which.
        pixels = fn.decoders.image_slice(
            encoded, start=corner, shape=size, axes=[0, 1], device="cpu"
        )
        pixels = fn.resize(pixels, size=[crops.SIZE] * 2, interp_type=types.INTERP_LINEAR)
        pixels = fn.flip(pixels, horizontal=flip) if self._train else pixels
        return [pixels, corner, size, flip] if self._with_crops else [pixels]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        pixels = from_dlpack(outputs[0].as_tensor())[:count].permute(0, 3, 1, 2)
        drawn = zip(*(tensors.as_array()[:count].tolist() for tensors in outputs[1:]), strict=True)
        chosen = [crops.Crop(x, y, w, h, bool(flip)) for (y, x), (h, w), flip in drawn]
        for position, crop in enumerate(chosen if self.reads else ()):
            self._step.move_boxes([columns[f][position] for f in self.reads], crop, position, out)
        return {self._step.fields[0].name: pixels}, chosen


class SoundGraph:
    reads = ()

    def __init__(self, task: Task, step: Sound) -> None:
        self._train, self._step = task.workload == "train", step

    def outputs(self, data: dict[Field, Any]) -> list[Any]:
        step = self._step
        wave, _ = fn.decoders.audio(data[step.fields[0]], sample_rate=step.rate, downmix=True)
        spare = math.max(wave.shape()[0] - step.length, 0)
        start = spare // 2
        if self._train:
            drawn = math.floor(fn.random.uniform(range=[0, 1]) * (spare + 1))
            start = math.min(fn.cast(drawn, dtype=types.INT64), spare)
        start = fn.cast(fn.stack(start), dtype=types.INT32)
        piece = fn.slice(
            wave, start=start, shape=[step.length], axes=[0], out_of_bounds_policy="pad"
        )
        return [piece, start]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        waves: torch.Tensor = from_dlpack(outputs[0].as_tensor())[:count]
        return {self._step.fields[0].name: waves}, np.ravel(outputs[1].as_array())[:count].tolist()
