"""`train` and `eval` for a window of frames: colour jitter and flips, alike in every modality."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feedrate.durable import Buffer
from feedrate.records.fields import Field
from feedrate.workloads import frames, modalities
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.frames import Choice as Choice
from feedrate.workloads.frames import Room
from feedrate.workloads.jitter import STEPS, UNCHANGED, Jitter
from feedrate.workloads.modalities import mask_name
from feedrate.workloads.subjects import COLOUR, FLOW, role_of


@dataclass(frozen=True)
class Clips:
    fields: tuple[Field, ...]
    frames: int
    jitter: str
    ours: bool  # else it does what a DataLoader's user would, with Pillow and NumPy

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
        def room(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
            return out.slot(name, position, (self.frames, *shape), dtype)

        choice = self.choose(random)
        for field, role, stored in zip(self.fields, self.roles, parts, strict=True):
            if not self.ours or frames.put(field, role, stored, choice, room) is None:
                self._put(field, role, stored, choice, room)
        return choice

    def _put(
        self, field: Field, role: str, stored: Sequence[Buffer], choice: Choice, room: Room
    ) -> None:
        rooms, paints = dict[str, Any](), self.ours and role == COLOUR and frames.available()
        for number, (data, jitter) in enumerate(zip(stored, choice.jitters, strict=True)):
            if role == COLOUR:
                decoded = {field.name: self._colours(field, data, UNCHANGED if paints else jitter)}
            else:
                decoded = modalities.values(field, role, data)
            for name, pixels in decoded.items():
                if not number:
                    rooms[name] = room(name, pixels.shape, pixels.dtype)
                _check_alike(name, pixels, own := rooms[name][number])
                if paints:
                    frames.paint(pixels, choice, own, jitter)
                else:
                    _flip(pixels, choice, own)
        if role == FLOW:
            for axis in (axis for axis in (0, 1) if choice[axis]):
                np.negative(rooms[field.name][..., axis], out=rooms[field.name][..., axis])

    def _colours(self, field: Field, data: Buffer, jitter: Jitter) -> NDArray[Any]:
        image = modalities.colours(field, data)
        if jitter == UNCHANGED:
            return np.asarray(image)
        # In whole steps Pillow's sums are exact, and so are the kernel's.
        matrix = [n / STEPS for n in jitter.in_steps] if self.ours else jitter.matrix.flat
        return np.asarray(image.convert("RGB", tuple(matrix)))


def _check_alike(name: str, pixels: NDArray[Any], room: NDArray[Any]) -> None:
    if (pixels.shape, pixels.dtype) != (room.shape, room.dtype):
        raise ValueError(
            f"{name} changes from {room.dtype}{list(room.shape)} to "
            f"{pixels.dtype}{list(pixels.shape)} within a window"
        )


def _flip(pixels: NDArray[Any], choice: Choice, room: NDArray[Any]) -> None:
    pixels = pixels[::-1] if choice.flip_y else pixels
    if not choice.flip_x:
        room[...] = pixels
        return
    for channel in range(pixels.shape[2]):  # NumPy mirrors four times as fast by channel
        room[:, :, channel] = pixels[:, ::-1, channel]
