"""Our decoder of videos. It decodes only the frames that a clip needs, and a kernel resizes."""

from collections.abc import Sequence
from typing import Any

from feedrate.media.orientation import Crop, Turn
from feedrate.media.video import quarter_turns
from feedrate.stages import DECODING, RESIZING
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.pictures import kernel
from feedrate.workloads.video.decoder import Pixels, PyAvVideo, rgb_of

_TURNS = (Turn(), Turn(True, False, True), Turn(False, True, True), Turn(True, True, False))


class NativeVideo(PyAvVideo):
    skips = reads_parts = True

    def from_frames(self, frames: Sequence[Any], crop: Crop, target: Pixels) -> None:
        turn = _TURNS[quarter_turns(frames[0])]
        with RESIZING:
            for frame, own in zip(frames, target, strict=True):
                kernel.resize_crop(rgb_of(frame), turn, crop, own)

    def from_pictures(self, files: Sequence[Any], crop: Crop, target: Pixels) -> None:
        states = [kernel.REFUSED] * len(files)
        if kernel.available():
            with DECODING:
                plans, _ = kernel.make_pictures(Blobs.of(files), [crop] * len(files), False, target)
            states = plans["state"].tolist()
        for n in (n for n, state in enumerate(states) if state == kernel.REFUSED):
            super().from_pictures(files[n : n + 1], crop, target[n : n + 1])
