"""FFCV's Loader, with the workload as its pipelines."""

import gc
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np
from ffcv.fields import NDArrayField
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline import Compiler, PipelineSpec
from ffcv.reader import Reader

from feedrate.peers.ffcv import buffers, columns, decoders
from feedrate.peers.ffcv.columns import Column
from feedrate.plugins import Task, Unsupported

_PICTURES = "pictures?"  # an output, by a name that no field can have


class _Compiled(NamedTuple):
    graph: Any
    code: Any


_prepared: dict[str, _Compiled] = {}


def _key(task: Task) -> str:
    return repr((task.path, task.fields, task.workload, task.proof, task.settings))


def prepare(task: Task) -> None:
    """Numba compiles at the first batch. That takes seconds, once for a whole training."""
    if task.proof:
        return
    epochs = Epochs(task, rehearsal=True)
    for _ in epochs:
        pass
    _prepared[_key(task)] = epochs.compiled
    del epochs
    gc.collect()  # a file that is still mapped cannot leave the page cache


class Epochs:
    def __init__(self, task: Task, rehearsal: bool = False) -> None:
        if task.needs_collate:
            raise Unsupported("FFCV has no decoder for sound or boxes, and compiles no function")
        self._task = task
        self._running: Any = None
        self._crops: decoders.Crops = {}
        file = str(Path(task.path, columns.FILE))
        reader = Reader(file)
        self._columns = [Column(reader, field) for field in task.fields]

        # A file without pages, which has only numbers, is all in memory anyway.
        os_cache = task.settings.get("os_cache", True) or not len(reader.alloc_table)
        order = OrderOption.RANDOM if os_cache else OrderOption.QUASI_RANDOM
        cores = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined, unused-ignore]
        compiled = _prepared.pop(_key(task), None)
        Compiler.set_enabled(not compiled)
        try:
            self._loader = loader = Loader(
                file,
                task.batch_size,
                num_workers=min(task.settings.get("threads") or task.cores, cores),
                os_cache=os_cache,
                order=order if task.shuffle and task.world_size == 1 else OrderOption.SEQUENTIAL,
                seed=task.seed % 2**31,
                indices=np.arange(1 if rehearsal else task.count, dtype=np.uint64),
                pipelines=dict.fromkeys(reader.field_names) | self._pipelines(reader),
                drop_last=False,
                batches_ahead=task.settings.get("prefetch", 3),
            )
            self.compiled = compiled or _Compiled(loader.graph, loader.code)
            memory = buffers.pools(self.compiled.graph, task.batch_size)
        finally:
            Compiler.set_enabled(True)
        loader.code = self.compiled.code
        loader.graph = SimpleNamespace(allocate_memory=lambda *_: memory)
        if task.world_size > 1 and not rehearsal:  # FFCV's own shares repeat samples to be even
            loader.next_traversal_order = lambda: np.fromiter(task.sampler, np.uint64)

    def _pipelines(self, reader: Any) -> dict[str, Any]:
        task, specs = self._task, {}
        largest = int(reader.alloc_table["size"].max(initial=1))
        for column in self._columns:
            name = column.name
            if column.field == task.image:
                if not column.is_image:
                    raise Unsupported(f"FFCV holds {column.field.name} as bytes, not as images")
                decoder = decoders.cropping(
                    task.workload, task.size, self._crops if task.proof else None
                )
                flips = [decoders.Flip(task.size)] if task.workload == "train" else []
                specs[_PICTURES] = PipelineSpec(name, decoder, flips)
                if not task.proof:
                    continue
            if column.is_ragged:
                specs[name] = PipelineSpec(name, decoders.Stored(column.pointer, largest))
                if column.files is not None:
                    files = columns.files_of(column.field)
                    specs[files] = PipelineSpec(files, decoders.Stored("ptr", largest))
            elif isinstance(column.type, NDArrayField):
                specs[name] = PipelineSpec(name, decoders.Arrays())
            else:
                specs[name] = PipelineSpec(name, column.type.get_decoder_class()())
        return specs

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.close()
        self._running = epoch = iter(self._loader)
        names = list(self._loader.pipeline_specs)
        while self._running is epoch and (outputs := self._next()):
            yield self._batch(dict(zip(names, outputs, strict=True)))
            del outputs

    def _next(self) -> Any:
        """FFCV would wait for ever for a thread that has failed."""
        epoch = self._running
        queue = epoch.output_queue
        with queue.not_empty:
            while not queue.not_empty.wait_for(lambda: queue.queue, timeout=1):
                if not epoch.is_alive():
                    self._running = None
                    raise RuntimeError("FFCV's loading thread failed: see its traceback in the log")
        if (outputs := next(epoch, None)) is None:
            self._running = None
        return outputs

    def close(self) -> None:
        if self._running:
            self._running.iter_ixes = iter(())
        while self._running:
            self._next()

    def _batch(self, outputs: dict[str, Any]) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        indices = outputs["index"][:, 0]
        for column in self._columns:
            field = column.field
            if field == self._task.image:
                batch |= self._pictures(column, indices, outputs)
            elif column.is_ragged:
                batch[field.name] = _stored(column, indices, outputs)
            elif field.shape is not None:
                batch[field.name] = outputs[column.name].view(field.dtype).reshape(-1, *field.shape)
            elif field.optional:
                batch[field.name] = column.values(indices, outputs[column.name][:, 0].tolist())
            else:
                batch[field.name] = outputs[column.name][:, 0]
        return batch

    def _pictures(self, image: Column, indices: Any, outputs: dict[str, Any]) -> dict[str, Any]:
        made = outputs[_PICTURES]
        pictures, flips = made if isinstance(made, tuple) else (made, [False] * len(made))
        if not self._task.proof:
            return {image.field.name: pictures}
        crops = [self._crops.pop(at) for at in image.entries[image.pointer][indices].tolist()]
        return {
            image.field.name: pictures,
            "stored": _stored(image, indices, outputs),
            "crop": np.column_stack((crops, flips)),
            "filter": "area",
        }


def _stored(column: Column, indices: Any, outputs: dict[str, Any]) -> list[Any]:
    files = outputs.get(columns.files_of(column.field))
    return column.values(indices, _split(*outputs[column.name]), files and _split(*files))


def _split(flat: Any, edges: Any) -> list[Any]:
    data = flat.data
    return [data[start:end] for start, end in pairwise(edges.tolist())]
