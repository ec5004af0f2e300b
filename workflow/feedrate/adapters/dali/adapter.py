"""The `dali` column: its settings, the source and graph of a cell, and what DALI cannot do."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn

from feedrate.adapters.contract import (
    BUFFER,
    EACH_EPOCH,
    HARDWARE_LOAD,
    NATIVE,
    READER,
    REQUESTS,
    SMOOTH_CHROMA,
    Feed,
    Settings,
    SpecAdapter,
    Task,
)
from feedrate.adapters.dali import readers
from feedrate.adapters.dali.clips import ClipGraph
from feedrate.adapters.dali.graph import Graph
from feedrate.adapters.dali.loader import DaliLoader
from feedrate.adapters.dali.pictures import PictureGraph
from feedrate.adapters.dali.s3 import connect_dali
from feedrate.adapters.dali.sound import SoundGraph
from feedrate.adapters.dali.source import ExternalSource
from feedrate.adapters.dali.views import OWN_OPERATORS, transform_graph
from feedrate.adapters.readers.choose import (
    Fields,
    array_libraries,
    container_of,
    extension_of,
    forms_of,
    is_sequential,
    is_users,
    npy_headers,
    packing_of,
    reader_for,
    request_counts,
)
from feedrate.adapters.spec import Spec, fields_read
from feedrate.adapters.split import Split
from feedrate.adapters.window_split import WindowSplit
from feedrate.dataset.manifest import Manifest
from feedrate.errors import Unsupported, some
from feedrate.formats import spec_of
from feedrate.formats.coco_index import coco_name
from feedrate.formats.tar import suffixes
from feedrate.formats.tfrecord import feature_name
from feedrate.loader.samples import Samples
from feedrate.records.fields import CLIPS
from feedrate.records.roles import NOTHING, PICTURES, SOUND, TIMED_FOR_DETECTION, VIDEO

GRAPHS: dict[str, type[Graph]] = {
    NOTHING: Graph,
    PICTURES: PictureGraph,
    SOUND: SoundGraph,
    CLIPS: ClipGraph,
}
_NO_FUNCTIONS = "DALI runs its own operators, and not a Python function as the workload"
_NO_VIDEO = "DALI decodes H.264 and HEVC only on a GPU, and we have no graph for that"
_NO_DECODER = {"gif", "avif", "mp3"}


def _is_coco(manifest: Manifest, fields: Fields, split: str) -> bool:
    names = tuple(field.name for field in fields)
    indexed = coco_name(split) in {file.name for file in manifest.files}
    return (
        indexed and names == TIMED_FOR_DETECTION and not (manifest.remote or manifest.schema.label)
    )


def _files(manifest: Manifest, fields: Fields, split: str) -> Any:
    return readers.CocoSource if _is_coco(manifest, fields, split) else readers.FileSource


def _tar(manifest: Manifest, fields: Fields, split: str) -> Any:
    if is_users(manifest):
        endings = [manifest.layout["dali_ext"][field.name] for field in fields]
    else:
        endings = [";".join(suffixes(manifest.schema, field)) for field in fields]
    return partial(
        readers.UsersTarSource if is_users(manifest) else readers.TarSource,
        extension=extension_of(manifest, "tar"),
        endings=endings,
        headers=npy_headers(manifest, fields),
        marker=[field.optional for field in fields].index(False),
    )


def _tfrecord(manifest: Manifest, fields: Fields, split: str) -> Any:
    if is_users(manifest):
        features = {form.feature: form.kind for form in forms_of(manifest, fields)}
    else:
        features = {feature_name(manifest.schema, field): "bytes" for field in fields}
    extension = extension_of(manifest, "tfrecord")
    return partial(readers.TFRecordSource, extension=extension, features=features)


def _recordio(manifest: Manifest, fields: Fields, split: str) -> Any:
    extension, packing = extension_of(manifest, "rec"), packing_of(manifest, fields)
    return partial(readers.RecordIOSource, extension=extension, **packing)


_NATIVE_SOURCES = {"files": _files, "tar": _tar, "tfrecord": _tfrecord, "recordio": _recordio}


def _obstacle(manifest: Manifest, spec: Spec) -> str:
    """Why the format's native reader cannot give these samples, by the manifest; or ""."""
    fields, name = fields_read(manifest, spec), container_of(manifest)
    if spec.workload.frames:
        return "DALI's readers give no windows of records"
    if limit := manifest.layout.get("limits", {}).get("dali"):
        return limit
    beside = manifest.layout.get("beside", ())
    if any(field.name in beside for field in fields) and not _is_coco(manifest, fields, spec.split):
        return "DALI's file reader takes only whole files"
    unmarked = all(field.optional for field in fields)
    for field in (field for field in fields if field.optional):
        if name in ("files", "tfrecord") or (
            name == "tar" and (unmarked or field.shape is not None)
        ):
            return f"DALI's reader cannot tell which records lack {field.name}"
    return ""


