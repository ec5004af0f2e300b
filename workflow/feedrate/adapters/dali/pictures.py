"""Pictures in DALI. Its own operators draw the crops, as its readers do not say which is next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali import math as dali_math

from feedrate.adapters.dali.graph import Graph, Nodes, tensor_rows
from feedrate.adapters.split import Split
from feedrate.loader.batch import Batch
from feedrate.media.orientation import Crop
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.ops import (
    CentreCrop,
    Flip,
    Op,
    RandomResizedCrop,
    ResizedCrop,
    implementations,
)
from feedrate.workloads.pictures.boxes import move_boxes
from feedrate.workloads.pictures.crops import output_size
from feedrate.workloads.sample_rng import SampleRng


@dataclass
class _PictureNodes:
    data: Any  # the file, and after the crop its pixels
    decoder_options: dict[str, Any]
    corner: Any = None  # y and x
    extent: Any = None  # height and width
    flip: Any = None


def _decode_crop(picture: _PictureNodes, op: ResizedCrop, corner: Any, extent: Any) -> None:
    """It decodes only the crop, as `image_random_crop` does, and lets the check see which."""
    picture.corner, picture.extent = (fn.cast(n, dtype=types.INT32) for n in (corner, extent))
    pixels = fn.decoders.image_slice(
        picture.data,
        start=picture.corner,
        shape=picture.extent,
        axes=[0, 1],
        **picture.decoder_options,
    )
    picture.data = fn.resize(pixels, size=[op.size, op.size], interp_type=types.INTERP_LINEAR)


def _random_crop(picture: _PictureNodes, op: RandomResizedCrop) -> None:
    corner, extent = fn.random_crop_generator(
        fn.peek_image_shape(picture.data)[:2],
        random_area=list(op.area),
        random_aspect_ratio=list(op.aspect),
    )
    _decode_crop(picture, op, corner, extent)


def _centre_crop(picture: _PictureNodes, op: CentreCrop) -> None:
    shape = fn.peek_image_shape(picture.data)[:2]
    short = fn.cast(fn.reductions.min(shape), dtype=types.FLOAT)
    side = fn.cast(dali_math.max(dali_math.floor(short * op.share), 1.0), dtype=types.INT64)
    extent = fn.stack(side, side)
    _decode_crop(picture, op, (shape - extent) // 2, extent)


def _flip(picture: _PictureNodes, op: Flip) -> None:
    picture.flip = fn.random.coin_flip()
    picture.data = fn.flip(picture.data, horizontal=picture.flip)


DALI_PICTURE_OPS: dict[type[Op], Callable[[_PictureNodes, Any], None]] = {
    RandomResizedCrop: _random_crop,
    CentreCrop: _centre_crop,
    Flip: _flip,
}


class PictureGraph(Graph):
    def __init__(self, split: Split, source: Any, on_gpu: bool) -> None:
        super().__init__(split, source, on_gpu)
        self._image, self.reads = self.workload.decoded[0], self.workload.decoded[1:]
        self._size, self._with_crops = output_size(self.workload.ops), self.spec.proof or self.reads

    def outputs(self, nodes: Nodes) -> list[Any]:
        picture, ops = _PictureNodes(nodes[self._image], self.decoder_options()), self.workload.ops
        for step, op in zip(implementations(DALI_PICTURE_OPS, ops, "DALI"), ops, strict=True):
            step(picture, op)
        if not self._with_crops:
            return [picture.data]
        flip = fn.random.coin_flip(probability=0.0) if picture.flip is None else picture.flip
        return [picture.data, picture.corner, picture.extent, flip]

    def blanks(self) -> list[Any]:
        pixels = self.placed(types.Constant(np.zeros((0, 0, 3), np.uint8), layout="HWC"))
        crop = (fn.ones(shape=shape, dtype=types.INT32) for shape in ([2], [2], []))
        return [pixels, *crop] if self._with_crops else [pixels]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[str, Any], rng: SampleRng, out: Assembly
    ) -> tuple[Batch, list[Any]]:
        pixels = tensor_rows(outputs[0], count, self._image.optional)
        if self._image.optional:
            pixels = [None if own is None else own.movedim(-1, 0) for own in pixels]
        else:
            pixels = pixels.movedim(-1, 1)
        drawn = zip(*(tensors.as_array()[:count].tolist() for tensors in outputs[1:]), strict=True)
        crops = [Crop(x, y, w, h, bool(flip)) for (y, x), (h, w), flip in drawn]
        for position, crop in enumerate(crops if self.reads else ()):
            parts = [columns[field.name][position] for field in self.reads]
            move_boxes(self.reads, parts, crop, self._size, position, out)
        return {self._image.name: pixels}, crops
