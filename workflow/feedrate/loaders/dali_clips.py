"""The clip workload in DALI. Its samples are frames, which are decoded side by side."""

from collections import deque
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from nvidia.dali import fn, types
from torch.utils.dlpack import from_dlpack

from feedrate.errors import Unsupported
from feedrate.loaders.contract import Batch, Task
from feedrate.loaders.dali_steps import decoder_options, placed
from feedrate.records.fields import Field
from feedrate.workloads import modalities
from feedrate.workloads.arrays import from_npy
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.clips import Choice, Clips
from feedrate.workloads.modalities import FLOW_STEPS, FLOW_ZERO
from feedrate.workloads.opening import open_image
from feedrate.workloads.subjects import COLOUR, DEPTH, FLOW

_TYPES = {
    **{f"uint{bits}": getattr(types, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    **{f"int{bits}": getattr(types, f"INT{bits}") for bits in (8, 16, 32, 64)},
    "float32": types.FLOAT,
    "float64": types.FLOAT64,
}


class _Form(NamedTuple):
    """What a graph must know of a modality. It is fixed, so all frames must agree."""

    encoding: str  # an image's mode, "npy" or "bare"
    dtype: np.dtype[Any]
    axes: tuple[int, ...]  # those of the stored values, as H, W, C. -1 for one that they lack.
    channels: int


def _form(field: Field, role: str, data: Any) -> _Form:
    if field.shape is None and not modalities.is_npy(data):
        if role == COLOUR:
            return _Form("RGB", np.dtype("uint8"), (0, 1, 2), 3)
        if (mode := open_image(data)[0].mode) not in ("L", "RGB", "RGBA", "I;16"):
            raise Unsupported(f"DALI does not give the stored values of {field.name} (mode {mode})")
        stored = modalities.as_stored(field, data)
        return _Form(mode, stored.dtype, (0, 1, 2), stored.shape[2] if stored.ndim == 3 else 1)
    array = from_npy(data) if field.shape is None else field.from_bytes(data)
    if array.dtype.name not in _TYPES or not array.dtype.isnative or not array.flags.c_contiguous:
        raise Unsupported(f"DALI does not take the type or the order of the values in {field.name}")
    axes = (
        (1, 2, 0) if modalities.channels_first(array.shape) else (0, 1, 2 if array.ndim > 2 else -1)
    )
    channels = 1 if axes[2] < 0 else array.shape[axes[2]]
    return _Form("npy" if field.shape is None else "bare", array.dtype, axes, channels)


def _decoded(field: Field, role: str, node: Any, form: _Form, task: Task) -> Any:
    """As `[H, W, C]`. Values that must stay exact are decoded on the CPU."""
    dtype = _TYPES[form.dtype.name]
    if form.encoding not in ("npy", "bare"):
        colours = types.RGB if role == COLOUR else types.ANY_DATA
        where = decoder_options(task) if role == COLOUR else {}
        return fn.decoders.image(
            node, output_type=colours, dtype=dtype, adjust_orientation=False, **where
        )
    if field.shape is None:
        node = fn.decoders.numpy(node)
    else:
        node = fn.reinterpret(node, dtype=dtype, shape=[*field.shape])
    if form.axes[0]:
        node = fn.transpose(node, perm=[*form.axes])
    node = fn.reshape(node, src_dims=[0, 1, -1 if form.axes[2] < 0 else 2], layout="HWC")
    if role == COLOUR and form.channels != 3:
        node = node[:, :, :3] if form.channels == 4 else fn.cat(node, node, node, axis=2)
    return node


class ClipGraph:
    reads = ()

    def __init__(self, task: Task, step: Clips) -> None:
        self._task, self._step, self._names = task, step, list[str]()
        self._random = Random(task.seed + task.rank) if task.workload == "train" else None
        self._chosen: deque[list[Choice]] = deque()  # the source runs ahead of the batches
        self._forms: dict[Field, _Form] = {}
        for field in step.fields:
            if "npy" in field.media and len(field.media) > 1:
                raise Unsupported(f"a DALI graph has one decoder for {field.name}, which needs two")

    def draw(self, count: int) -> Any:
        """For each frame of the source's next batch: two flips, and the jitter."""
        self._chosen.append(chosen := [self._step.choose(self._random) for _ in range(count)])
        rows = [(c.flip_x, c.flip_y, *jitter) for c in chosen for jitter in c.jitters]
        return np.array(rows, np.float32)

    def outputs(self, data: dict[Any, Any]) -> list[Any]:
        drawn, found = data[None], {}
        signs = 1 - 2 * drawn[:2]
        for field, role in zip(self._step.fields, self._step.roles, strict=True):
            self._forms[field] = own = _form(field, role, self._task.samples.first_bytes(field))
            node = _decoded(field, role, data[field], own, self._task)
            form = (own.dtype.name, own.channels) if field.media == ("png",) else None
            if role == COLOUR and self._random and self._step.jitter != "none":
                names = ("brightness", "contrast", "saturation", "hue")
                node = fn.color_twist(node, **{name: drawn[n] for n, name in enumerate(names, 2)})
            elif role == DEPTH and form == ("uint8", 4):
                swap = np.eye(4, dtype=np.float32)[[2, 1, 0, 3]].ravel().tolist()
                node = fn.coord_transform(node, M=swap, dtype=types.UINT8)
                node = fn.reinterpret(node, dtype=types.FLOAT, layout="HWC")
            elif role == FLOW and form == ("uint16", 3):
                found[modalities.mask_name(field)] = fn.cast(node[:, :, :1], dtype=types.UINT8)
                pick = np.array([[0, 0, 1], [0, 1, 0]], np.float32) / FLOW_STEPS
                matrix = fn.reshape(signs, shape=[2, 1]) * pick
                node = fn.coord_transform(node, M=matrix, T=signs * (-FLOW_ZERO / FLOW_STEPS))
            elif role == FLOW:
                node = node * fn.cast(signs, dtype=_TYPES[own.dtype.name])
            found[field.name] = node
        self._names, nodes = [*found], [placed(node, self._task) for node in found.values()]
        if not self._random:
            return nodes
        x, y = (fn.cast(drawn[axis], dtype=types.INT32) for axis in (0, 1))
        return [fn.flip(fn.reshape(node, layout="HWC"), horizontal=x, vertical=y) for node in nodes]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        for field, role in zip(self._step.fields, self._step.roles, strict=True):
            firsts = (clip[0] for clip in columns.get(field, ()))  # only the check gets them
            if any(_form(field, role, data) != self._forms[field] for data in firsts):
                raise Unsupported(f"a DALI graph has one type for {field.name}, which has several")
        batch, frames = dict[str, Any](), self._step.frames
        for name, tensors in zip(self._names, outputs, strict=True):
            if tensors.is_dense_tensor() or len({*map(tuple, tensors.shape())}) == 1:
                batch[name] = (
                    from_dlpack(tensors.as_tensor()).unflatten(0, (count, frames)).movedim(-1, 1)
                )
                continue
            clips = (range(first, first + frames) for first in range(0, count * frames, frames))
            stacked = (torch.stack([from_dlpack(tensors[n]) for n in clip]) for clip in clips)
            batch[name] = [clip.movedim(-1, 0) for clip in stacked]
        return batch, self._chosen.popleft()
