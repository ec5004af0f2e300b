"""A task as a plugin gets it."""

import os
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from feedrate.errors import Unsupported
from feedrate.formats import BASELINE, tar, tfrecord
from feedrate.formats.files import loose_fields
from feedrate.formats.plugged_records import INDEX, shown
from feedrate.loaders.contract import Task
from feedrate.loaders.workers import RankSampler, worker_choices
from feedrate.plugins import interface
from feedrate.records.fields import Field, safe_key
from feedrate.workloads import crops
from feedrate.workloads.pictures import Pictures

_ENDINGS = {"tar": "tar", "tfrecord": "tfrecord", "recordio": "rec"}


def _seed(task: Task) -> int:
    """A library counts its epochs from 0, and would repeat the first ones of a resumed training."""
    if not task.first_epoch:
        return task.seed
    return Random(f"{task.seed} {task.first_epoch}").getrandbits(31)


class _Crops:
    def __init__(self, task: Task) -> None:
        self._seed, self._augments = _seed(task) + task.rank, task.workload == "train"
        self._process, self._random = os.getpid(), Random(self._seed)

    def __call__(self, width: int, height: int) -> crops.Crop:
        if not self._augments:
            return crops.centre_crop(width, height)
        if self._process != os.getpid():  # or every worker would draw the same
            self._process, self._random = os.getpid(), Random(f"{self._seed} {os.getpid()}")
        return crops.random_crop(self._random, width, height)


def decoded_image(task: Task) -> Field | None:
    step = None if task.workload == "raw" else task.work().step
    return step.fields[0] if isinstance(step, Pictures) else None


def _fields(task: Task) -> dict[Field, interface.Field]:
    manifest = task.dataset.manifest
    schema, wanted = manifest.schema, [*task.samples.fields, *filter(None, [manifest.schema.label])]
    if manifest.plugged:
        held = manifest.layout["fields"][task.dataset.split]
        return {field: shown(field, held[field.name]) for field in wanted if field.name in held}

    def stored_as(field: Field) -> list[str]:
        if manifest.format == "tfrecord":
            return [tfrecord.feature_name(schema, field)]
        return tar.suffixes(schema, field) if manifest.format == "tar" else []

    return {field: shown(field, field.optional, stored_as(field)) for field in wanted}


def _files(task: Task) -> list[str]:
    dataset, manifest = task.dataset, task.dataset.manifest
    if ending := _ENDINGS.get(manifest.format):
        ending += ".gz" * manifest.compressed
        return [f"{manifest.folder}/{shard.name}.{ending}" for shard in dataset.shards]
    if manifest.format != BASELINE:
        return []
    field, *others = task.samples.fields
    if others or field.optional or field not in loose_fields(manifest.schema, manifest.layout):
        raise Unsupported("it takes loose files only where each record is one file")
    numbers = dataset.spans[field.name]["file"].tolist()
    return [os.fsdecode(dataset.files.path(number)) for number in numbers]


def plugins_task(task: Task, scratch: Path, collate: Callable[[Any], Any]) -> interface.Task:
    dataset, manifest, fields = task.dataset, task.dataset.manifest, _fields(task)
    path = manifest.folder / safe_key(dataset.split) if manifest.plugged else manifest.folder
    image, step = decoded_image(task), None if task.workload == "raw" else task.work().step
    plain = image and step and len(step.fields) == 1 and not image.optional
    return interface.Task(
        format=manifest.format,
        path=path if isinstance(path, Path) else str(path),
        files=_files(task),
        labels=dataset.labels if manifest.format == BASELINE else None,
        shards=tuple(
            range(s.start - dataset.start, s.stop - dataset.start) for s in dataset.shards
        ),
        fields=(*fields.values(), INDEX),
        workload=task.workload,
        image=fields.get(image) if image else None,
        needs_collate=bool(step) and not plain,
        batch_size=task.batch_size,
        shuffle=task.shuffle,
        cold=task.cold,
        seed=_seed(task),
        rank=task.rank,
        world_size=task.world_size,
        cores=task.cores,
        settings=dict(task.settings),
        scratch=scratch,
        proof=task.proof,
        sampler=RankSampler(task),
        crop=_Crops(task),
        collate=collate,
        data_loader_choices=worker_choices(task),
    )
