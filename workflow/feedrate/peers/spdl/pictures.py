"""`train` and `eval` with SPDL's decoder, which is FFmpeg's."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
import spdl.io
from PIL import Image

from feedrate.plugins import Task, picture

_ORIENTATION = 0x0112
Crop = tuple[int, int, int, int, bool]


def _is_plain(image: Any) -> bool:
    turned = "exif" in image.info and image.getexif().get(_ORIENTATION, 1) != 1
    return image.mode in ("RGB", "L") and not turned


def _with_ffmpeg(task: Task, data: bytes, header: Any) -> tuple[Any, Crop]:
    x, y, width, height, flip = crop = task.crop(*header.size)
    # A crop at an odd pixel would shift colours that are subsampled, and can fall under 30 dB.
    steps = ["scale=flags=bilinear,format=yuvj444p"] if header.mode == "RGB" else []
    steps += [f"crop={width}:{height}:{x}:{y}", f"scale={task.size}:{task.size}:flags=bilinear"]
    steps += ["hflip", "format=rgb24"] if flip else ["format=rgb24"]
    # Told the format, FFmpeg does not probe for it.
    config = spdl.io.demux_config(format="jpeg_pipe", buffer_size=1 << 16)
    made = spdl.io.load_image(data, demux_config=config, filter_desc=",".join(steps))
    return spdl.io.to_numpy(made), crop


def _cropped(task: Task, data: bytes) -> tuple[Any, Crop]:
    """Pillow takes all but upright JPEGs in grey or RGB, and those that FFmpeg refuses."""
    with suppress(RuntimeError, SyntaxError, Image.DecompressionBombError):
        if data[:2] == b"\xff\xd8" and _is_plain(header := Image.open(io.BytesIO(data))):
            return _with_ffmpeg(task, data, header)
    whole = Image.fromarray(picture(data))
    x, y, width, height, flip = crop = task.crop(*whole.size)
    part = whole.crop((x, y, x + width, y + height))
    part = part.resize((task.size, task.size), Image.Resampling.BILINEAR)
    return np.asarray(part)[:, :: -1 if flip else 1], crop


def decoded(task: Task, columns: dict[str, Any]) -> dict[str, Any]:
    assert task.image
    stored = [*map(bytes, columns[task.image.name])]
    pixels = np.empty((len(stored), task.size, task.size, 3), np.uint8)
    crops = np.empty((len(stored), 5), np.int64)
    for row, data in enumerate(stored):
        pixels[row], crops[row] = _cropped(task, data)
    proof = {"stored": stored, "crop": crops} if task.proof else {}
    return columns | {task.image.name: pixels} | proof
