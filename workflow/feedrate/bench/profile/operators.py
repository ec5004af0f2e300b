"""DALI does not time its operators, so each runs alone on the inputs that it has in the graph."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali.data_node import DataNode

from feedrate.adapters.dali.adapter import complete
from feedrate.adapters.split import split_of
from feedrate.bench import batches
from feedrate.bench.cells import WARM
from feedrate.bench.isolation import heartbeat
from feedrate.bench.profile import driving
from feedrate.bench.profile.stages import ALONE, DECODE, Cost
from feedrate.bench.trial_config import TrialConfig
from feedrate.loader.batch import INDEX, Batch
from feedrate.workloads.sample_rng import SampleRng

_BATCHES = 8  # the most that are held, and timed
_STAGES = {
    **{f"decoders.{name}": DECODE for name in ("image", "image_slice", "numpy", "audio")},
    **dict.fromkeys(("peek_image_shape", "transpose", "coord_transform"), DECODE),
    "random_crop_generator": "crop",
    "resize": "resize",
    "color_twist": "jitter",
    "flip": "flip",
    "slice": "cut",
}


class _Call(NamedTuple):
    stage: str
    operator: Any
    given: dict[int | str, Any]  # its arguments, by place or by name

    @property
    def inputs(self) -> dict[int | str, Any]:
        return {key: value for key, value in self.given.items() if isinstance(value, DataNode)}


@contextmanager
def _noting() -> Iterator[list[_Call]]:
    """The operators that are put into a graph meanwhile."""
    calls, originals = list[_Call](), []

    def note(stage: str, operator: Any, *arguments: Any, **options: Any) -> Any:
        calls.append(_Call(stage, operator, dict[Any, Any](enumerate(arguments)) | options))
        return operator(*arguments, **options)

    for path, stage in _STAGES.items():
        *modules, name = path.split(".")
        owner = reduce(getattr, modules, fn)
        originals.append((owner, name, getattr(owner, name)))
        setattr(owner, name, partial(note, stage, getattr(owner, name)))
    yield calls
    for original in originals:
        setattr(*original)


def _pipeline(size: int, threads: int) -> Any:
    return Pipeline(size, threads, device_id=None, seed=0, prefetch_queue_depth=1)


class _Alone:
    def __init__(self, call: _Call, size: int) -> None:
        self.stage, self._keys = call.stage, [*call.inputs]
        with _pipeline(size, 1) as self._pipeline:
            given = call.given | {key: fn.external_source(name=str(key)) for key in self._keys}
            named = {key: value for key, value in given.items() if isinstance(key, str)}
            made = call.operator(*(given[key] for key in given if key not in named), **named)
            # Giving out the result itself would add a copy.
            self._pipeline.set_outputs((made[0] if isinstance(made, list) else made).shape())
        self._pipeline.build()

    def time(self, inputs: Iterator[Any]) -> Any:
        """Takes its own from `inputs`. Gives the seconds, on the wall and of CPU."""
        for key in self._keys:
            self._pipeline.feed_input(str(key), next(inputs))
        start = np.array([time.perf_counter(), time.process_time()])
        self._pipeline.run()
        return np.array([time.perf_counter(), time.process_time()]) - start


def _stored(batch: Batch, name: str, frames: int) -> list[Any]:
    column = chain(*batch[name]) if frames else batch[name]
    return [np.frombuffer(data, np.uint8) for data in column if data is not None]


def time_each(config: TrialConfig, seconds: float) -> dict[str, Cost]:
    if not (task := config.task()).work.decoded:
        return {}
    spec, frames = complete(task.dataset.manifest, task.spec), task.samples.frames
    graph = spec.decoder(split := split_of(spec), spec.reader(split), on_gpu=False)
    fields = task.work.decoded if frames else task.work.decoded[:1]
    size = task.batch_size * (frames or 1)
    if task.transforms:  # operators under conditions cannot be taken out, so they count as "other"
        graph = graph.until_first_condition()
        fields = (*fields, *graph.masks)
    with _pipeline(size, task.cores) as whole:
        keys: list[Any] = [*fields, None] if graph.draws else [*fields]
        sources = {key: fn.external_source(name=f"in{n}") for n, key in enumerate(keys)}
        with _noting() as calls:
            graph.outputs(sources)
        whole.set_outputs(*(node for call in calls for node in call.inputs.values()))
    whole.build()
    operators = [_Alone(call, size) for call in calls]

    spent, samples, done = defaultdict[str, Any](float), 0, None
    with driving.endless(replace(config, workload="raw", cache=WARM)) as stream:
        # All are read first, as the reader's threads would use the CPU on an operator's clock.
        held = [next(stream) for _ in range(min(task.batches, _BATCHES))]
    for batch in chain(held[:1], held):
        if (columns := [_stored(batch, field.name, frames) for field in fields])[0]:
            if graph.draws:
                index = batch[INDEX].numpy()
                columns.append(graph.draw(SampleRng(spec.seed, 0, index), len(index)))
            inputs = iter(whole.run(**{f"in{n}": own for n, own in enumerate(columns)}))
            for operator in operators:
                spent[operator.stage] += operator.time(inputs)
        samples += batches.count(batch)
        heartbeat()
        if not done:  # that was the warm-up
            spent, samples, done = defaultdict(float), 0, driving.after(seconds)
        elif done():
            break
    return {stage: Cost(s[0] / samples, s[1] / samples, ALONE) for stage, s in spent.items()}
