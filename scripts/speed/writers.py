"""The usual ways to write the same files. Each gives how many samples it wrote and flushed."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from feedrate.records.fields import LABEL, stored_key
from feedrate.records.table import Table
from feedrate.sequences import batched

Files = Sequence[tuple[bytes, int]]  # each one's path and label
_BUFFER = 1 << 20


def files_of(table: Table) -> Files:
    root = os.fsencode(f"{table.root}/")
    paths = (root + path for path in table.column("image.path"))
    return [*zip(paths, table.column(LABEL), strict=True)]


def _read(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _flush(folder: Path) -> None:
    for path in folder.iterdir():
        with open(path, "rb", buffering=0) as file:
            os.fsync(file.fileno())


def buffered_copy(files: Files, largest: int, folder: Path) -> int:
    """Three system calls for each file, and one write for many."""
    buffer, filled = np.empty(_BUFFER + largest, np.uint8).data, 0
    with open(folder / "copy", "wb") as copy:
        for path, _ in files:
            source = os.open(path, os.O_RDONLY)
            filled += os.readv(source, [buffer[filled:]])
            os.close(source)
            if filled >= _BUFFER:
                copy.write(buffer[:filled])
                filled = 0
        copy.write(buffer[:filled])
    _flush(folder)
    return len(files)


def sendfile_copy(files: Files, largest: int, folder: Path) -> int:
    with open(folder / "copy", "wb", buffering=0) as copy:
        target = copy.fileno()
        for path, _ in files:
            source = os.open(path, os.O_RDONLY)
            os.sendfile(target, source, None, largest)
            os.close(source)
    _flush(folder)
    return len(files)


def shard_writer(files: Files, a_shard: int, folder: Path) -> int:
    """With no encoder, and a fixed time."""
    from webdataset import ShardWriter

    pattern = str(folder / "train-%06d.tar")
    with ShardWriter(pattern, a_shard, verbose=0, encoder=False, mtime=0) as writer:
        for number, (path, label) in enumerate(files):
            writer.write({"__key__": stored_key(number), "jpg": _read(path), "cls": b"%d" % label})
    return len(files)


def wds2idx(shard: Path, index: Path) -> None:
    """What the command does, without starting Python again."""
    from wds2idx import IndexCreator

    with IndexCreator(str(shard), str(index), verbose=False) as creator:
        creator.create_index()


def indexed_webdataset(files: Files, a_shard: int, folder: Path) -> int:
    shard_writer(files, a_shard, folder)
    for shard in [*folder.iterdir()]:
        wds2idx(shard, shard.with_suffix(".idx"))
    _flush(folder)
    return len(files)


def tfrecord_writer(files: Files, a_shard: int, folder: Path) -> int:
    from tfrecord import TFRecordWriter

    for number, own in enumerate(batched(files, a_shard)):
        writer = TFRecordWriter(str(folder / f"train-{number:06d}.tfrecord"))
        for path, label in own:
            writer.write({"image/encoded": (_read(path), "byte"), "label": (label, "int")})
        writer.close()
    return len(files)


def tiledb_writer(files: Files, at_once: int, folder: Path) -> int:
    """The library flushes each write by itself."""
    import tiledb

    tile = min(at_once, 64, len(files))
    domain = tiledb.Domain(tiledb.Dim("record", (0, len(files) - 1), tile, dtype=np.int64))
    attributes = [tiledb.Attr("image", "blob", var=True), tiledb.Attr("label", np.int64)]
    tiledb.Array.create(str(folder / "train"), tiledb.ArraySchema(domain, attributes))
    left = iter(files)
    with tiledb.open(str(folder / "train"), "w") as array:
        for start in range(0, len(files), at_once):
            paths, labels = zip(*islice(left, at_once), strict=True)
            images = np.array([*map(_read, paths)], object)
            array[start : start + len(paths)] = {"image": images, "label": np.array(labels)}
    return len(files)
