"""`train` and `eval` for a record's image, and for its boxes if it has any."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

from feedrate.records.fields import Field
from feedrate.workloads import boxes, crops, image
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly


@dataclass(frozen=True)
class Pictures:
    fields: tuple[Field, ...]  # the image; then, for detection, what each object has
    decode: Callable[..., crops.Crop]
    scaled: bool

    @property
    def channels_last(self) -> tuple[str, ...]:
        return (self.fields[0].name,)

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> Any:
        """Gives the crop."""
        field = self.fields[0]
        if parts[0] is None:
            return out.put(field.name, position, None)
        if field.optional:
            room = out.put(field.name, position, np.empty(image.SHAPE, np.uint8))
        else:
            room = out.slot(field.name, position, image.SHAPE, np.uint8)
        choose = partial(crops.random_crop, random) if random else crops.centre_crop
        crop = self.decode(parts[0], choose, room, self.scaled)
        self.move_boxes(parts[1:], crop, position, out)
        return crop

    def move_boxes(self, parts: Any, crop: crops.Crop, position: int, out: Assembly) -> None:
        if parts:
            objects = {f.name: value_of(f, d) for f, d in zip(self.fields[1:], parts, strict=True)}
            boxes.move(objects, crop, position, out)
