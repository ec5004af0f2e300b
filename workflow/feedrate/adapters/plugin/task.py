"""A task as a plugin gets it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from torch.utils.data import get_worker_info

from feedrate.adapters.contract import Task
from feedrate.adapters.workers import worker_choices
from feedrate.errors import Unsupported
from feedrate.formats import spec_of, tar, tfrecord
from feedrate.formats.files import loose_fields
from feedrate.formats.plugin.records import INDEX, plugin_field
from feedrate.loader.order import epoch_order
from feedrate.media.orientation import Crop
from feedrate.plugins import interface
from feedrate.records.fields import Field, Schema, safe_key
from feedrate.workloads.ops import choose_all
from feedrate.workloads.pictures.crops import crop_of

# What a field is called inside a record, in the formats that name them.
_STORED_AS: dict[str, Callable[[Schema, Field], list[str]]] = {
    "tar": tar.suffixes,
    "tfrecord": lambda schema, field: [tfrecord.feature_name(schema, field)],
}


def _seed(task: Task) -> int:
    """A library counts its epochs from 0, and would repeat the first ones of a resumed training."""
    if not task.first_epoch:
        return task.seed
    return Random(f"{task.seed} {task.first_epoch}").getrandbits(31)


class _Crops:
    def __init__(self, task: Task) -> None:
        self._seed, self._ops = _seed(task) + task.rank, task.work.ops
        self._process, self._random = os.getpid(), Random(self._seed)

    def __call__(self, width: int, height: int) -> Crop:
        if self._process != os.getpid():  # or every worker would draw the same
            worker = getattr(get_worker_info(), "id", os.getpid())
            self._process, self._random = os.getpid(), Random(f"{self._seed} {worker}")
        return crop_of(self._ops, choose_all(self._ops, self._random.random, (width, height)))


class _RankSampler:
    """DistributedSampler would repeat samples to even the ranks out, and not say which."""

    def __init__(self, task: Task) -> None:
        self._task, self._epoch = task, task.first_epoch - 1

    def _order(self, epoch: int) -> list[int]:
        task = self._task
        whole = epoch_order(len(task.samples), task.shuffle, task.seed, epoch)
        return whole[task.rank :: task.world_size].tolist()

    def __len__(self) -> int:
        return self._task.own

    def __contains__(self, index: object) -> bool:
        return index in self._order(max(self._epoch, self._task.first_epoch))

    def __iter__(self) -> Iterator[int]:
        self._epoch += 1
        yield from self._order(self._epoch)


def decoded_image(task: Task) -> Field | None:
    name = task.work.decoded[0].name if task.scales else None
    return next((field for field in task.samples.fields if field.name == name), None)


def _fields(task: Task) -> dict[Field, interface.Field]:
    manifest = task.dataset.manifest
    schema, wanted = manifest.schema, [*task.samples.fields, *filter(None, [manifest.schema.label])]
    if manifest.plugged:
        held = manifest.layout["fields"][task.dataset.split]
        return {
            field: plugin_field(field, held[field.name]) for field in wanted if field.name in held
        }
    stored_as = _STORED_AS.get(manifest.format)
    return {
        f: plugin_field(f, f.optional, stored_as(schema, f) if stored_as else []) for f in wanted
    }


def _files(task: Task) -> list[str]:
    dataset, manifest = task.dataset, task.dataset.manifest
    if ending := spec_of(manifest.format).shard_extension:
        ending += ".gz" if manifest.compressed else ""
        return [f"{manifest.folder}/{shard.name}.{ending}" for shard in dataset.shards]
    if not spec_of(manifest.format).file_per_payload:
        return []
    field, *others = task.samples.fields
    if others or field.optional or field not in loose_fields(manifest.schema, manifest.layout):
        raise Unsupported("it takes loose files only where each record is one file")
    numbers = dataset.spans[field.name]["file"].tolist()
    return [os.fsdecode(dataset.files.path(number)) for number in numbers]


def plugins_task(task: Task, scratch: Path, collate: Callable[[Any], Any]) -> interface.Task:
    dataset, manifest, fields = task.dataset, task.dataset.manifest, _fields(task)
    path = manifest.folder / safe_key(dataset.split) if manifest.plugged else manifest.folder
    image, decoded = decoded_image(task), task.work.decoded
    plain = image and len(decoded) == 1 and not image.optional
    return interface.Task(
        format=manifest.format,
        path=path if isinstance(path, Path) else str(path),
        files=_files(task),
        labels=dataset.labels if spec_of(manifest.format).file_per_payload else None,
        shards=tuple(
            range(s.start - dataset.start, s.stop - dataset.start) for s in dataset.shards
        ),
        fields=(*fields.values(), INDEX),
        workload=task.workload,
        image=fields.get(image) if image else None,
        needs_collate=bool(decoded) and not plain,
        size=task.samples.view.size,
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
        sampler=_RankSampler(task),
        crop=_Crops(task),
        collate=collate,
        data_loader_choices=worker_choices(task),
    )
