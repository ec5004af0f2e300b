"""What `stand_ins.Filling` and `stand_ins.Empty` are for DALI, whose own threads then do all."""

from typing import Any

import numpy as np
from nvidia.dali import fn, types

from feedrate.adapters.dali.graph import Graph, Nodes, tensor_rows
from feedrate.adapters.dali.source import Source
from feedrate.adapters.split import Numbers, Split
from feedrate.loader.batch import Batch
from feedrate.loader.order import Share


class NoSource(Source):
    def nodes(self, share: Share, epochs: range, graph: Graph) -> tuple[Nodes, list[Any]]:
        return {}, []

    def identify(self, outputs: list[Any], count: int) -> Numbers:
        return np.arange(count)


class FillingGraph(Graph):
    def __init__(self, split: Split, source: Any, on_gpu: bool, size: int) -> None:
        super().__init__(split, source, on_gpu)
        self._size = size

    def outputs(self, nodes: Nodes) -> list[Any]:
        return [fn.ones(shape=[self._size], dtype=types.UINT8)]

    def finish(self, outputs: list[Any], count: int, *_: Any, **__: Any) -> tuple[Batch, list[Any]]:
        return {"data": tensor_rows(outputs[0], count, optional=False)}, []
