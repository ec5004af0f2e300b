"""TensorFlow's `tf.data`, on TFRecord and loose files."""

import os
from typing import Any

from feedrate.peers import ENVS
from feedrate.plugins import Task, Unsupported

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

TITLE = "tf.data"
FORMATS = ("files", "tfrecord")
LIBRARIES = ("tensorflow",)
REQUIREMENTS = ENVS / "tfdata.txt"
DEFAULTS = {"threads": 0}  # which leaves them to AUTOTUNE


def _refuse(task: Task) -> None:
    if task.needs_collate:
        raise Unsupported("its graph here only crops an image that every record has, with no boxes")
    if task.format == "tfrecord" and task.world_size > 1:
        raise Unsupported("it reads a TFRecord from start to end, and not a rank's records")


def choices(task: Task) -> dict[str, list[Any]]:
    _refuse(task)
    threads = [task.cores, 0, *[4 * task.cores] * task.cold]
    settings: dict[str, list[Any]] = {"threads": threads, "prefetch": [2]}
    if task.format == "tfrecord" and task.shuffle:
        settings["shuffle_buffer"] = [8 * task.batch_size]
    if task.image:
        settings["scaled_decoding"] = [True]
    return settings


def prepare(task: Task) -> None:
    """TensorFlow starts its runtime, and loads its kernels, on first use."""
    if task.cold:
        next(iter(loader(task)))


def loader(task: Task) -> Any:
    from feedrate.peers.tfdata.epochs import Epochs

    _refuse(task)
    return Epochs(task)
