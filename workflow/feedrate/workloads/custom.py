"""The user's own function as the workload: one sample's dict in, and a dict of values out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

import numpy as np
from PIL import Image

from feedrate import usercode
from feedrate.records.fields import Field
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly


@dataclass(frozen=True)
class Custom:
    """After its fields, a sample's parts end with a dict of its name, label and other values."""

    fields: tuple[Field, ...]
    function: str | Callable[..., Any]
    channels_last: tuple[str, ...] = ()

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        return usercode.load(self.function) if isinstance(self.function, str) else self.function

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> None:
        values = ((f.name, value_of(f, data)) for f, data in zip(self.fields, parts, strict=False))
        made = self.loaded(parts[-1] | {name: value for name, value in values if value is not None})
        if made is None:
            raise ValueError("the function returned None, and must return a dict or an array")
        if not isinstance(made, Mapping):
            made = {self.fields[0].name: made}
        for name, value in made.items():
            if hasattr(value, "detach"):
                value = value.detach().cpu().numpy()
            if isinstance(value, np.ndarray | np.number | int | float | Image.Image):
                array = np.asarray(value)
                if array.dtype.kind in "biufc":
                    out.slot(name, position, array.shape, array.dtype.newbyteorder("="))[...] = (
                        array
                    )
                    continue
            out.put(name, position, value)
