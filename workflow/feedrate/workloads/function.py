"""The user's own function as the workload: one sample's dict in, and a dict of values out."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from PIL import Image

from feedrate.caching import cached_value
from feedrate.stages import COLLATING, USER_FUNCTION
from feedrate.usercode import load
from feedrate.workloads.arrays import value_of
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.decoder import Columns, Decoder
from feedrate.workloads.ops import Draw
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.seeding import Generators


class UserFunction(Decoder):
    """Seeds the function's generators for each sample."""

    @cached_value
    def function(self) -> Callable[..., Any]:
        given = self.workload.function
        return given if callable(given) else load(str(given))

    @cached_value
    def generators(self) -> Generators:
        return Generators(self.function)

    def find_generators(self) -> None:
        """Anew, as the function may hold others by now."""
        self.generators = Generators(self.function)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "generators"}

    def started(self, samples: Sequence[Any], rng: SampleRng) -> list[tuple[Any, Draw]]:
        """The arguments of `apply` for each. A subclass may do some work for all at once."""
        return [(parts, rng.at(position)) for position, parts in enumerate(samples)]

    def apply(self, parts: Any, draw: Draw | None) -> dict[str, Any]:
        inputs = self.workload.inputs
        values = ((f.name, value_of(f, data)) for f, data in zip(inputs, parts, strict=False))
        sample = parts[-1] | {name: value for name, value in values if value is not None}
        if draw:
            self.generators.seed(draw)
        with USER_FUNCTION:
            made = self.function(sample)
        if made is None:
            raise ValueError("the function returned None, and must return a dict or an array")
        named = made if isinstance(made, Mapping) else {inputs[0].name: made}
        return {name: _as_array(value) for name, value in named.items()}

    def store(self, values: dict[str, Any], position: int, out: Assembly) -> None:
        """It keeps no reference to the values' memory."""
        with COLLATING:
            for name, value in values.items():
                if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
                    native = value.dtype.newbyteorder("=")
                    out.slot(name, position, value.shape, native)[...] = value
                else:
                    out.put(name, position, deepcopy(value))

    def decode_many(self, columns: Columns, first: int, rng: SampleRng, out: Assembly) -> list[Any]:
        with self.generators.restoring():  # this may be the training loop's own thread
            self.begin(rng.at(first))
            return super().decode_many(columns, first, rng, out)

    def begin(self, draw: Draw) -> None:
        pass

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> None:
        self.store(self.apply(parts, draw), position, out)


class BatchSeededFunction(UserFunction):
    """Seeds once a batch, which costs less, and is enough where one worker makes all of it."""

    def begin(self, draw: Draw) -> None:
        self.generators.seed(draw)

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> None:
        self.store(self.apply(parts, None), position, out)


def _as_array(value: Any) -> Any:
    """A copy of numbers, as the function may use the same buffer for the next sample."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray | np.number | int | float | Image.Image):
        array = np.array(value, order="C")
        return array if array.dtype.kind in "biufc" else value
    return value
