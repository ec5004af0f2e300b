"""The pipeline. Its stages take whole batches, as SPDL advises for work that is quick."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from random import Random
from typing import Any

from spdl.pipeline import PipelineBuilder

from feedrate.peers.columns import stacked, stacks
from feedrate.peers.spdl import pictures, shards
from feedrate.peers.spdl.shards import Record
from feedrate.peers.spdl.stores import Bucket
from feedrate.plugins import Task


def _batch(task: Task, records: list[Record]) -> Any:
    columns: dict[str, Any] = {}
    for field in task.fields:
        values = [record[field.name] for record in records]
        columns[field.name] = stacked(field, values) if stacks(field) else values
    if task.settings.get("decoder") == "ffmpeg":
        return pictures.decoded(task, columns)
    return task.collate(columns) if task.image or task.needs_collate else columns


def _loose(task: Task, index: int, data: Any) -> Record:
    name = next(field.name for field in task.fields if field.kind != "int")
    return {
        name: data,
        "label": None if task.labels is None else task.labels[index],
        "index": index,
    }


async def _fetch(task: Task, bucket: Bucket, index: int) -> Record:
    return _loose(task, index, await bucket.get(task.files[index]))


def _read_batch(task: Task, indices: list[int]) -> Any:
    records = []
    for index in indices:
        with open(task.files[index], "rb", buffering=0) as file:
            records.append(_loose(task, index, file.read()))
    return _batch(task, records)


class _Source:
    """Each epoch's shards; or its indices, which for local files come in batches."""

    def __init__(self, task: Task) -> None:
        self._task, self._random = task, Random(task.seed)

    def __iter__(self) -> Iterator[Any]:
        task = self._task
        if task.format == "tar":
            order = range(len(task.shards))
            return iter(self._random.sample(order, len(order)) if task.shuffle else order)
        indices = iter(task.sampler)
        if isinstance(task.path, str):
            return indices
        return iter(lambda: [*islice(indices, task.batch_size)], [])


class Epochs:
    def __init__(self, task: Task) -> None:
        self._task, self._source, self._random = task, _Source(task), Random(task.seed)
        self._bucket = Bucket(task.path) if isinstance(task.path, str) else None
        self._pipeline: Any = None
        self._goes_on = False
        self.queue = task.settings["prefetch"] + task.settings["threads"]

    def _build(self) -> Any:
        task, bucket, threads = self._task, self._bucket, self._task.settings["threads"]
        readers = task.settings.get("requests", threads)
        order = "completion" if task.shuffle else "input"
        # Stopping a pipeline takes up to 0.1 s, so one serves all epochs. But on S3, where an
        # epoch is timed alone, it must not go on to fetch the next.
        builder = PipelineBuilder().add_source(self._source, continuous=not bucket)
        if task.format == "tar":
            opener = bucket.open if bucket else partial(open, mode="rb", buffering=1 << 20)
            builder.pipe(
                partial(shards.pieces, task, opener), concurrency=readers if task.shuffle else 1
            )
            builder.pipe(shards.Mixer(task, self._random).batches)
        elif bucket:
            builder.pipe(partial(_fetch, task, bucket), concurrency=readers, output_order=order)
            builder.aggregate(task.batch_size)
        finish = _batch if bucket or task.format == "tar" else _read_batch
        builder.pipe(partial(finish, task), concurrency=threads, output_order=order)
        return builder.add_sink(task.settings["prefetch"]).build(
            num_threads=threads + readers,
            max_failures=0,  # by default it drops what fails, and goes on
            use_thread_output_queue=True,
        )

    def __iter__(self) -> Iterator[Any]:
        if not self._goes_on:
            self.close()
            self._pipeline = self._build()
            self._pipeline.start()
        self._goes_on = False
        yield from self._pipeline
        self._goes_on = not self._bucket

    def close(self) -> None:
        pipeline, self._pipeline, self._goes_on = self._pipeline, None, False
        if pipeline:
            pipeline.stop()
