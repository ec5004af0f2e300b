"""Decodes a share of a batch's JPEGs on the GPU, with torchvision's nvJPEG."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from feedrate.errors import FeedrateError, describe
from feedrate.workloads.pictures import kernel

# The A100, the H100 and H200, and the B200 have engines for JPEG. On other GPUs nvJPEG does most of
# the work on one core, and is slower than our threads.
_WITH_ENGINES = ((8, 0), (9, 0), (10, 0))
_USUAL_SHARE = 0.375

Postponed = tuple[int, memoryview, np.void]  # a position in the batch, its file, and its plan


class Decoded(NamedTuple):
    pictures: list[torch.Tensor]  # `jobs` points into them
    jobs: torch.Tensor


def _obstacle(device: torch.device, size: int) -> str:
    """Tries the whole route once, which also compiles the resizing."""
    if not kernel.available():
        return "this Pillow is not linked with libjpeg-turbo"
    try:
        from torchvision.io import encode_jpeg

        grey = torch.full((3, 64, 64), 128, dtype=torch.uint8)
        plan = np.zeros(1, kernel.PLAN)
        plan["stored"] = (0, 0, 64, 64)
        # On the caller's stream, `decode` would wait for all that the training has queued.
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
            out = torch.zeros((1, size, size, 3), dtype=torch.uint8, device=device).movedim(-1, 1)
            resize(decode([(0, encode_jpeg(grey).numpy().data, plan[0])], device), out)
            return "" if (out == 128).all() else "it gave wrong pixels"
    except Exception as error:  # either library may be missing, or built for another torch
        return describe(error)


def share_for(device: torch.device, wanted: float | None, size: int) -> float:
    """It does not depend on the cores, since the two decoders round differently."""
    if wanted is None:
        suits = torch.cuda.get_device_capability(device) in _WITH_ENGINES
        return _USUAL_SHARE if suits and not _obstacle(device, size) else 0
    if wanted and (obstacle := _obstacle(device, size)):
        raise FeedrateError(f"gpu_decoding needs torchvision and Triton: {obstacle}")
    return wanted


def decode(postponed: Sequence[Postponed], device: torch.device) -> Decoded:
    """Raises RuntimeError for a file that nvJPEG does not take."""
    from torchvision.io import ImageReadMode, decode_jpeg

    positions, files, own = zip(*postponed, strict=True)
    encoded: Any = [torch.frombuffer(file, dtype=torch.uint8) for file in files]
    # torchvision takes memory for this stream, but fills it on another, without waiting for this
    # one. Kernels that are queued here may still read that memory.
    torch.cuda.current_stream(device).synchronize()
    pictures = decode_jpeg(encoded, ImageReadMode.RGB, device=device)
    plans, shapes = np.array([*own], kernel.PLAN), np.array([picture.shape for picture in pictures])
    ends = plans["stored"][:, :2] + plans["stored"][:, 2:]
    if (shapes[:, 0] != 3).any() or (ends > shapes[:, [2, 1]]).any():
        raise RuntimeError("a picture is not as its header says")
    places = [(picture.data_ptr(), *picture.stride()) for picture in pictures]
    jobs = np.column_stack([positions, places, plans["stored"], plans["turn"]])
    # This copy waits for the stream, so the pictures are whole when another stream reads them.
    return Decoded(pictures, torch.from_numpy(jobs).to(device))


def resize(decoded: Decoded, batch: torch.Tensor) -> None:
    """Into their rows of a batch, on the current stream."""
    from feedrate.loader.gpu_resizing import crop_and_resize

    crop_and_resize(decoded.jobs, batch)
