"""What the translators of each library share: the picture's state, and checks of arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch
from PIL import Image

from feedrate.workloads.transforms.ops import PictureOp, Range
from feedrate.workloads.transforms.steps import Fill

V1, V2, TIMM = "torchvision", "torchvision v2", "timm"
_LIBRARIES = {"torchvision.transforms.v2.": V2, "torchvision.transforms.": V1, "timm.data.": TIMM}
Ops = tuple[PictureOp, ...]


class Unknown(Exception):
    """The step has no op. The message says why."""


def library_of(step: Any) -> str | None:
    """That defines its exact type. A subclass of the user's has none."""
    module = type(step).__module__
    return next((name for start, name in _LIBRARIES.items() if module.startswith(start)), None)


@dataclass(frozen=True)
class State:
    """What a step is given."""

    # A picture of all 256 levels, after the transform's own conversions. It has the type that the
    # next step expects, and its values are the table that the kernel writes the batch through.
    ramp: Any
    converted: bool = False  # its values are no longer the levels
    erased: bool = False

    @property
    def is_pillow(self) -> bool:
        return isinstance(self.ramp, Image.Image)

    @property
    def channels(self) -> int:
        return len(self.ramp.getbands()) if self.is_pillow else len(self.ramp)

    def require_levels(self) -> None:
        if self.converted or self.erased:
            raise Unknown("it comes after erasing or after the conversion of the values")


Read = Callable[[Any, State], Ops]


@dataclass(frozen=True)
class Translator:
    read: Read
    arguments: frozenset[str]  # all that it models. A step with another is unknown.
    needs_levels: bool = True  # or else it gives the same before and after a conversion


class Translators(dict[str, Translator]):
    """By the name of a class."""

    def reads(
        self, names: str, arguments: str = "", needs_levels: bool = True
    ) -> Callable[[Read], Read]:
        def register(read: Read) -> Read:
            translator = Translator(read, frozenset(arguments.split()), needs_levels)
            self.update(dict.fromkeys(names.split(), translator))
            return read

        return register


def changed_by_user(step: Any) -> bool:
    return any(map(vars(step).get, ("forward", "_forward_hooks", "_forward_pre_hooks")))


def require_only(step: Any, arguments: frozenset[str]) -> None:
    """A later version of its library may add one, and a user may replace a method."""
    public = {name for name in vars(step) if not name.startswith("_")} - {"training"}
    if others := sorted(public - arguments):
        raise Unknown(f"its attribute {others[0]} is not modelled")
    if changed_by_user(step):
        raise Unknown("it has a hook")


def whole_numbers(value: Any, counts: Sequence[int], least: int = 1) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(values) not in counts or not all(
        isinstance(v, Integral) and int(v) >= least for v in values
    ):
        raise Unknown(f"{value!r} is not modelled")
    return tuple(map(int, values))


def width_and_height(size: Any) -> tuple[int, int]:
    sides = whole_numbers(size, (1, 2))
    return sides[-1], sides[0]


def range_of(value: Sequence[float], above: float | None = None) -> Range:
    low, high = map(float, value)
    if low > high or (above is not None and low <= above):
        raise Unknown(f"the range {value!r} is not modelled")
    return low, high


def fill_of(colour: Any, state: State, mask: Any = None) -> Fill:
    values = [*colour] if isinstance(colour, Sequence) else [colour or 0]
    given = [*values, *([] if mask is None else [mask])]
    if len(values) not in (1, state.channels) or not all(
        isinstance(value, Real) and 0 <= float(value) <= 255 for value in given
    ):
        raise Unknown(f"the fill {colour!r} is not modelled")
    fill = Fill(*map(int, values * (3 // len(values))))
    return fill if mask is None else fill._replace(mask=int(mask))


def erased_values(mean: Sequence[float], noise: bool, state: State) -> dict[str, Any]:
    """The arguments of `Erasing`."""
    if state.is_pillow or len(mean) not in (1, state.channels):
        raise Unknown("it needs a tensor, and a value for each channel")
    is_byte = not noise and all(0 <= value <= 255 for value in mean)
    if state.ramp.dtype != torch.float32 and not (state.ramp.dtype == torch.uint8 and is_byte):
        raise Unknown(f"erasing {state.ramp.dtype} with this value is not modelled")
    return {"mean": (*map(float, mean),) * (3 // len(mean)), "spread": (float(noise),) * 3}
