"""For each format, the DALI operator that yields stored bytes and labels."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, math, types
from nvidia.dali import tfrecord as features

from feedrate.formats import EXISTING, files, recordio, tar
from feedrate.loaders.contract import BUFFER, BUFFERS_IN_A_TRIAL, Task
from feedrate.loaders.parsing import container, feature_names
from feedrate.loaders.streams import shard_path
from feedrate.records.fields import DETECTION, LABEL, Field
from feedrate.records.spans import npy_header
from feedrate.sequences import in_order
from feedrate.storage import AT_ONCE, S3Path, download, reading
from feedrate.storage.libraries import export_server
from feedrate.workloads.subjects import TIMED_FOR_DETECTION


@dataclass(frozen=True)
class Reader:
    data: dict[Any, Any]  # by field
    labels: Any
    to_numbers: Callable[[Any], NDArray[np.int64]]  # from the `labels` output of one run
    # For an external source, which pads nothing: this rank's samples in an epoch.
    size: Callable[[int], int] | None = None
    # For each batch and field, the positions that lack it. Otherwise an empty value means that.
    absences: deque[list[list[int]]] | None = None
    parsed: tuple[Field, ...] = ()  # fields that come as arrays, and not as their stored bytes


def numbers_of(labels: Any) -> NDArray[np.int64]:
    return labels.as_array().reshape(-1).astype(np.int64)


def _no_labels() -> Any:
    return types.Constant(np.array([-1]))


def _options(task: Task) -> dict[str, Any]:
    # Without padding, a batch would run on into the next epoch. The feed cuts the padding off.
    options = {
        "pad_last_batch": True,
        "shuffle_after_epoch": task.shuffle,
        "shuffle_after_epoch_seed": task.seed % 2**31,
        "dont_use_mmap": not task.settings.get("mmap", False),
        "read_ahead": task.settings.get("read_ahead", False),
    }
    if task.world_size > 1:
        options |= {"shard_id": task.rank, "num_shards": task.world_size}
        options["stick_to_shard"] = not task.shuffle  # which a new order each epoch implies
    if fill := task.settings.get(BUFFER):
        if task.remote:  # it refills from the next epoch, and is timed on few samples
            fill = max(1, min(fill, task.most // BUFFERS_IN_A_TRIAL))
        options |= {"random_shuffle": True, "initial_fill": fill}
    return options


def _paths(task: Task) -> list[str]:
    return [str(shard_path(task.dataset.manifest, shard)) for shard in task.dataset.shards]


def _indices(task: Task, scratch: Path) -> list[str]:
    """DALI takes shards from S3, but their indices only from files."""
    folder, names = task.dataset.manifest.folder, [f"{s.name}.idx" for s in task.dataset.shards]
    if task.remote:
        [*in_order(lambda name: download(folder / name, scratch / name), names, AT_ONCE)]
    return [str((scratch if task.remote else folder) / name) for name in names]


def _is_coco(task: Task) -> bool:
    schema, names = task.dataset.manifest.schema, [field.name for field in task.samples.fields]
    stored = {file.name for file in task.dataset.manifest.files}
    written = schema.content == DETECTION and files.coco_name(task.dataset.split) in stored
    return written and (*names,) == TIMED_FOR_DETECTION and not task.remote and not schema.label


def _coco(task: Task) -> Reader:
    dataset, manifest = task.dataset, task.dataset.manifest
    options = _options(task) | {"avoid_class_remapping": True, "size_threshold": -3e38}
    if len(dataset) < manifest.splits[dataset.split]:
        paths = map(dataset.files.path, dataset.spans["image"]["file"].tolist())
        options["images"] = [os.path.relpath(path.decode(), str(manifest.root)) for path in paths]
    annotations = str(manifest.folder / files.coco_name(dataset.split))
    images, boxes, classes = fn.readers.coco(
        file_root=str(manifest.root), annotations_file=annotations, **options
    )
    fields, nodes = task.samples.fields, (images, boxes, fn.cast(classes, dtype=types.INT64))
    return Reader(
        dict(zip(fields, nodes, strict=True)), _no_labels(), numbers_of, parsed=fields[1:]
    )


def _files(task: Task, scratch: Path) -> Reader:
    if _is_coco(task):
        return _coco(task)
    dataset, data = task.dataset, {}
    for field in task.samples.fields:  # with one seed, the readers keep in step
        names = []
        for file in dataset.spans[field.name]["file"].tolist():
            try:
                names.append(dataset.files.path(file).decode())
            except UnicodeDecodeError:  # DALI takes only UTF-8
                os.symlink(dataset.files.path(file), scratch / str(file))
                names.append(str(scratch / str(file)))
        # DALI's labels have 32 bits, so it numbers the files and we look the labels up.
        data[field], numbers = fn.readers.file(files=names, **_options(task))
    labels = np.full(len(dataset), -1) if dataset.labels is None else dataset.labels
    return Reader(data, numbers, lambda numbers: labels[numbers_of(numbers)])


def _tar(task: Task, scratch: Path) -> Reader:
    manifest, schema = task.dataset.manifest, task.dataset.manifest.schema
    wanted = [*task.samples.fields, *filter(None, [schema.label])]
    if manifest.format == EXISTING:
        endings = [manifest.layout["dali_ext"][field.name] for field in wanted]
    else:
        endings = [";".join(tar.suffixes(schema, field)) for field in wanted]
    nodes = fn.readers.webdataset(
        paths=_paths(task), index_paths=_indices(task, scratch), ext=endings, **_options(task)
    )
    data = dict(zip(wanted, nodes if len(wanted) > 1 else [nodes], strict=True))
    for field in wanted:
        if field.shape is not None and manifest.format != EXISTING:
            data[field] = data[field][len(npy_header(field.stored_dtype, field.shape)) :]
    if not schema.label:
        return Reader(data, _no_labels(), numbers_of)

    def parse(padded: Any) -> NDArray[np.int64]:
        texts = padded.as_array().view("S32").reshape(-1)
        return np.where(texts == b"", b"-1", texts).astype(np.int64)

    labels = fn.pad(data.pop(schema.label), axes=[0], shape=[32])
    return Reader(data, labels, parse)


def _first_array(task: Task, field: Field) -> NDArray[Any]:
    return field.from_bytes(task.samples.first_bytes(field))


def _tfrecord(task: Task, scratch: Path) -> Reader:
    manifest, fields = task.dataset.manifest, task.samples.fields
    parsed: tuple[Field, ...] = ()
    if manifest.format == EXISTING:
        keys = {name: own[0] for name, own in manifest.layout["keys"].items()}
        names, label = (
            [keys[f.name] for f in fields],
            keys[LABEL] if manifest.schema.label else None,
        )
        parsed = tuple(field for field in fields if field.kind == "array")
    else:
        names, label = feature_names(manifest, fields)
    wanted = {name: features.FixedLenFeature((), features.string, "") for name in names}
    for field, name in zip(fields, names, strict=True):
        if field in parsed:
            whole = _first_array(task, field).dtype.kind == "i"
            wanted[name] = features.VarLenFeature(
                *((features.int64, 0) if whole else (features.float32, 0.0))
            )
    if label:
        wanted[label] = features.FixedLenFeature([1], features.int64, -1)
    example = fn.readers.tfrecord(
        path=_paths(task), index_path=_indices(task, scratch), features=wanted, **_options(task)
    )
    data = {field: example[name] for field, name in zip(fields, names, strict=True)}
    return Reader(data, example[label] if label else _no_labels(), numbers_of, parsed=parsed)


def _recordio(task: Task, scratch: Path) -> Reader:
    manifest, schema = task.dataset.manifest, task.dataset.manifest.schema
    index = manifest.folder / recordio.combined_index_name(task.dataset.split)
    if task.remote or len(task.dataset) < manifest.splits[task.dataset.split]:
        with reading(index) as whole:
            index = scratch / "first-shards.idx"
            index.write_bytes(b"".join(islice(whole, len(task.dataset))))
    body, labels = fn.readers.mxnet(path=_paths(task), index_path=[str(index)], **_options(task))
    if not manifest.layout.get("packed"):
        parsed = tuple(field for field in task.samples.fields if field.kind == "array")
        data = {field: labels if field in parsed else body for field in task.samples.fields}
        return Reader(data, labels, numbers_of, parsed=parsed)
    start, data = 8 * len(schema.fields), {}
    lengths = math.max(fn.reinterpret(body[:start], dtype=types.INT64), 0)
    for place, field in enumerate(schema.fields):
        data[field] = body[start : (start := start + lengths[place])]
    if schema.label:  # none of its bytes give -1
        padded = fn.pad(data[schema.label], axes=[0], shape=[8], fill_value=255)
        labels = fn.reinterpret(padded, dtype=types.INT64)
    return Reader(data, labels, numbers_of)


READERS = {"files": _files, "tar": _tar, "tfrecord": _tfrecord, "recordio": _recordio}


def obstacle(task: Task) -> str:
    """Why the format's native reader cannot give these samples, or ""."""
    manifest, fields = task.dataset.manifest, task.samples.fields
    name, spans = container(manifest), task.dataset.spans
    if task.samples.frames:
        return "DALI's readers give no windows of records"
    if limit := manifest.layout.get("limits", {}).get("dali"):
        return limit
    beside = manifest.layout.get("beside", ())
    if any(field.name in beside for field in fields) and not _is_coco(task):
        return "DALI's file reader takes only whole files"
    for field in (field for field in fields if field.optional):
        empties = (spans[field.name]["length"] == 0).any()
        if name in ("files", "tfrecord") or empties or (name == "tar" and field.shape is not None):
            return f"DALI's reader cannot tell which records lack {field.name}"
    for field in (f for f in fields if f.kind == "array" and manifest.format == EXISTING):
        first = None if field.optional else _first_array(task, field)
        flat = first is not None and (field.shape is not None or first.ndim == 1)
        if first is None or not flat or first.dtype.name not in ("int64", "float32"):
            return f"DALI's reader gives {field.name} only as a flat list"
    return ""


def native(task: Task, scratch: Path) -> Reader:
    if isinstance(folder := task.dataset.manifest.folder, S3Path):
        export_server(folder)
    return READERS[container(task.dataset.manifest)](task, scratch)
