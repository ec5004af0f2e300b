"""What `train` and `eval` mean for a dataset, which follows from its fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, Protocol

from feedrate.errors import describe
from feedrate.records.fields import CLIPS, Field, Schema
from feedrate.records.windows import View
from feedrate.workloads.arrays import pass_on
from feedrate.workloads.assembly import Assembly, as_tensors
from feedrate.workloads.clips import Clips
from feedrate.workloads.custom import Custom
from feedrate.workloads.dice import Dice
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.sound import Sound
from feedrate.workloads.subjects import SOUND, role_of, subject_of


class Undecodable(Exception):
    position = 0  # in the batch


class Step(Protocol):
    """Decodes some fields of one sample. With no `random`, it does not augment."""

    @property
    def fields(self) -> tuple[Field, ...]: ...

    @property
    def channels_last(self) -> tuple[str, ...]: ...

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> Any:
        """Gives what it chose at random, so that a check can do the same."""


@dataclass(frozen=True)
class Work:
    fields: tuple[Field, ...]  # all that are read
    frames: int  # in a clip; 0 where a sample is one record
    step: Step | None  # the fields that it does not take are passed on

    @cached_property
    def decoded(self) -> list[int]:
        """The step's fields, by their places in `fields`."""
        return [*map(self.fields.index, self.step.fields)] if self.step else []

    @cached_property
    def passed_on(self) -> list[int]:
        return [place for place in range(len(self.fields)) if place not in self.decoded]

    def run(
        self,
        columns: Sequence[Sequence[Any]],
        first: int,
        randoms: Callable[[int], Random | None],
        out: Assembly,
    ) -> list[Any]:
        """Some samples, from position `first` of the batch on. Gives the choices of each.

        Our own loader's `randoms` are `Dice`, with which its kernel takes many JPEGs at once.
        """
        for place in self.passed_on:
            pass_on(self.fields[place], columns[place], first, self.frames, out)
        if not self.step:
            return [None] * len(columns[0])
        own = [*(columns[p] for p in self.decoded), *columns[len(self.fields) :]]
        choices: list[Any] = [None] * len(own[0])
        if isinstance(self.step, Pictures) and isinstance(randoms, Dice):
            choices = self.step.at_once(own, first, randoms, out)
            if all(choices):
                return choices
        for position, parts in enumerate(zip(*own, strict=True), first):
            try:
                if not choices[position - first]:
                    choices[position - first] = self.step(parts, randoms(position), position, out)
            except Exception as error:
                failure = Undecodable(describe(error))
                failure.position = position
                raise failure from error
        return choices

    def batch(self, outputs: dict[str, Any]) -> dict[str, Any]:
        return as_tensors(outputs, self.step.channels_last if self.step else ())


def work_for(
    schema: Schema,
    fields: tuple[Field, ...],
    view: View,
    function: str | Callable[..., Any] | None = None,
    *,
    ours: bool = True,
    scaled: bool = True,
) -> Work:
    """`ours` takes our decoders, in place of those that a DataLoader's user would."""
    subject, own = subject_of(schema, fields)
    frames = view.frames if subject == CLIPS else 0
    step: Step | None = None
    if function:
        step = Custom(fields, function)
    elif frames:
        with_pixels = tuple(filter(role_of, fields))
        step = Clips(with_pixels, frames, view.jitter, ours) if with_pixels else None
    elif subject == SOUND:
        step = Sound(own, view.sample_rate, max(1, round(view.seconds * view.sample_rate)), ours)
    elif own:
        step = Pictures(own, scaled)
    return Work(fields, frames, step)