def complete(manifest: Manifest, spec: Spec) -> Spec:
    workload, fields = spec.workload, fields_read(manifest, spec)
    if workload.function:
        raise Unsupported(_NO_FUNCTIONS)
    if workload.content == VIDEO:
        raise Unsupported(_NO_VIDEO)
    if workload.refusal:
        raise Unsupported(workload.refusal)
    decoded = {field.name for field in workload.decoded}
    if names := sorted({name for f in fields if f.name in decoded for name in f.adjusted}):
        raise Unsupported(f"DALI cannot decode {some(names, 20)}")
    has_transform = workload.transform is not None
    graph = transform_graph(workload) if has_transform else GRAPHS[workload.content]
    spec = replace(spec, decoder=graph, split_class=WindowSplit if spec.windows else None)
    # Only DALI's own readers have these settings.
    wanted = "mmap" in spec.settings or spec.settings.get(READER) == NATIVE
    if not wanted or _obstacle(manifest, spec):
        reader = reader_for(manifest, fields, spec.settings.get("library", ""))
        return replace(spec, reader=partial(ExternalSource, reader=reader))
    source = _NATIVE_SOURCES[container_of(manifest)](manifest, fields, spec.split)
    return replace(spec, reader=source, connect=connect_dali if manifest.remote else None)


def _native_obstacle(task: Task) -> str | None:
    """As `_obstacle`, with what only the data shows. None if the format has no native reader."""
    manifest = task.dataset.manifest
    if container_of(manifest) not in _NATIVE_SOURCES or task.spec.windows:
        return None
    if reason := _obstacle(manifest, task.spec):
        return reason
    for field in (f for f in task.samples.fields if f.kind == "array" and is_users(manifest)):
        first = None if field.optional else task.dataset[0][field.name]
        flat = first is not None and (field.shape is not None or first.ndim == 1)
        if first is None or not flat or first.dtype.name not in ("int64", "float32"):
            return f"DALI's reader gives {field.name} only as a flat list"
    return ""


def choices(task: Task) -> dict[str, list[Any]]:
    manifest, obstacle = task.dataset.manifest, _native_obstacle(task)
    native, loose = obstacle == "", spec_of(manifest.format).file_per_payload
    if task.on_demand:
        raise Unsupported("DALI's readers stream, and cannot be asked for a sample")
    if task.custom:
        raise Unsupported(_NO_FUNCTIONS)
    if task.work.content == VIDEO:
        raise Unsupported(_NO_VIDEO)
    if task.transforms:
        transform_graph(task.work)  # or say what it lacks
    if obstacle is not None and manifest.compressed:
        raise Unsupported("DALI reads no compressed shards")
    in_order = not loose if native else is_sequential(reader_for(manifest, task.samples.fields))
    settings: dict[str, list[Any]] = {"threads": task.parallelism(), "prefetch": [2, 4]}
    if task.spec.windows and (libraries := array_libraries(manifest)):
        settings["library"] = libraries[:1]  # the other is far slower in a single thread
    if task.served:
        if counts := request_counts(manifest):
            settings = {REQUESTS: counts} | settings
        if native:
            settings[READER] = ["external_source"]
    elif native:
        # Mapping pays for shards, and costs for each of many small files.
        reading = {"mmap": [not loose, loose], "read_ahead": [False, True]}
        if task.whole:  # it would read every shard before the first batch
            reading["read_ahead"] = [False]
        # What matters most is tried first, as the budget may end early.
        settings = reading | settings if task.workload == "raw" else settings | reading
    if task.shuffle and in_order:
        settings[BUFFER] = task.buffers()
    if task.remote or (task.cold and not native):
        settings[EACH_EPOCH] = [True]
    if task.on_gpu and (task.transforms or task.work.content in (PICTURES, CLIPS)):
        settings |= {HARDWARE_LOAD: [0.65, 0.9, 0.3], SMOOTH_CHROMA: [False]}
    return settings


