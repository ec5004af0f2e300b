"""The workloads in DALI's operators: for each kind of step, its graph and its part of a batch."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from nvidia.dali import fn, math, pipeline_def, types
from nvidia.dali.pipeline import do_not_convert
from torch.utils.dlpack import from_dlpack

from feedrate.errors import Unsupported, some
from feedrate.loaders.contract import HARDWARE_LOAD, SMOOTH_CHROMA, Batch, Task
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


def refuse_undecodable(task: Task, fields: Sequence[Field]) -> None:
    """From the table, since the delivery check may cover only some shards."""
    dataset = task.dataset
    stop = dataset.start + dataset.manifest.splits[dataset.split]
    for field in fields:
        if _NO_DECODER & {*field.media}:
            rows = (
                (r.name, r.values.get(field.name)) for r in dataset.table.rows(dataset.start, stop)
            )
            if names := sorted(name for name, own in rows if own and own.media in _NO_DECODER):
                raise Unsupported(f"DALI cannot decode {some(names, 20)}")


def _where_present(encoded: Any, decode: Any, blanks: Any) -> Any:
    if encoded.shape()[0] > 0:  # noqa: SIM108
        outputs = decode(encoded)
    else:
        outputs = blanks()
    return outputs


def conditional(options: dict[str, Any], read: Any, field: Field, graph: Any) -> Any:
    """A pipeline for a field that some samples lack, as DALI's decoders take no empty one.

    `read` gives the reader, and the outputs that are not decoded.
    """
    read, blanks = do_not_convert(read), do_not_convert(lambda: graph.blanks())
    decode = do_not_convert(lambda encoded: graph.outputs({field: encoded}))

    def define() -> Any:
        reader, first = read()
        return (*first, *_where_present(reader.data[field], decode, blanks))

    return pipeline_def(enable_conditionals=True)(define)(**options)


def placed(node: Any, task: Task) -> Any:
    return node.gpu() if task.on_gpu else node


def decoder_options(task: Task) -> dict[str, Any]:
    if not task.on_gpu:
        return {"device": "cpu"}
    tuned = {name: task.settings[name] for name in (HARDWARE_LOAD, SMOOTH_CHROMA)}
    # `affine` would move its threads out of a rank's share of the cores.
    return {"device": "mixed", "affine": False, **tuned}


def _rows(tensors: Any, count: int, optional: bool) -> Any:
    if not optional:
        return from_dlpack(tensors.as_tensor())[:count]
    sizes = tensors.shape()
    return [from_dlpack(tensors[n]).clone() if sizes[n][0] else None for n in range(count)]


class PictureGraph:
    def __init__(self, task: Task, step: Pictures) -> None:
        self._train, self._step, self.reads = task.workload == "train", step, step.fields[1:]
        self._task, self._with_crops = task, task.proof or bool(self.reads)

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
            encoded, start=corner, shape=size, axes=[0, 1], **decoder_options(self._task)
        )
        pixels = fn.resize(pixels, size=[crops.SIZE] * 2, interp_type=types.INTERP_LINEAR)
        pixels = fn.flip(pixels, horizontal=flip) if self._train else pixels
        return [pixels, corner, size, flip] if self._with_crops else [pixels]

    def blanks(self) -> list[Any]:
        pixels = placed(types.Constant(np.zeros((0, 0, 3), np.uint8), layout="HWC"), self._task)
        one = (fn.ones(shape=shape, dtype=types.INT32) for shape in ([2], [2], []))
        return [pixels, *one] if self._with_crops else [pixels]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        pixels = _rows(outputs[0], count, optional := self._step.fields[0].optional)
        if optional:
            pixels = [None if own is None else own.movedim(-1, 0) for own in pixels]
        else:
            pixels = pixels.movedim(-1, 1)
        drawn = zip(*(tensors.as_array()[:count].tolist() for tensors in outputs[1:]), strict=True)
        chosen = [crops.Crop(x, y, w, h, bool(flip)) for (y, x), (h, w), flip in drawn]
        for position, crop in enumerate(chosen if self.reads else ()):
            self._step.move_boxes([columns[f][position] for f in self.reads], crop, position, out)
        return {self._step.fields[0].name: pixels}, chosen


class SoundGraph:
    reads = ()

    def __init__(self, task: Task, step: Sound) -> None:
        self._task, self._train, self._step = task, task.workload == "train", step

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
        return [placed(piece, self._task), start]

    def blanks(self) -> list[Any]:
        nothing = placed(types.Constant(np.zeros(0, np.float32)), self._task)
        return [nothing, types.Constant(np.zeros(1, np.int32))]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        waves = _rows(outputs[0], count, self._step.fields[0].optional)
        return {self._step.fields[0].name: waves}, np.ravel(outputs[1].as_array())[:count].tolist()
