"""Decodes, jitters and flips a clip's frames with Pillow and NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from feedrate.durable import Buffer
from feedrate.records.roles import COLOUR, FLOW
from feedrate.stages import COLLATING, DECODING, FLIPPING, JITTERING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.clips.choices import ClipChoice, choose_for_clip
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.jitter import UNCHANGED, Jitter
from feedrate.workloads.modalities import colours, mask_name, modality_values
from feedrate.workloads.ops import Draw
from feedrate.workloads.spec import Input, Workload

# Gives the memory for all frames of an output, from its name and the shape and type of one.
Allocate = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]


class PillowClips(Decoder):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        inputs = workload.decoded
        self.channels_last = (*(field.name for field in inputs), *map(mask_name, inputs))

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> ClipChoice:
        def allocate(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
            return out.slot(name, position, (self.workload.frames, *shape), dtype)

        choice = choose_for_clip(self.workload, draw)
        for field, frames in zip(self.workload.decoded, parts, strict=True):
            self.decode_modality(field, frames, choice, allocate)
        return choice

    def decode_modality(
        self, field: Input, frames: Sequence[Buffer], choice: ClipChoice, allocate: Allocate
    ) -> None:
        targets = dict[str, Any]()
        for number, (data, jitter) in enumerate(zip(frames, choice.jitters, strict=True)):
            with DECODING:
                if field.role == COLOUR:
                    (image := colours(field, data)).load()
                    forms = {field.name: ((image.height, image.width, 3), np.dtype(np.uint8))}
                else:
                    decoded = modality_values(field, data)
                    forms = {name: (own.shape, own.dtype) for name, own in decoded.items()}
            for name, form in forms.items():
                if not number:
                    targets[name] = allocate(name, *form)
                _check_alike(name, *form, target := targets[name][number])
                if field.role == COLOUR:
                    self.copy_colours(image, jitter, choice.flips, target)
                else:
                    _copy_flipped(decoded[name], choice.flips, target)
        for axis in (0, 1) if field.role == FLOW else ():
            if choice.flips[axis]:
                np.negative(targets[field.name][..., axis], out=targets[field.name][..., axis])

    def copy_colours(
        self, image: Image.Image, jitter: Jitter, flips: tuple[bool, bool], target: NDArray[Any]
    ) -> None:
        if jitter != UNCHANGED:
            with JITTERING:
                image = image.convert("RGB", tuple(jitter.matrix.flat))
        _copy_flipped(np.asarray(image), flips, target)


def _check_alike(name: str, shape: tuple[int, ...], dtype: Any, target: NDArray[Any]) -> None:
    if (shape, dtype) != (target.shape, target.dtype):
        raise ValueError(
            f"{name} changes from {target.dtype}{list(target.shape)} to "
            f"{dtype}{list(shape)} within a window"
        )


def _copy_flipped(pixels: NDArray[Any], flips: tuple[bool, bool], target: NDArray[Any]) -> None:
    with FLIPPING if any(flips) else COLLATING:
        pixels = pixels[::-1] if flips[1] else pixels
        if not flips[0]:
            target[...] = pixels
            return
        for channel in range(pixels.shape[2]):  # NumPy mirrors four times as fast by channel
            target[:, :, channel] = pixels[:, ::-1, channel]
