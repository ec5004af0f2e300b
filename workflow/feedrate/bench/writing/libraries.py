"""Appends batches through each format's own library, and flushes each to the device."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedrate.records.fields import stored_key

Sample = dict[str, bytes]  # by the keys of its fields
Appender = Generator[None, Sequence[Sample], None]  # it is sent one batch after the other


class Target(NamedTuple):
    folder: Path
    keys: Sequence[str]
    batch_size: int
    store: str  # of Zarr


class Library(NamedTuple):
    name: str
    append: Callable[[Target], Appender]
    read: Callable[[Target], Iterator[Sample]]  # in order


def _flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _append_files(target: Target) -> Appender:
    count = 0
    while True:
        paths = []
        for sample in (yield):
            for key, data in sample.items():
                paths.append(target.folder / f"{stored_key(count)}.{key}")
                paths[-1].write_bytes(data)
            count += 1
        _flush(*paths, target.folder)


def _read_files(target: Target) -> Iterator[Sample]:
    for number in range(len(os.listdir(target.folder)) // len(target.keys)):
        start = f"{target.folder}/{stored_key(number)}"
        yield {key: Path(f"{start}.{key}").read_bytes() for key in target.keys}


def _append_tar(target: Target) -> Appender:
    from webdataset import TarWriter

    count = 0
    with open(target.folder / "data.tar", "wb") as file, TarWriter(file, encoder=False) as writer:
        writer.tarstream.fileobj = file  # its stream would hold back a part of each batch
        while True:
            for sample in (yield):
                writer.write({"__key__": stored_key(count), **sample})
                count += 1
            file.flush()
            os.fsync(file.fileno())


def _read_tar(target: Target) -> Iterator[Sample]:
    from webdataset.tariterators import group_by_keys, tar_file_expander

    with open(target.folder / "data.tar", "rb") as file:
        for sample in group_by_keys(tar_file_expander([{"url": "", "stream": file}])):
            yield {key: sample[key] for key in target.keys}


def _append_tfrecord(target: Target) -> Appender:
    from tfrecord import TFRecordWriter

    writer = TFRecordWriter(str(target.folder / "data.tfrecord"))
    with writer.file as file:
        while True:
            for sample in (yield):
                writer.write({key: (data, "byte") for key, data in sample.items()})
            file.flush()
            os.fsync(file.fileno())


def _read_tfrecord(target: Target) -> Iterator[Sample]:
    from tfrecord.reader import tfrecord_loader

    path, kinds = str(target.folder / "data.tfrecord"), dict.fromkeys(target.keys, "byte")
    return tfrecord_loader(path, None, kinds)


def _zarr_store(target: Target, mode: Any) -> Any:
    from zarr import storage

    if target.store == "zip":
        return storage.ZipStore(target.folder / "data.zip", mode=mode)
    return storage.LocalStore(target.folder, read_only=mode == "r")


def _append_zarr(target: Target) -> Appender:
    """Each batch is one file of each array, so that no append writes a file again."""
    import zarr

    warnings.simplefilter("ignore")  # of a type that has no standard yet, and of the zip's names
    size, arrays = (target.batch_size,), {}
    grid: Any = {"chunks": (1,), "shards": size} if target.store == "sharded" else {"chunks": size}
    with _zarr_store(target, "w") as store:
        for key in target.keys:
            arrays[key] = zarr.create_array(
                store, name=key, shape=(0,), dtype="variable_length_bytes", compressors=None, **grid
            )
    while True:
        batch = yield
        number, paths = arrays[target.keys[0]].shape[0] // target.batch_size, list[str]()
        with _zarr_store(target, "a") as store:  # a zip file is whole only once it is closed
            for key in target.keys:
                if target.store == "zip":
                    arrays[key] = zarr.open_array(store, path=key, mode="r+", zarr_format=3)
                arrays[key].append(np.array([sample[key] for sample in batch], object))
                paths += (f"{key}/{name}" for name in (f"c/{number}", "c", "zarr.json", ""))
        paths = ["data.zip"] if target.store == "zip" else paths
        _flush(*(target.folder / path for path in paths if (target.folder / path).exists()))


def _read_zarr(target: Target) -> Iterator[Sample]:
    import zarr

    with _zarr_store(target, "r") as store:
        columns = [zarr.open_array(store, path=key, mode="r")[:] for key in target.keys]
    return (dict(zip(target.keys, own, strict=True)) for own in zip(*columns, strict=True))


def _append_tiledb(target: Target) -> Appender:
    """Each write is a fragment, which the library flushes."""
    import tiledb

    path, count = str(target.folder / "data"), 0
    domain = tiledb.Domain(tiledb.Dim("record-number", (0, 2**40), target.batch_size, dtype="i8"))
    attributes = [tiledb.Attr(key, "blob", var=True) for key in target.keys]
    tiledb.Array.create(path, tiledb.ArraySchema(domain, attributes))
    with tiledb.open(path, "w") as array:
        while True:
            batch = yield
            columns = {key: np.array([own[key] for own in batch], object) for key in target.keys}
            array[count : count + len(batch)] = columns
            count += len(batch)


def _read_tiledb(target: Target) -> Iterator[Sample]:
    import tiledb

    with tiledb.open(str(target.folder / "data")) as array:
        ((first, last),) = array.nonempty_domain()
        columns = array.query(dims=[]).multi_index[first:last]
    return (dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True))


# By format. RecordIO has none, as MXNet is retired.
LIBRARIES = {
    "files": Library("Python", _append_files, _read_files),
    "tar": Library("webdataset", _append_tar, _read_tar),
    "tfrecord": Library("tfrecord", _append_tfrecord, _read_tfrecord),
    "zarr": Library("zarr", _append_zarr, _read_zarr),
    "tiledb": Library("tiledb", _append_tiledb, _read_tiledb),
}
