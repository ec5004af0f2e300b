"""The clip workload in DALI. Its samples are frames, which are decoded side by side."""

from collections import deque
from random import Random
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types
from torch.utils.dlpack import from_dlpack

from feedrate.errors import Unsupported
from feedrate.loaders.contract import Batch, Task
from feedrate.records.fields import Field
from feedrate.workloads import modalities
from feedrate.workloads.arrays import from_npy
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.clips import Choice, Clips
from feedrate.workloads.modalities import COLOUR, DEPTH, FLOW, FLOW_STEPS, FLOW_ZERO
from feedrate.workloads.opening import open_image

_TYPES = {
    **{f"uint{bits}": getattr(types, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    **{f"int{bits}": getattr(types, f"INT{bits}") for bits in (8, 16, 32, 64)},
    "float32": types.FLOAT,
    "float64": types.FLOAT64,
}


def _decoded(field: Field, role: str, node: Any, first: Any) -> tuple[Any, np.dtype[Any], int]:
    """As `[H, W, C]`, with its type and channels. A graph is fixed, so `first` stands for all."""
    if field.shape is None and not modalities.is_npy(first):
        mode, deep = open_image(first)[0].mode, modalities.is_deep_png(first)
        if role != COLOUR and mode not in ("L", "RGB", "RGBA", "I;16"):
            raise Unsupported(f"DALI does not give the stored values of {field.name} (mode {mode})")
        dtype = np.dtype("uint16" if deep and role != COLOUR else "uint8")
        colours = types.RGB if role == COLOUR else types.ANY_DATA
        options = {"output_type": colours, "dtype": _TYPES[dtype.name], "adjust_orientation": False}
        return fn.decoders.image(node, **options), dtype, 1 if mode == "I;16" else len(mode)
    dtype, shape = field.stored_dtype, field.shape
    if shape is None:
        dtype, shape = (array := from_npy(first)).dtype, array.shape
    if dtype.name not in _TYPES or not dtype.isnative:
        raise Unsupported(f"DALI cannot flip {field.name}, which is {dtype.str}")
    if field.shape is None:
        node = fn.decoders.numpy(node)
    else:
        node = fn.reinterpret(node, dtype=_TYPES[dtype.name], shape=[*shape])
    node = fn.reshape(node, src_dims=[0, 1, 2 if len(shape) == 3 else -1], layout="HWC")
    if role == COLOUR and shape[2:] != (3,):
        node = node[:, :, :3] if shape[2:] == (4,) else fn.cat(node, node, node, axis=2)
    return node, dtype, shape[2] if len(shape) == 3 else 1


class ClipGraph:
    reads = ()

    def __init__(self, task: Task, step: Clips) -> None:
        self._task, self._step, self._names = task, step, list[str]()
        self._random = Random(task.seed + task.rank) if task.workload == "train" else None
        self._chosen: deque[list[Choice]] = deque()  # the source runs ahead of the batches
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
            node, dtype, channels = _decoded(
                field, role, data[field], first := self._task.samples.first_bytes(field)
            )
            form = (dtype.name, channels) if bytes(first[1:4]) == b"PNG" else None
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
                node = node * fn.cast(signs, dtype=_TYPES[dtype.name])
            found[field.name] = node
        self._names = [*found]
        if not self._random:
            return [*found.values()]
        x, y = (fn.cast(drawn[axis], dtype=types.INT32) for axis in (0, 1))
        return [
            fn.flip(fn.reshape(node, layout="HWC"), horizontal=x, vertical=y)
            for node in found.values()
        ]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[Field, Any], out: Assembly
    ) -> tuple[Batch, list[Any]]:
        batch, frames = dict[str, Any](), self._step.frames
        for name, tensors in zip(self._names, outputs, strict=True):
            if tensors.is_dense_tensor() or len({*map(tuple, tensors.shape())}) == 1:
                batch[name] = (
                    from_dlpack(tensors.as_tensor()).unflatten(0, (count, frames)).movedim(-1, 1)
                )
                continue
            clips = (range(first, first + frames) for first in range(0, count * frames, frames))
            stacked = (np.stack([np.asarray(tensors[n]) for n in clip]) for clip in clips)
            batch[name] = [torch.from_numpy(clip).movedim(-1, 0) for clip in stacked]
        return batch, self._chosen.popleft()
