"""For each format, the DALI operator that yields stored bytes and labels."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, types
from nvidia.dali import tfrecord as features

from feedrate.errors import Unsupported
from feedrate.formats import recordio, tar, tfrecord
from feedrate.loaders import indexed, streams
from feedrate.loaders.contract import BUFFER, BUFFERS_IN_A_TRIAL, NATIVE, READER, REQUESTS, Task
from feedrate.loaders.dealing import Deal
from feedrate.sequences import batched, in_order
from feedrate.storage import AT_ONCE, S3Path, download, reading
from feedrate.storage.libraries import export_for_dali


@dataclass(frozen=True)
class Reader:
    data: Any
    labels: Any
    to_numbers: Callable[[Any], NDArray[np.int64]]  # from the `labels` output of one run
    # For an external source, which pads nothing: this rank's samples in an epoch.
    size: Callable[[int], int] | None = None


def _numbers(labels: Any) -> NDArray[np.int64]:
    return labels.as_array().reshape(-1).astype(np.int64)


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


def _paths(task: Task, ending: str) -> list[str]:
    return [str(task.dataset.manifest.folder / f"{s.name}.{ending}") for s in task.dataset.shards]


def _indices(task: Task, scratch: Path, names: list[str]) -> list[str]:
    """DALI takes shards from S3, but their indices only from files."""
    folder = task.dataset.manifest.folder
    if task.remote:
        [*in_order(lambda name: download(folder / name, scratch / name), names, AT_ONCE)]
    return [str((scratch if task.remote else folder) / name) for name in names]


def _shard_indices(task: Task, scratch: Path) -> list[str]:
    return _indices(task, scratch, [f"{shard.name}.idx" for shard in task.dataset.shards])


def _files(task: Task, scratch: Path) -> Reader:
    dataset = task.dataset
    paths = [dataset.files.path(file) for file in dataset.spans["image"]["file"].tolist()]
    names = []
    for number, path in enumerate(paths):
        try:
            names.append(path.decode())
        except UnicodeDecodeError:  # DALI takes only UTF-8
            os.symlink(path, scratch / str(number))
            names.append(str(scratch / str(number)))
    # DALI's labels have 32 bits, so it numbers the files and we look the labels up.
    data, numbers = fn.readers.file(files=names, **_options(task))
    labels = np.full(len(dataset), -1) if dataset.labels is None else dataset.labels
    return Reader(data, numbers, lambda numbers: labels[_numbers(numbers)])


def _tar(task: Task, scratch: Path) -> Reader:
    schema = task.dataset.manifest.schema
    data, labels = fn.readers.webdataset(
        paths=_paths(task, "tar"),
        index_paths=_shard_indices(task, scratch),
        ext=[";".join(tar.suffixes(schema, schema.payloads[0])), "cls"],
        **_options(task),
    )

    def parse(padded: Any) -> NDArray[np.int64]:
        texts = padded.as_array().view("S20").reshape(-1)
        return np.where(texts == b"", b"-1", texts).astype(np.int64)

    return Reader(data, fn.pad(labels, axes=[0], shape=[20]), parse)


def _tfrecord(task: Task, scratch: Path) -> Reader:
    schema = task.dataset.manifest.schema
    image = tfrecord.feature_name(schema, schema.payloads[0])
    wanted = {image: features.FixedLenFeature((), features.string, "")}
    label = tfrecord.feature_name(schema, schema.label) if schema.label else None
    if label:
        wanted[label] = features.FixedLenFeature([1], features.int64, -1)
    example = fn.readers.tfrecord(
        path=_paths(task, "tfrecord"),
        index_path=_shard_indices(task, scratch),
        features=wanted,
        **_options(task),
    )
    return Reader(
        example[image], example[label] if label else types.Constant(np.array([-1])), _numbers
    )


def _recordio(task: Task, scratch: Path) -> Reader:
    manifest = task.dataset.manifest
    if manifest.layout["packed"]:
        raise Unsupported(
            "DALI's RecordIO reader takes one payload and a label, and no more fields"
        )
    index = manifest.folder / recordio.combined_index_name(task.dataset.split)
    if task.remote or len(task.dataset) < manifest.splits[task.dataset.split]:
        with reading(index) as whole:
            index = scratch / "first-shards.idx"
            index.write_bytes(b"".join(islice(whole, len(task.dataset))))
    data, labels = fn.readers.mxnet(
        path=_paths(task, "rec"), index_path=[str(index)], **_options(task)
    )
    return Reader(data, labels, _numbers)


def _external(task: Task, scratch: Path) -> Reader:
    deal = None
    if streams.is_stream(task.dataset.manifest):
        deal = Deal.of(task, streams.blocks_of(task.dataset))
    loose = indexed.LooseFiles(task.dataset, task.settings.get(REQUESTS, 1))

    epochs = count()

    # The source runs on the consumer's clock. On S3, where one epoch is timed, it must not go on to
    # fill its buffer from the next.
    def batches() -> Iterator[tuple[list[Any], Any]]:
        for epoch in islice(epochs, 1 if task.remote else None):
            samples = deal.samples(epoch) if deal else loose.stream(task.order(epoch))
            for batch in batched(samples, task.batch_size):
                labels = np.array([[label] for _, label in batch], np.int64)
                yield [np.frombuffer(data, np.uint8) for data, _ in batch], labels

    data, labels = fn.external_source(
        batches, cycle="raise", num_outputs=2, dtype=[types.UINT8, types.INT64]
    )
    each = len(range(task.rank, len(task.dataset), task.world_size))
    return Reader(data, labels, _numbers, deal.size if deal else lambda _: each)


READERS = {"files": _files, "tar": _tar, "tfrecord": _tfrecord, "recordio": _recordio}


def reader(task: Task, scratch: Path) -> Reader:
    if task.settings.get(READER, NATIVE) != NATIVE or task.dataset.manifest.format not in READERS:
        return _external(task, scratch)
    if isinstance(folder := task.dataset.manifest.folder, S3Path):
        export_for_dali(folder)
    return READERS[task.dataset.manifest.format](task, scratch)
