"""The `dali` loader: builds the pipeline, keeps it at the right epoch, and finishes its batches."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, pipeline_def
from nvidia.dali.pipeline import do_not_convert
from torch.utils.dlpack import from_dlpack

from feedrate.adapters.dali.graph import Graph
from feedrate.adapters.dali.source import Source
from feedrate.adapters.readers.shards import to_npy
from feedrate.adapters.recut import recut
from feedrate.adapters.spec_loader import Engine, SpecLoader
from feedrate.adapters.split import Numbers, Split
from feedrate.loader.batch import CHOSEN, STORED, Batch
from feedrate.loader.gpu import copied, current
from feedrate.loader.order import Share
from feedrate.stages import COLLATING
from feedrate.workloads.arrays import pass_on
from feedrate.workloads.assembly import Assembly, as_tensors
from feedrate.workloads.blobs import Blobs, by_clip
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Input
from feedrate.workloads.transforms.outputs import joined_views

# What DALI draws depends on all that its pipeline has run. So a pipeline serves fixed epochs, and
# to resume is to build it again and run it up to that place. Building takes time, so on a small
# dataset it serves enough epochs for this many batches: fewer where the CPU decodes them.
_FAST_BATCHES, _SLOW_BATCHES = 1024, 128


def _where_present(encoded: Any, decode: Any, blanks: Any) -> Any:
    """DALI turns this `if` into its own, as its decoders take no empty sample."""
    if encoded.shape()[0] > 0:  # noqa: SIM108
        outputs = decode(encoded)
    else:
        outputs = blanks()
    return outputs


def stacked_arrays(field: Input, stored: Any, count: int, frames: int) -> torch.Tensor:
    """A view of the stored bytes of arrays of one shape, wherever they are."""
    dtype = torch.from_numpy(np.empty(0, field.dtype)).dtype
    rows = from_dlpack(stored.as_tensor())[: count * (frames or 1)].view(dtype)
    return rows.view(*((count, frames) if frames else (count,)), *(field.shape or ()))


class PipelineEngine:
    def __init__(self, split: Split, share: Share) -> None:
        self._split, self._share, self._spec = split, share, split.spec
        self._workload, self._device = split.spec.workload, current(torch.device(split.spec.device))
        self._on_gpu = self._device.type == "cuda"
        self._source: Source = split.spec.reader(split)
        self._graph: Graph = split.spec.decoder(split, self._source, self._on_gpu)
        passed_on, parsed = self._workload.passed_on, self._source.parsed
        # The inputs that DALI copies to the GPU as they are, and those that Python gets as bytes.
        self._copied = [
            field
            for field in passed_on
            if self._on_gpu and field.stacks and field.fixed_size and field.name not in parsed
        ]
        self._stored = [f for f in (*passed_on, *self._graph.reads) if f not in self._copied]
        if self._spec.proof:
            self._stored = [*self._workload.inputs]
        self._sizes = self._batch_sizes()
        self._pipeline: Any = None
        self._epochs, self._done = range(0), 0  # those of the pipeline, and its batches so far

    def _batch_sizes(self) -> list[int]:
        """The samples in each run of an epoch, without padding."""
        share = self._share
        if not self._source.pads:
            return np.diff(share.bounds()).tolist()
        own, most = (replace(share, rank=r, last_batch="partial").count for r in (share.rank, 0))
        return [min(share.batch_size, own - first) for first in range(0, most, share.batch_size)]

    def _epochs_with(self, epoch: int) -> range:
        slow = self._workload.decoded and not self._on_gpu
        runs = len(self._sizes)
        least = max(_SLOW_BATCHES if slow else _FAST_BATCHES, runs / self._split.read_fraction)
        each_alone = self._spec.settings.get("reset_each_epoch") and not self._source.pads
        count = 1 if each_alone else math.ceil(least / runs)
        return range(first := epoch - epoch % count, first + count)

    def define(self, epochs: range) -> Any:
        """The pipeline, which is not built yet."""
        spec, graph, decoded = self._spec, self._graph, self._workload.decoded
        options = {
            "batch_size": self._share.batch_size * (self._workload.frames or 1),
            "num_threads": spec.settings["threads"],
            "device_id": self._device.index,
            "seed": Random(f"{spec.seed} {epochs.start} {self._share.rank}").randrange(2**31),
            "prefetch_queue_depth": spec.settings["prefetch"],
            "exec_dynamic": True,  # it gives its outputs away, so a batch stays valid uncopied
        }

        def read() -> tuple[Any, list[Any]]:
            nodes, identifying = self._source.nodes(self._share, epochs, graph)
            self._identifying = len(identifying)
            stored = [nodes[field] for field in self._stored]
            return nodes, [*identifying, *stored, *(nodes[field].gpu() for field in self._copied)]

        optional = decoded and decoded[0].optional and not self._workload.frames
        if not optional and not graph.has_conditions:
            with Pipeline(**options) as pipeline:
                nodes, outputs = read()
                pipeline.set_outputs(*outputs, *graph.outputs(nodes))
            return pipeline
        plain_read, blanks = do_not_convert(read), do_not_convert(lambda: graph.blanks())
        decode = do_not_convert(lambda encoded: graph.outputs({decoded[0]: encoded}))

        def conditional() -> Any:
            nodes, outputs = plain_read()
            if optional:
                made = _where_present(nodes[decoded[0]], decode, blanks)
            else:
                made = graph.outputs(nodes)
            return (*outputs, *made)

        return pipeline_def(enable_conditionals=True)(conditional)(**options)

    def _run(self) -> tuple[Numbers, list[Any]]:
        """On the consumer's stream, which then waits for the outputs, and frees them in turn."""
        stream = torch.cuda.current_stream(self._device) if self._on_gpu else None
        outputs, count = [*self._pipeline.run(stream)], self._sizes[self._done % len(self._sizes)]
        self._done += 1
        with COLLATING:
            index = self._source.identify(outputs[: self._identifying], count)
        return index, outputs[self._identifying :]

    def _seek(self, epoch: int) -> None:
        runs = len(self._sizes)
        if not self._spec.shuffle and self._workload.name != "train":  # all epochs are alike
            following, rest = divmod(self._done, runs)
            epoch = following if following in self._epochs and not rest else 0
        if epoch not in self._epochs or self._done > (epoch - self._epochs.start) * runs:
            self._pipeline, self._epochs, self._done = None, self._epochs_with(epoch), 0
            self._pipeline = self.define(self._epochs)
            self._pipeline.build()
        while self._done < (epoch - self._epochs.start) * runs:
            self._run()

    def batches(self, epoch: int, skipped: int) -> Iterator[Batch]:
        self._seek(epoch)
        runs = (self._run() for _ in self._sizes)
        batches: Iterator[Batch] = (self._batch(epoch, *run) for run in runs if len(run[0]))
        return islice(recut(batches, self._share) if self._source.pads else batches, skipped, None)

    def _column(self, field: Input, tensors: Any, records: Numbers) -> Any:
        count, frames = len(records), self._workload.frames
        if field.name in self._source.parsed:
            arrays = [np.array(tensors[n]) for n in range(count)]
            if not self._workload.raw:
                return arrays
            return [own.tobytes() if field.shape is not None else to_npy(own) for own in arrays]
        if field.stacks and field.fixed_size:
            memory = tensors.as_array()[:count].reshape(-1)
            return by_clip(Blobs(memory, np.full(count, field.fixed_size)), frames)
        shapes = tensors.shape()
        views: list[Any] = [
            memoryview(tensors[n] if shapes[n][0] else b"").cast("B") for n in range(count)
        ]
        if field.optional:
            for position in np.flatnonzero(self._split.lengths(field)[records] < 0):
                views[position] = None
        return by_clip(views, frames)

    def _batch(self, epoch: int, index: Numbers, outputs: list[Any]) -> Batch:
        workload, count, made = self._workload, len(index), iter(outputs)
        with COLLATING:
            batch, records = self._split.known(index), self._split.records_of(index)
            columns = {f.name: self._column(f, next(made), records) for f in self._stored}
            if workload.raw:
                return batch | columns
            for field in self._copied:
                batch[field.name] = stacked_arrays(field, next(made), count, workload.frames)
            out, rng = Assembly(count), SampleRng(self._spec.seed, epoch, index)
            decoded, chosen = self._graph.finish([*made], count, columns, rng, out)
            for field in workload.passed_on:
                if field not in self._copied:
                    pass_on(field, columns[field.name], 0, workload.frames, out)
            batch |= joined_views(decoded | as_tensors(out.outputs(), ()))
            if self._spec.proof:
                batch |= {STORED: [*zip(*columns.values(), strict=True)], CHOSEN: chosen}
            # Labels, boxes and ragged arrays are finished in Python, so DALI cannot copy them.
            return copied(batch, self._device) if self._on_gpu else batch


class DaliLoader(SpecLoader):
    def _share(self) -> Share:
        """Native readers pad an epoch's last batch, and DALI decodes the padding.

        Even batches, which on a small dataset are a little smaller, leave almost none.
        """
        share = super()._share()
        source: Any = getattr(self.spec.reader, "func", self.spec.reader)
        if not source.pads:
            return share
        most = math.ceil(share.samples / share.world_size)
        return replace(share, batch_size=math.ceil(most / math.ceil(most / share.batch_size)))

    def _engine(self, share: Share) -> Engine:
        return PipelineEngine(self.dataset, share)
