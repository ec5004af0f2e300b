"""How stored records are read as samples. Changing any of this converts nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import FeedrateError, unknown
from feedrate.records.fields import Field, Schema
from feedrate.records.window_grid import ORIGIN, WindowShape

JITTERS = ("clip", "frame", "none")
LARGEST_SIZE = 4096
VIDEO_FRAMES = 16


@dataclass(frozen=True)
class ReadOptions:
    modalities: Sequence[str] | None = None  # the fields to read; None for all
    num_seq: int = 1
    seq_len: int | None = None  # by default 2, but 16 of a video file
    stride: Any = None  # between a video's frames, by default 1; or between windows
    window: Any = None  # of a large array: see `WindowShape`
    jitter: str = "clip"  # what shares one draw of the colour jitter
    sample_rate: int = 16_000
    seconds: float | None = None  # by default one, but all of a sound with a transcript
    size: int = 224  # the side of a picture after a named recipe
    transform: Any = None  # a recipe's name, "module:attribute", or the object
    eval_transform: Any = None

    @property
    def frames(self) -> int:
        return self.num_seq * (self.seq_len or 2)

    def choose(self, names: Sequence[str]) -> list[str]:
        """Of these fields. Unless a field has that very name, `depth` means every `depth_...`."""
        chosen = set()
        for wanted in self.modalities or names:
            found = [name for name in names if name.startswith(f"{wanted}_")]
            if not (found := [wanted] if wanted in names else found):
                raise FeedrateError(unknown("modality", wanted, names))
            chosen.update(found)
        return [name for name in names if name in chosen]


def as_sampled(schema: Schema, view: ReadOptions) -> Schema:
    """The fields of a sample. Those of a window are not those of the tiles that it is cut from."""
    if not schema.tiling:
        return schema
    window = WindowShape(schema.tiling, view.window, view.stride)
    each = [*window.delivered(), (ORIGIN, np.dtype("<i8"), (1 + len(window.lengths),))]
    return Schema(tuple(Field(n, "array", dtype=t.name, shape=shape) for n, t, shape in each))


def window_starts(groups: NDArray[Any], complete: NDArray[Any], frames: int) -> NDArray[np.int64]:
    """The first record of each run of `frames` complete ones that lies in one group."""
    starts = np.arange(max(len(groups) - frames + 1, 0))
    before = np.concatenate([[0], np.cumsum(complete)])
    whole = before[starts + frames] - before[starts] == frames
    return starts[whole & (groups[starts] == groups[starts + frames - 1])]


def check_frame_stride(stride: Any) -> None:
    if stride is not None and (not isinstance(stride, Integral) or stride < 1):
        raise ValueError(f"for videos, stride must be a whole number from 1 up, but is {stride!r}")
