"""The base of the decoders that run in Python: from stored bytes to the outputs of a batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from feedrate.errors import Unsupported, describe
from feedrate.workloads.arrays import pass_on
from feedrate.workloads.assembly import Assembly, as_tensors
from feedrate.workloads.ops import Draw
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Workload

Columns = Sequence[Sequence[Any]]  # for each input, each sample's bytes; for a clip, a list of them


class Undecodable(Exception):
    def __init__(self, problem: str, position: int) -> None:
        super().__init__(problem, position)
        self.position = position  # in the batch

    def __str__(self) -> str:
        return self.args[0]


@contextmanager
def blaming(position: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Undecodable(describe(error), position) from error


class Decoder:
    """It passes on the inputs that have no role. A subclass decodes the others."""

    channels_last: tuple[str, ...] = ()  # the outputs that are handed over with them first
    reads_parts = False  # it takes a large payload as a file, and reads only what it needs
    draws = 12  # the random numbers that are worth making ahead for a sample

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._decoded = [*map(workload.inputs.index, workload.decoded)]
        self._passed_on = [*map(workload.inputs.index, workload.passed_on)]

    def run(
        self, columns: Columns, first: int, rng: SampleRng, out: Assembly, elsewhere: Any = None
    ) -> list[Any]:
        """Some samples, from position `first` of the batch on. Gives what was chosen for each.

        For a user's function, a last column has each sample's name, label and other scalars.
        `elsewhere` has a `decode_many` to use, as worker processes do.
        """
        inputs = self.workload.inputs
        if self.workload.refusal:
            raise Unsupported(self.workload.refusal)
        for place in self._passed_on:
            pass_on(inputs[place], columns[place], first, self.workload.frames, out)
        if not self._decoded:
            return [None] * len(columns[0])
        own = [*(columns[place] for place in self._decoded), *columns[len(inputs) :]]
        return (elsewhere or self).decode_many(own, first, rng, out)

    def decode_many(self, columns: Columns, first: int, rng: SampleRng, out: Assembly) -> list[Any]:
        """The columns are those of `workload.decoded`."""
        samples = enumerate(zip(*columns, strict=True), first)
        return [self.decode_or_blame(parts, position, rng, out) for position, parts in samples]

    def decode_or_blame(self, parts: Any, position: int, rng: SampleRng, out: Assembly) -> Any:
        try:
            return self.decode(parts, rng.at(position), position, out)
        except Exception as error:
            raise Undecodable(describe(error), position) from error

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> Any:
        """One sample. Gives what it chose at random, so that a check can do the same."""
        raise NotImplementedError

    def batch(self, outputs: dict[str, Any]) -> dict[str, Any]:
        return as_tensors(outputs, self.channels_last)
