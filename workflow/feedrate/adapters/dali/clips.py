"""Clips in DALI. Its samples are frames, which are decoded side by side."""

from typing import Any, NamedTuple

import numpy as np
import torch
from nvidia.dali import fn, types
from torch.utils.dlpack import from_dlpack

from feedrate.adapters.dali.graph import Graph, Nodes
from feedrate.adapters.split import Split
from feedrate.errors import Unsupported
from feedrate.loader.batch import Batch
from feedrate.media.decoding import open_stored
from feedrate.records.roles import COLOUR, DEPTH, FLOW
from feedrate.workloads.arrays import stored_array
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.clips.choices import ClipChoice, choose_for_clip
from feedrate.workloads.modalities import (
    FLOW_STEPS,
    FLOW_ZERO,
    as_stored,
    channels_first,
    is_npy,
    mask_name,
)
from feedrate.workloads.ops import ColourJitter, Flip
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Input

_DALI_TYPES = {
    **{f"uint{bits}": getattr(types, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    **{f"int{bits}": getattr(types, f"INT{bits}") for bits in (8, 16, 32, 64)},
    "float32": types.FLOAT,
    "float64": types.FLOAT64,
}


class _FrameForm(NamedTuple):
    """What a graph must know of a modality. It is fixed, so all frames must agree."""

    encoding: str  # an image's mode, "npy" or "bare"
    dtype: np.dtype[Any]
    axes: tuple[int, ...]  # those of the stored values, as H, W, C. -1 for one that they lack.
    channels: int


def _frame_form(field: Input, data: Any) -> _FrameForm:
    if field.shape is None and not is_npy(data):
        if field.role == COLOUR:
            return _FrameForm("RGB", np.dtype("uint8"), (0, 1, 2), 3)
        if (mode := open_stored(data)[0].mode) not in ("L", "RGB", "RGBA", "I;16"):
            raise Unsupported(f"DALI does not give the stored values of {field.name} (mode {mode})")
        stored = as_stored(field, data)
        return _FrameForm(mode, stored.dtype, (0, 1, 2), stored.shape[2] if stored.ndim == 3 else 1)
    array = stored_array(field, data)
    if array.dtype.name not in _DALI_TYPES or not (array.dtype.isnative and array.flags["C"]):
        raise Unsupported(f"DALI does not take the type or the order of the values in {field.name}")
    axes = (1, 2, 0) if channels_first(array.shape) else (0, 1, 2 if array.ndim > 2 else -1)
    channels = 1 if axes[2] < 0 else array.shape[axes[2]]
    return _FrameForm("npy" if field.shape is None else "bare", array.dtype, axes, channels)


class ClipGraph(Graph):
    draws = True

    def __init__(self, split: Split, source: Any, on_gpu: bool) -> None:
        super().__init__(split, source, on_gpu)
        first = dict(zip(self.workload.inputs, source.reader.samples(0, 1), strict=True))
        self._forms, self._names = dict[Input, _FrameForm](), list[str]()
        for field in self.workload.decoded:
            if "npy" in field.media and len(field.media) > 1:
                raise Unsupported(f"a DALI graph has one decoder for {field.name}, which needs two")
            self._forms[field] = _frame_form(field, first[field][0][0])

    def _choices(self, rng: SampleRng, count: int) -> list[ClipChoice]:
        return [choose_for_clip(self.workload, rng.at(position)) for position in range(count)]

    def draw(self, rng: SampleRng, count: int) -> Any:
        """For each frame: two flips, and the jitter."""
        rows = [
            (*own.flips, *jitter) for own in self._choices(rng, count) for jitter in own.jitters
        ]
        return np.array(rows, np.float32)

    def _decoded(self, field: Input, node: Any) -> Any:
        """As `[H, W, C]`. Values that must stay exact are decoded on the CPU."""
        form, is_colour = self._forms[field], field.role == COLOUR
        dtype = _DALI_TYPES[form.dtype.name]
        if form.encoding not in ("npy", "bare"):
            return fn.decoders.image(
                node,
                output_type=types.RGB if is_colour else types.ANY_DATA,
                dtype=dtype,
                adjust_orientation=False,
                **self.decoder_options() if is_colour else {},
            )
        if field.shape is None:
            node = fn.decoders.numpy(node)
        else:
            node = fn.reinterpret(node, dtype=dtype, shape=[*field.shape])
        if form.axes[0]:
            node = fn.transpose(node, perm=[*form.axes])
        node = fn.reshape(node, src_dims=[0, 1, -1 if form.axes[2] < 0 else 2], layout="HWC")
        if is_colour and form.channels != 3:
            node = node[:, :, :3] if form.channels == 4 else fn.cat(node, node, node, axis=2)
        return node

    def outputs(self, nodes: Nodes) -> list[Any]:
        """TartanAir keeps depth and flow in PNG files. Flow changes its sign with a flip."""
        drawn, found, ops = nodes[None], {}, {*map(type, self.workload.ops)}
        signs = 1 - 2 * drawn[:2]
        for field, own in self._forms.items():
            node = self._decoded(field, nodes[field])
            form = (own.dtype.name, own.channels) if field.media == ("png",) else None
            if field.role == COLOUR and ColourJitter in ops:
                names = ("brightness", "contrast", "saturation", "hue")
                node = fn.color_twist(node, **{name: drawn[n] for n, name in enumerate(names, 2)})
            elif field.role == DEPTH and form == ("uint8", 4):
                swap = np.eye(4, dtype=np.float32)[[2, 1, 0, 3]].ravel().tolist()
                node = fn.coord_transform(node, M=swap, dtype=types.UINT8)
                node = fn.reinterpret(node, dtype=types.FLOAT, layout="HWC")
            elif field.role == FLOW and form == ("uint16", 3):
                found[mask_name(field)] = fn.cast(node[:, :, :1], dtype=types.UINT8)
                pick = np.array([[0, 0, 1], [0, 1, 0]], np.float32) / FLOW_STEPS
                matrix = fn.reshape(signs, shape=[2, 1]) * pick
                node = fn.coord_transform(node, M=matrix, T=signs * (-FLOW_ZERO / FLOW_STEPS))
            elif field.role == FLOW:
                node = node * fn.cast(signs, dtype=_DALI_TYPES[own.dtype.name])
            found[field.name] = node
        self._names, made = [*found], [*map(self.placed, found.values())]
        if Flip not in ops:
            return made
        x, y = (fn.cast(drawn[axis], dtype=types.INT32) for axis in (0, 1))
        return [fn.flip(fn.reshape(node, layout="HWC"), horizontal=x, vertical=y) for node in made]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[str, Any], rng: SampleRng, out: Assembly
    ) -> tuple[Batch, list[Any]]:
        for field, form in self._forms.items():
            clips = columns.get(field.name, ())  # only the check gets them
            if any(_frame_form(field, clip[0]) != form for clip in clips):
                raise Unsupported(f"a DALI graph has one type for {field.name}, which has several")
        batch, frames = Batch(), self.workload.frames
        for name, tensors in zip(self._names, outputs, strict=True):
            if tensors.is_dense_tensor() or len({*map(tuple, tensors.shape())}) == 1:
                whole = from_dlpack(tensors.as_tensor())
                batch[name] = whole.unflatten(0, (count, frames)).movedim(-1, 1)
                continue
            each = [from_dlpack(tensors[n]) for n in range(count * frames)]
            starts = range(0, len(each), frames)
            batch[name] = [torch.stack(each[at : at + frames]).movedim(-1, 0) for at in starts]
        return batch, self._choices(rng, count) if self.spec.proof else []
