"""The `tf.data.Dataset` of a task."""

import math
import os
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from feedrate.peers.columns import stacks
from feedrate.peers.tfdata.pictures import cropped
from feedrate.plugins import Field, Task

Dataset = tf.data.Dataset
Tensors = dict[str, Any]
ABSENT = os.urandom(16)  # stands for a feature that a record lacks, as b"" is a value
_OPEN_SHARDS = 16
_as_it_is = tf.autograph.experimental.do_not_convert  # AutoGraph is slow, and writes files


def fills_rows(field: Field) -> bool:
    return stacks(field) and 0 not in (field.shape or ())


def _is_small(field: Field) -> bool:
    """Whether handing one value to another thread costs more than reading it."""
    return field.kind != "bytes" and math.prod(field.shape or ()) <= 4096


def _threads(task: Task) -> int:
    return task.settings["threads"] or tf.data.AUTOTUNE


def _examples(task: Task) -> Any:
    """Each record's index, and its Example."""
    compression = "GZIP" if task.files[0].endswith(".gz") else ""

    def read(path: Any, start: Any, stop: Any) -> Any:
        return Dataset.zip(Dataset.range(start, stop), tf.data.TFRecordDataset(path, compression))

    starts, stops = [own.start for own in task.shards], [own.stop for own in task.shards]
    shards = Dataset.from_tensor_slices(
        ([*map(os.fsencode, task.files)], np.array(starts), np.array(stops))
    )
    if task.shuffle:
        shards = shards.shuffle(len(starts), task.seed)
    cycle = min(len(starts), max(_OPEN_SHARDS, task.cores)) if task.shuffle else 1
    examples = shards.interleave(
        _as_it_is(read),
        cycle_length=cycle,
        block_length=32 if all(map(_is_small, task.fields)) else 1,
        num_parallel_calls=min(_threads(task), cycle),
    ).apply(tf.data.experimental.assert_cardinality(task.count))
    return (
        examples.shuffle(task.settings["shuffle_buffer"], task.seed) if task.shuffle else examples
    )


def _parse(task: Task, index: Any, examples: Any) -> Tensors:
    """One Example, or a batch."""
    fields = task.fields[:-1]
    features = {
        field.stored_as[0]: tf.io.FixedLenFeature((), tf.int64)
        if field.kind == "int"
        else tf.io.FixedLenFeature((), tf.string, ABSENT if field.optional else None)
        for field in fields
    }
    parsed = tf.io.parse_example(examples, features)
    return {field.name: parsed[field.stored_as[0]] for field in fields} | {"index": index}


def _indices(task: Task) -> Any:
    if task.world_size == 1:
        indices = Dataset.range(task.count)
        return indices.shuffle(task.count, task.seed) if task.shuffle else indices
    order = Dataset.from_generator(
        lambda: [np.fromiter(task.sampler, np.int64)],
        output_signature=tf.TensorSpec([None], tf.int64),
    )
    return order.unbatch()


def _file_reader(task: Task) -> Any:
    paths = tf.constant([*map(os.fsencode, task.files)])
    labels = {} if task.labels is None else {"label": tf.constant(task.labels)}
    name = next(field.name for field in task.fields if field.kind != "int")

    def read(index: Any) -> Tensors:
        record = {key: tf.gather(column, index) for key, column in labels.items()}
        return record | {name: tf.io.read_file(tf.gather(paths, index)), "index": index}

    return read


def _with_rows(task: Task, tensors: Tensors) -> Tensors:
    """As bytes, since `decode_raw` lacks some dtypes."""
    names = [field.name for field in task.fields if fills_rows(field)]
    return tensors | {name: tf.io.decode_raw(tensors[name], tf.uint8) for name in names}


def _epoch(task: Task) -> Any:
    if task.format == "files":
        source, read = _indices(task), _file_reader(task)
    else:
        source, read = _examples(task), partial(_parse, task)

    def record(*item: Any) -> Tensors:
        return _with_rows(task, read(*item))

    def decoded(item: Any, seed: Any) -> Tensors:
        assert task.image
        tensors = record(*tf.nest.flatten(item))
        pixels, crop = cropped(task, stored := tensors[task.image.name], seed)
        proof = {"stored": stored, "crop": crop} if task.proof else {}
        return tensors | {task.image.name: pixels} | proof

    if task.image:
        seeds = Dataset.random(task.seed + task.rank, rerandomize_each_iteration=True)
        samples = Dataset.zip(source, seeds).map(_as_it_is(decoded), _threads(task))
        return samples.batch(task.batch_size)
    if task.format == "files":
        return source.map(_as_it_is(record), _threads(task)).batch(task.batch_size)
    return source.batch(task.batch_size).map(_as_it_is(record), _threads(task))


def batches(task: Task) -> Any:
    """Epoch after epoch. Each ends on a batch of its own."""
    options = tf.data.Options()
    options.deterministic = not task.shuffle
    if threads := task.settings["threads"]:
        options.autotune.enabled = False
        options.threading.private_threadpool_size = threads
        options.threading.max_intra_op_parallelism = 1
    return _epoch(task).repeat().prefetch(task.settings["prefetch"]).with_options(options)
