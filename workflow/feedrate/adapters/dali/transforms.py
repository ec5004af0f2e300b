"""The graph of a transform in DALI: it decodes once, and makes each view with its own operators."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from feedrate.adapters.dali.augmentations import changed_by
from feedrate.adapters.dali.graph import Graph, Nodes, tensor_rows
from feedrate.adapters.dali.placing import (
    DALI_PLACING_OPS,
    Placed,
    is_placing,
    random_crop_of,
    resize_to,
)
from feedrate.adapters.split import Split
from feedrate.errors import Unsupported
from feedrate.loader.batch import Batch
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import MASK_ROLE
from feedrate.workloads.transforms.boxes import store_boxes
from feedrate.workloads.transforms.ops import Always, CropAndResize, Erasing, PictureOp
from feedrate.workloads.transforms.outputs import output_name
from feedrate.workloads.transforms.steps import DropBoxes

_GREY_PNG = b"\x08\x00"  # its bits and its colour type, in the header


@dataclass(frozen=True)
class DaliView:
    ops: tuple[PictureOp, ...]
    dtype: str  # DALI's name
    mean: tuple[float, ...]  # in levels
    std: tuple[float, ...]


def drops_boxes(op: Any) -> bool:
    return isinstance(op, Always) and isinstance(op.step, DropBoxes)


def _erased(values: Any, size: Any, op: Erasing) -> Any:
    aspects = [1 / op.aspect[1], 1 / op.aspect[0]]
    corner, extent = fn.random_crop_generator(
        size, random_area=[*op.area], random_aspect_ratio=aspects
    )
    box = {
        "anchor": fn.cast(corner, dtype=types.FLOAT),
        "shape": fn.cast(extent, dtype=types.FLOAT),
    }
    values = fn.erase(values, axes=[1, 2], fill_value=[*op.mean], **box)
    if any(op.spread):
        shape = fn.cat(types.Constant(np.array([3], np.int32)), fn.cast(extent, dtype=types.INT32))
        noise = fn.random.normal(shape=shape, device=values.device)
        around = {"start": fn.cast(-corner, dtype=types.INT32), "shape": size, "axes": [1, 2]}
        noise = noise * types.Constant(np.array(op.spread, np.float32).reshape(3, 1, 1))
        values = values + fn.slice(noise, out_of_bounds_policy="pad", **around)
    return values


def _erased_at_random(values: Any, size: Any, op: Erasing) -> Any:
    if fn.random.coin_flip(probability=op.chance, dtype=types.BOOL):
        erased = _erased(values, size, op)
    else:
        erased = values
    return erased


class TransformGraph(Graph):
    has_conditions = True

    def __init__(
        self, split: Split, source: Any, on_gpu: bool, views: tuple[DaliView, ...], listed: bool
    ) -> None:
        super().__init__(split, source, on_gpu)
        self._views, self._numbers = views, [*range(len(views))] if listed else [None]
        self._image, self.reads = self.workload.decoded[0], self.workload.decoded[1:]
        self.masks = [field for field in self.reads if field.role == MASK_ROLE]
        self._objects = [field for field in self.reads if field.role != MASK_ROLE]
        self._moves: list[list[Any]] = []  # for each view, how its outputs become steps

    def until_first_condition(self) -> "TransformGraph":
        """For the profiler: each view with only its first crops, resizes and flips."""
        self._views = tuple(
            replace(own, ops=(*takewhile(is_placing, own.ops),)) for own in self._views
        )
        return self

    def _finished(self, placed: Placed, view: DaliView, ops: Any) -> list[Any]:
        """The view's outputs."""
        for op in ops:
            if is_placing(op):
                DALI_PLACING_OPS[type(op)](placed, op)
            elif drops_boxes(op):
                placed.note_step(op.step)
            elif not isinstance(op, Erasing):
                placed.pixels = changed_by(placed.pixels, (op,))
        how = {"mean": [*view.mean], "std": [*view.std], "dtype": getattr(types, view.dtype)}
        values = fn.crop_mirror_normalize(placed.pixels, output_layout="CHW", **how)
        for op in [op for op in ops if isinstance(op, Erasing)]:
            values = _erased_at_random(values, placed.size, op)
        moves = placed.moves if self._objects else []
        self._moves.append([step_of for _, step_of in moves])
        return [values, *([placed.mask] if self.masks else []), *[node for node, _ in moves]]

    def outputs(self, nodes: Nodes) -> list[Any]:
        data, options, self._moves = nodes[self._image], self.decoder_options(), []
        size = fn.cast(fn.peek_image_shape(data)[:2], dtype=types.INT32)
        first, outputs = self._views[0], [size] if self._objects else []
        if len(self._views) == 1 and not self.masks and CropAndResize in map(type, first.ops[:1]):
            crop: Any = first.ops[0]
            corner, extent = random_crop_of(size, crop)  # only that is decoded
            part = {"start": corner, "shape": extent, "axes": [0, 1]}
            placed = Placed(fn.decoders.image_slice(data, **part, **options), None, size)
            placed.note_crop(corner, extent)
            resize_to(placed, crop)
            outputs += self._finished(placed, first, first.ops[1:])
        else:
            pixels, mask = fn.decoders.image(data, **options), None
            for field in self.masks:
                mask = self.placed(fn.decoders.image(nodes[field], output_type=types.GRAY))
            for view in self._views:
                outputs += self._finished(Placed(pixels, mask, size), view, view.ops)
        return outputs

    def finish(
        self, outputs: list[Any], count: int, columns: dict[str, Any], rng: SampleRng, out: Assembly
    ) -> tuple[Batch, list[Any]]:
        for field in self.masks:
            if any(data[24:26] != _GREY_PNG for data in columns[field.name]):
                raise Unsupported("DALI keeps a mask's class numbers only in a grey PNG of 8 bits")
        made, batch = iter(outputs), Batch()
        sizes = next(made).as_array()[:count, ::-1].tolist() if self._objects else []
        for number, moves in zip(self._numbers, self._moves, strict=True):
            batch[output_name(self._image.name, number)] = tensor_rows(next(made), count, False)
            for field in self.masks:
                batch[output_name(field.name, number)] = tensor_rows(next(made), count, False)[
                    ..., 0
                ]
            drawn = [(step_of, next(made).as_array().tolist()) for step_of in moves]
            for position, size in enumerate(sizes):
                steps = [step for step_of, own in drawn if (step := step_of(own[position]))]
                objects = {f: value_of(f, columns[f.name][position]) for f in self._objects}
                store_boxes(objects, steps, size, self.workload.name, number, position, out)
        return batch, [None] * count
