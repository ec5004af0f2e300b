"""Short videos in class folders, in four containers: a pattern that drifts left or right."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import numpy as np

CODECS = {"mp4": "libx264", "mkv": "libx264", "webm": "libvpx-vp9", "avi": "mpeg4"}
_COUNT, _WIDTH, _HEIGHT = 24, 160, 120


def write_video(
    path: Path,
    frames: Iterable[Any],
    codec: str = "",
    times: Iterable[int] | None = None,
    rotation: int = 0,
    **options: str,
) -> None:
    """Of RGB frames. `times` are in thirtieths of a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec or CODECS[path.suffix[1:]], 30, options)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, (time, pixels) in enumerate(zip(times or range(10**6), frames, strict=False)):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def drifting(count: int, speed: float, width: int = _WIDTH, height: int = _HEIGHT) -> list[Any]:
    """No two frames are alike, and none has a symmetry."""
    rows, columns = np.mgrid[:height, :width]
    phases = ((columns + speed * number) / [[[9]], [[14]], [[23]]] for number in range(count))
    waves = (128 + 70 * np.sin(own + rows / 17) + rows * 40 / height for own in phases)
    return [np.moveaxis(wave, 0, -1).astype("u1") for wave in waves]


def make(folder: Path) -> int:
    for number in range(_COUNT):
        name, speed = ("left", 3) if number % 3 else ("right", -3)
        path = folder / name / f"{number:02d}.{[*CODECS][number % len(CODECS)]}"
        write_video(path, drifting(12 + 3 * number, speed + number / 10), g="24")
    return _COUNT
