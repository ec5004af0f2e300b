"""Defaults and checks for the arguments that `feedrate.Loader` and `plugin_loader` share."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from feedrate import machine, usercode
from feedrate.dataset.reader import Dataset
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.records.fields import AUDIO_MEDIA, CLIPS, IMAGE_MEDIA, TILES, VIDEO_MEDIA, Schema
from feedrate.records.windows import (
    JITTERS,
    LARGEST_SIZE,
    ReadOptions,
    as_sampled,
    check_frame_stride,
)
from feedrate.workloads import WORKLOADS, geometry
from feedrate.workloads.recipes import takes_size
from feedrate.workloads.transforms.given import transform_object
from feedrate.workloads.transforms.named import RECIPES, is_recipe

_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|test[ab]?|testing|dev|eval)(?![a-z])")


def cores_of_rank() -> int:
    return max(1, machine.cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if value < least:
            raise ValueError(f"{name} must be at least {least}, but is {value}")


def for_split(split: str | None, workload: Any, shuffle: bool | None) -> tuple[str, bool]:
    """The workload and `shuffle`. `split` is None unless the user chose one."""
    training = split is None or "train" in split.lower()
    held_out = not training and bool(_HELD_OUT.search(str(split).lower()))
    if workload is None:
        if not (training or held_out):
            raise ValueError(
                f"cannot tell whether the split {quoted(split)} is for training. "
                'Give workload="train", or workload="eval" and shuffle=False'
            )
        workload = "train" if training else "eval"
    if workload not in WORKLOADS:
        raise ValueError(unknown("workload", workload, WORKLOADS))
    return workload, (workload == "train" or not held_out) if shuffle is None else shuffle


def _refuse(dataset: Dataset, name: str, needs: str) -> None:
    raise ValueError(f"{name} is for {needs}, and {quoted(dataset.manifest.folder)} holds none")


@contextmanager
def about_dataset(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except FeedrateError as error:
        folder = quoted(dataset.manifest.folder)
        raise FeedrateError(f"{folder}: {str(error).rstrip('.')}.") from None


def refuse_for_windows(dataset: Dataset, **given: Any) -> None:
    for name in filter(given.get, given) if dataset.manifest.schema.tiling else ():
        raise ValueError(f"{name} is for whole records, and not for windows of arrays")


def check_for_database(dataset: Dataset, in_order: bool, shuffle: bool, windows: Any) -> None:
    if not in_order and not (dataset.manifest.in_database and shuffle):
        raise ValueError("in_order=False is for shuffled reading from Cassandra")
    if windows and dataset.manifest.in_database:
        raise ValueError("shuffle_buffer and direct are for shards. Rows come in any order alike")


def cache_options(dataset: Dataset, folder: Any, size: Any) -> tuple[Path, int | None] | None:
    """The folder, and the most bytes that it may hold."""
    if folder is None:
        if size is not None:
            raise ValueError("cache_size needs a folder as cache")
        return None
    if not dataset.manifest.remote:
        raise ValueError(
            f"cache is for a dataset on S3, and {quoted(dataset.manifest.folder)} is not"
        )
    if not isinstance(folder, str | os.PathLike) or "://" in str(folder):
        raise ValueError(f"cache must be a local folder, but is {folder!r}")
    if size is not None:
        from pydantic import ByteSize, TypeAdapter

        size = int(TypeAdapter(ByteSize).validate_python(size))
    return Path(folder).expanduser().absolute(), size


def _holds(schema: Schema, media: Sequence[str]) -> bool:
    return any({*field.media} & {*media} for field in schema.payloads)


def refuse_without_images(dataset: Dataset, **given: bool) -> None:
    if not _holds(dataset.manifest.schema, IMAGE_MEDIA):
        for name in filter(given.get, given):
            _refuse(dataset, name, "images")


def read_options(dataset: Dataset, workload: str, custom: bool, **given: Any) -> ReadOptions:
    """Refuses those that cannot apply, and leaves out the fields that a crop would not move."""
    if isinstance(given.get("modalities"), str):
        given["modalities"] = given["modalities"].split(",")
    options, schema = ReadOptions(**given), dataset.manifest.schema
    _check_ranges(options)
    changed = [name for name, value in given.items() if value != getattr(ReadOptions, name)]
    if options.transform is not None:
        options = _with_transform(options, workload, custom)
    has_videos = schema.content != CLIPS and _holds(schema, VIDEO_MEDIA)
    for needs, present, names in (
        ("video clips", schema.content == CLIPS or has_videos, ("seq_len",)),
        ("clips with a record for each frame", schema.content == CLIPS, ("num_seq", "jitter")),
        ("large arrays", schema.content == TILES, ("window",)),
        ("video files or large arrays", has_videos or schema.content == TILES, ("stride",)),
        ("audio", _holds(schema, AUDIO_MEDIA), ("sample_rate", "seconds")),
    ):
        for name in names:
            if name in changed and not present:
                _refuse(dataset, name, needs)
    if has_videos and "stride" in changed:
        check_frame_stride(options.stride)
    with about_dataset(dataset):
        schema = as_sampled(schema, options)
    if "size" in changed:
        check_size(schema, options, workload, custom)
    if custom:
        return options
    if not options.modalities and (note := geometry.unmoved_note(schema, options, workload)):
        warnings.warn(note, stacklevel=3)
    return geometry.without_unmoved(schema, options, workload)


def _with_transform(options: ReadOptions, workload: str, custom: bool) -> ReadOptions:
    """A loader has one workload, so its transform is for that one."""
    given = options.transform
    if custom or workload == "raw":
        raise ValueError('transform needs the workload "train" or "eval", and no function')
    if isinstance(given, str) and not is_recipe(given):
        if not usercode.is_named_like_one(given):
            raise ValueError(unknown("transform", given, RECIPES))
        given = usercode.locate(given)
    if not is_recipe(given):  # a function that makes it is called once
        given = transform_object(given, options.size, workload == "train")
    return replace(options, transform=given, eval_transform=given)


def _check_ranges(options: ReadOptions) -> None:
    at_least(1, num_seq=options.num_seq, sample_rate=options.sample_rate)
    if options.seq_len is not None:
        at_least(1, seq_len=options.seq_len)
    if options.jitter not in JITTERS:
        raise ValueError(unknown("jitter", options.jitter, JITTERS))
    if options.seconds is not None and not options.seconds > 0:
        raise ValueError(f"seconds must be over 0, but is {options.seconds}")


def check_size(schema: Schema, options: ReadOptions, workload: str, custom: bool) -> None:
    if not isinstance(options.size, Integral) or not 1 <= options.size <= LARGEST_SIZE:
        raise ValueError(
            f"size must be a whole number from 1 to {LARGEST_SIZE}, but is {options.size!r}"
        )
    if not takes_size(schema, options, workload, custom):
        raise ValueError('size is for the pictures that a named recipe makes in "train" and "eval"')
