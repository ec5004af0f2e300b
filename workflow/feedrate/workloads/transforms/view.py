"""A translated transform, as a plain value."""

from dataclasses import dataclass
from typing import Any

from feedrate.workloads.transforms.ops import PictureOp

AS_PILLOW, AS_TENSOR, AS_TV_IMAGE = "Pillow image", "tensor", "tv_tensors.Image"


@dataclass(frozen=True)
class View:
    ops: tuple[PictureOp, ...]
    # For each channel, what each of the 256 levels becomes: the conversions and the normalising.
    values: bytes
    dtype: str  # by torch's name
    channels: int
    form: str  # what the ops give: one of the three above
    translated: tuple[str, ...]  # the names of the steps that these stand for
    rest: tuple[Any, ...] = ()  # the steps that then run in Python
    reason: str = ""  # why the first of them has no op
    mask_dtype: str | None = None


def name_of(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)