def defaults(task: Task) -> Settings:
    """DALI has no default count of threads."""
    usual: Settings = {"threads": task.cores, "prefetch": 2, "mmap": True, "read_ahead": False}
    usual |= {BUFFER: task.buffer(1024), REQUESTS: 1, READER: NATIVE, EACH_EPOCH: True}
    usual |= {HARDWARE_LOAD: 0.65, SMOOTH_CHROMA: False, "library": "tensorstore"}
    return {name: usual[name] for name in choices(task)}


def _refuse_undecodable(task: Task) -> None:
    """From the table, since the delivery check may cover only some shards."""
    dataset = task.dataset
    stop = dataset.start + dataset.manifest.splits[dataset.split]
    for field in (field for field in task.work.decoded if _NO_DECODER & {*field.media}):
        rows = ((r.name, r.values.get(field.name)) for r in dataset.table.rows(dataset.start, stop))
        if names := sorted(name for name, own in rows if own and own.media in _NO_DECODER):
            raise Unsupported(f"DALI cannot decode {some(names, 20)}")


@contextmanager
def feed_of(spec: Spec, task: Task) -> Iterator[Feed]:
    obstacle = _native_obstacle(task)
    notes = [f"fed from Python: {obstacle}"] if obstacle else []
    note = "; ".join([*notes, OWN_OPERATORS] if task.transforms else notes)
    with closing(DaliLoader(spec, task.rank, task.world_size, task.last_batch)) as loader:
        yield Feed(loader, task.settings["prefetch"] + 1, note)


def feed(task: Task) -> AbstractContextManager[Feed]:
    spec = complete(task.dataset.manifest, task.spec)
    _refuse_undecodable(task)
    return feed_of(spec, task)


def undecodable(task: Task, beat: Callable[[], None]) -> list[str]:
    """DALI does not say which sample it failed on, so decode them one at a time."""
    if task.spec.windows:
        return []
    if task.transforms:  # the plain crop has the same decoder
        plain = replace(task.samples.view, transform=None, eval_transform=None)
        task = replace(task, samples=Samples(task.dataset, plain), workload="train")
    if task.work.content not in (PICTURES, SOUND):
        return []
    spec = complete(task.dataset.manifest, task.spec)
    graph, field = spec.decoder(Split(spec), None, on_gpu=False), task.work.decoded[0]
    names, pipeline = list[str](), None
    for index in range(len(task.dataset)):
        if pipeline is None:  # an error ends a pipeline
            pipeline = Pipeline(1, 1, device_id=None, prefetch_queue_depth=1)
            with pipeline:
                pipeline.set_outputs(graph.outputs({field: fn.external_source(name="data")})[0])
        record = task.dataset[index]
        beat()
        if field.name not in record:
            continue
        try:
            pipeline.run(data=[np.frombuffer(record[field.name], np.uint8)])
        except (RuntimeError, ValueError):
            names.append(record["name"])
            pipeline = None
    return sorted(names)


ADAPTER = SpecAdapter(
    feed=feed,
    choices=choices,
    defaults=defaults,
    undecodable=undecodable,
    idle={REQUESTS: (READER, NATIVE)},
    complete=complete,
    loader=DaliLoader,
    feed_of=feed_of,
)
