"""`train` and `eval` for a window of frames: colour jitter and flips, alike in every modality."""

from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer
from feedrate.records.fields import Field
from feedrate.workloads import modalities
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.jitter import UNCHANGED, Jitter
from feedrate.workloads.modalities import mask_name
from feedrate.workloads.subjects import COLOUR, FLOW, role_of


class Choice(NamedTuple):
    flip_x: bool
    flip_y: bool
    jitters: tuple[Jitter, ...]  # one for each frame


@dataclass(frozen=True)
class Clips:
    fields: tuple[Field, ...]
    frames: int
    jitter: str
    with_opencv: bool  # else Pillow does the colours

    @cached_property
    def roles(self) -> list[str]:
        return [role_of(field) or "" for field in self.fields]

    @cached_property
    def channels_last(self) -> tuple[str, ...]:
        return (*(field.name for field in self.fields), *map(mask_name, self.fields))

    def choose(self, random: Random | None) -> Choice:
        if not random:
            return Choice(False, False, (UNCHANGED,) * self.frames)
        flips = random.random() < 0.5, random.random() < 0.5
        if self.jitter == "frame":
            return Choice(*flips, tuple(Jitter.draw(random) for _ in range(self.frames)))
        shared = Jitter.draw(random) if self.jitter == "clip" else UNCHANGED
        return Choice(*flips, (shared,) * self.frames)

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> Choice:
        choice, rooms = self.choose(random), dict[str, Any]()
        for field, role, frames in zip(self.fields, self.roles, parts, strict=True):
            for number, (data, jitter) in enumerate(zip(frames, choice.jitters, strict=True)):
                if role == COLOUR:
                    decoded = {field.name: self._colours(field, data, jitter)}
                else:
                    decoded = modalities.values(field, role, data)
                for name, pixels in decoded.items():
                    if not number:
                        shape = (self.frames, *pixels.shape)
                        rooms[name] = out.slot(name, position, shape, pixels.dtype)
                    _flip(name, pixels, choice, rooms[name][number])
            if role == FLOW:
                for axis in (axis for axis in (0, 1) if choice[axis]):
                    np.negative(rooms[field.name][..., axis], out=rooms[field.name][..., axis])
        return choice

    def _colours(self, field: Field, data: Buffer, jitter: Jitter) -> NDArray[Any]:
        image = modalities.colours(field, data)
        if jitter == UNCHANGED:
            return np.asarray(image)
        if not self.with_opencv:
            return np.asarray(image.convert("RGB", tuple(jitter.matrix.flat)))
        import cv2

        return cv2.transform(np.asarray(image), jitter.matrix)


def _flip(name: str, pixels: NDArray[Any], choice: Choice, room: NDArray[Any]) -> None:
    if (pixels.shape, pixels.dtype) != (room.shape, room.dtype):
        raise ValueError(
            f"{name} changes from {room.dtype}{list(room.shape)} to "
            f"{pixels.dtype}{list(pixels.shape)} within a window"
        )
    pixels = pixels[::-1] if choice.flip_y else pixels
    if not choice.flip_x:
        room[...] = pixels
        return
    for channel in range(pixels.shape[2]):  # NumPy mirrors four times as fast by channel
        room[:, :, channel] = pixels[:, ::-1, channel]
