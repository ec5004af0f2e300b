"""Audio in DALI. Its decoder also resamples."""

from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types
from nvidia.dali import math as dali_math

from feedrate.adapters.dali.graph import Graph, Nodes, tensor_rows
from feedrate.errors import Unsupported
from feedrate.loader.batch import Batch
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.ops import Cut, Pad, Resample
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.sound.decoder import lengths_name


class SoundGraph(Graph):
    def outputs(self, nodes: Nodes) -> list[Any]:
        match self.workload.ops:
            case (Resample(rate), Cut() | Pad() as last):
                encoded = nodes[self.workload.decoded[0]]
            case _:
                raise Unsupported("DALI only resamples a sound, and then cuts or pads it")
        wave, _ = fn.decoders.audio(encoded, sample_rate=rate, downmix=True)
        if isinstance(last, Pad):
            if self.workload.decoded[0].optional:
                raise Unsupported("the graph for DALI pads only where every sample has a sound")
            return [self.placed(fn.pad(wave)), fn.cast(wave.shape(), dtype=types.INT32)]
        length, at_random = last.length, last.at_random
        spare = dali_math.max(wave.shape()[0] - length, 0)
        start = spare // 2
        if at_random:
            drawn = dali_math.floor(fn.random.uniform(range=[0, 1]) * (spare + 1))
            start = dali_math.min(fn.cast(drawn, dtype=types.INT64), spare)
        start = fn.cast(fn.stack(start), dtype=types.INT32)
        piece = fn.slice(wave, start=start, shape=[length], axes=[0], out_of_bounds_policy="pad")
        return [self.placed(piece), start]

    def blanks(self) -> list[Any]:
        nothing = self.placed(types.Constant(np.zeros(0, np.float32)))
        return [nothing, types.Constant(np.zeros(1, np.int32))]

    def finish(
        self, outputs: list[Any], count: int, columns: dict[str, Any], rng: SampleRng, out: Assembly
    ) -> tuple[Batch, list[Any]]:
        (field,), starts = self.workload.decoded, outputs[1].as_array()[:count].tolist()
        if Pad() in self.workload.ops:
            lengths = torch.tensor(starts)[:, 0]
            waves = tensor_rows(outputs[0], count, False)[:, : int(lengths.max())]
            return {field.name: waves, lengths_name(field.name): lengths}, [[None]] * count
        return {field.name: tensor_rows(outputs[0], count, field.optional)}, starts
