"""A workload as a plain value: the fields that are read, their roles, and the ops on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedrate.caching import cached_value
from feedrate.workloads.ops import Op

FUNCTION_CONTENT, TRANSFORM_CONTENT = "function", "transform"  # beside those of `records.roles`
# Roles, beside those of a clip's modalities. An object's class and flags go with its box.
IMAGE_ROLE, BOXES_ROLE, OBJECT_ROLE = "image", "boxes", "per object"
CLASSES_ROLE, MASK_ROLE = "classes", "mask"
AUDIO_ROLE, VIDEO_ROLE, ARGUMENT_ROLE = "audio", "video", "argument"


@dataclass(frozen=True)
class Input:
    """A field as a loader sees it."""

    name: str
    key: str  # its name in storage
    kind: str
    role: str = ""  # with none, it is passed on undecoded
    media: tuple[str, ...] = ()
    dtype: str = "|u1"
    shape: tuple[int, ...] | None = None  # of an array that is stored bare. Others are .npy.
    optional: bool = False

    @property
    def fixed_size(self) -> int:
        """The bytes in each value, or 0 if they vary."""
        return 0 if self.shape is None else math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def stacks(self) -> bool:
        """Whether a batch of its stored values is one array."""
        return self.shape is not None and not self.optional


@dataclass(frozen=True)
class Workload:
    name: str  # "raw", "train" or "eval"
    content: str  # chooses the decoder
    inputs: tuple[Input, ...]
    ops: tuple[Op, ...] = ()
    frames: int = 0  # in a clip; 0 where a sample is one record
    function: str | Callable[..., Any] | None = None  # the user's, in place of the ops
    transform: Any = None  # likewise, for pictures: a recipe's name, "file.py:name", or the object
    size: int = 0  # of a named recipe
    views: tuple[Any, ...] = ()  # the transform's `View`s, once a backend has translated it
    lists_views: bool = False  # the transform is a list, and so is each field that it makes
    scaled_decoding: bool = False  # a large JPEG may shrink as it is decoded
    refusal: str = ""  # why decoding would lose the content of some pictures

    @property
    def raw(self) -> bool:
        return self.name == "raw"

    def shifts_windows(self, shuffle: bool) -> bool:
        """Whether each epoch moves the grid. A function does not say what it is for."""
        return shuffle if self.function else self.name == "train"

    @cached_value
    def decoded(self) -> tuple[Input, ...]:
        """The inputs that have a role. A picture comes before its boxes."""
        with_role = (field for field in self.inputs if field.role)
        return tuple(sorted(with_role, key=lambda field: field.role != IMAGE_ROLE))

    @cached_value
    def passed_on(self) -> tuple[Input, ...]:
        return tuple(field for field in self.inputs if not field.role)
