"""`train` and `eval` for a record's image, and for its boxes if it has any."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

from feedrate.records.fields import Field
from feedrate.workloads import boxes, crops, image, turbo
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.dice import Dice
from feedrate.workloads.raw import Blobs


@dataclass(frozen=True)
class Pictures:
    fields: tuple[Field, ...]  # the image; then, for detection, what each object has
    scaled: bool

    @property
    def channels_last(self) -> tuple[str, ...]:
        return (self.fields[0].name,)

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> Any:
        """With Pillow. Gives the crop."""
        field = self.fields[0]
        if parts[0] is None:
            return out.put(field.name, position, None)
        if field.optional:
            room = out.put(field.name, position, np.empty(image.SHAPE, np.uint8))
        else:
            room = out.rows(field.name, image.SHAPE, np.uint8)[position]
        choose = partial(crops.random_crop, random) if random else crops.centre_crop
        crop = image.with_pillow(parts[0], choose, room, self.scaled)
        self.move_boxes(parts[1:], crop, position, out)
        return crop

    def at_once(
        self, columns: Sequence[Sequence[Any]], first: int, dice: Dice, out: Assembly
    ) -> list[crops.Crop | None]:
        """The files that our kernel takes. Gives their crops, and None for the others."""
        field, files = self.fields[0], Blobs.of(columns[0])
        own = slice(first, first + len(files))
        if field.optional:
            rows = np.empty((len(files), *image.SHAPE), np.uint8)
        else:
            rows = out.rows(field.name, image.SHAPE, np.uint8)[own]
        keys = None if dice.keys is None else dice.keys[own]
        plans = turbo.make(files, keys, self.scaled, rows, out.postpone - first).plans
        if first < out.postpone:
            late = np.flatnonzero(plans["state"] == turbo.POSTPONED).tolist()
            out.postponed += [(first + n, files[n], plans[n]) for n in late]
        drawn = zip(plans["crop"].tolist(), plans["state"].tolist(), strict=True)
        chosen = [crops.Crop(*crop) if state else None for crop, state in drawn]
        for n, crop in enumerate(chosen if field.optional or self.fields[1:] else ()):
            if crop:
                if field.optional:
                    out.put(field.name, first + n, rows[n])
                self.move_boxes([column[n] for column in columns[1:]], crop, first + n, out)
        return chosen

    def move_boxes(self, parts: Any, crop: crops.Crop, position: int, out: Assembly) -> None:
        if parts:
            objects = {f.name: value_of(f, d) for f, d in zip(self.fields[1:], parts, strict=True)}
            boxes.move(objects, crop, position, out)
