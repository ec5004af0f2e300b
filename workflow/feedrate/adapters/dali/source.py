"""What feeds a DALI pipeline with stored bytes: Python, or one of DALI's own `readers`."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from feedrate.adapters.dali.graph import Graph, Nodes
from feedrate.adapters.readers.base import Assignment, Reader
from feedrate.adapters.split import Numbers, Split
from feedrate.loader.order import Share
from feedrate.stages import READING
from feedrate.workloads.sample_rng import SampleRng


class Source(ABC):
    pads = False  # every rank gets as many batches, all of them full
    parsed: tuple[str, ...] = ()  # inputs that come as arrays, and not as their stored bytes

    def __init__(self, split: Split) -> None:
        self.split, self.spec, self.inputs = split, split.spec, split.spec.workload.inputs

    @abstractmethod
    def nodes(self, share: Share, epochs: range, graph: Graph) -> tuple[Nodes, list[Any]]:
        """For a pipeline that reads these epochs. The list has the outputs for `identify`."""

    @abstractmethod
    def identify(self, outputs: list[Any], count: int) -> Numbers:
        """The first records of the next batch's samples."""


class ExternalSource(Source):
    """The format's own library reads. A clip's frames are samples of their own."""

    def __init__(self, split: Split, reader: Callable[[Split], Reader]) -> None:
        super().__init__(split)
        self.reader = reader(split)

    def _batches(
        self, share: Share, epochs: range, graph: Graph, sent: deque[Numbers]
    ) -> Iterator[list[Any]]:
        for epoch in epochs:
            for index, columns in self.reader.batches(Assignment(share, epoch)):
                sent.append(index)
                flat = (chain(*column) if self.split.frames else column for column in columns)
                arrays = [[np.frombuffer(data or b"", np.uint8) for data in own] for own in flat]
                if graph.draws:
                    arrays.append(graph.draw(SampleRng(self.spec.seed, epoch, index), len(index)))
                yield arrays

    def nodes(self, share: Share, epochs: range, graph: Graph) -> tuple[Nodes, list[Any]]:
        self._sent = deque[Numbers]()  # of the batches that are under way
        batches = self._batches(share, epochs, graph, self._sent)

        def read() -> list[Any]:
            with READING:
                return next(batches)

        dtypes = [types.UINT8] * len(self.inputs) + ([types.FLOAT] if graph.draws else [])
        nodes = fn.external_source(read, len(dtypes), dtype=dtypes)
        return dict(zip([*self.inputs, None], nodes, strict=False)), []

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        return self._sent.popleft()
