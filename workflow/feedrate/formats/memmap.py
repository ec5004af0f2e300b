"""A `.npy` file for each split and field, to be mapped into memory: the ceiling for arrays.

Every record's place is known beforehand, so the shards write into the files side by side. A file
gets its header last, and until then NumPy does not open it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from feedrate.durable import StoredFile, is_intact, measure
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.footprint import Footprint
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import FormatSpec, Receipts, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.records.fields import LABEL, Field, Record, safe_key
from feedrate.records.filenames import MANIFEST
from feedrate.records.shards import Shard
from feedrate.records.spans import npy_header, store_array
from feedrate.records.table import ROW_GROUP
from feedrate.sequences import batched
from feedrate.storage import S3Path


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    if isinstance(plan.folder, S3Path):
        raise Unsupported("a memory map needs a file, and cannot be made of an object on S3")
    for field in plan.table.schema.payloads:
        if field.shape is None or field.optional:
            kind = "holds bytes" if field.kind == "bytes" else "varies in shape or type"
            raise Unsupported(
                "a memory map holds only arrays of one shape that every record has, but "
                f"{quoted(field.name)} {kind if field.shape is None else 'is absent from some'}"
            )
    return {}


def footprint(plan: WritePlan) -> Footprint:
    schema = plan.table.schema
    keys = "|".join(field.key for field in (*schema.payloads, schema.label) if field)
    return Footprint(trees={safe_key(s.name): rf"({keys})\.npy" for s in plan.table.splits})


def _name(split: str, field: Field) -> str:
    return f"{safe_key(split)}/{field.key}.npy"


def _header(field: Field, count: int) -> bytes:
    return npy_header(field.stored_dtype, (count, *(field.shape or ())))


def _offset(plan: WritePlan, shard: Shard, field: Field) -> int:
    split = plan.split_of(shard)
    before = (shard.start - split.start) * (field.fixed_size or 0)
    return len(_header(field, split.stop - split.start)) + before


@contextmanager
def _writing(plan: WritePlan, name: str, offset: int) -> Iterator[BinaryIO]:
    """Leaves the rest of the file as it is."""
    path = Path(str(plan.folder), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", 1 << 20) as file:
            file.seek(offset)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    written = WrittenShard()
    for field in plan.table.schema.payloads:
        name, offset = _name(shard.split, field), _offset(plan, shard, field)
        size, digest = field.fixed_size or 0, xxhash.xxh3_64()
        with _writing(plan, name, offset) as file:
            for _, record in plan.table.records(shard.start, shard.stop, [field]):
                digest.update(record[field.name])
                file.write(record[field.name])
        number = len(written.paths)
        written.spans[field.name] = [(number, offset + n * size, size) for n in range(len(shard))]
        written.paths.append(name)
        written.members.append((name, size * len(shard), digest.intdigest()))
    return written


def is_whole(plan: WritePlan, shard: Shard, written: WrittenShard) -> bool:
    """Whether the shard's part of each file is still as it was written."""
    parts = (StoredFile(name, size, f"{digest:016x}") for name, size, digest in written.members)
    offsets = (_offset(plan, shard, field) for field in plan.table.schema.payloads)
    return all(is_intact(plan.folder, part, at) for part, at in zip(parts, offsets, strict=True))


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    # Over NFS, two machines that wrote into one page may have undone each other's bytes.
    for shard in plan.shards:
        if not is_whole(plan, shard, written(shard)):
            (plan.folder / MANIFEST).unlink(missing_ok=True)
            write_shard(plan, shard)
    table, files = plan.table, []
    for split in table.splits:
        count = split.stop - split.start
        for field in table.schema.payloads:
            with _writing(plan, name := _name(split.name, field), 0) as file:
                file.truncate(file.write(_header(field, count)) + count * (field.fixed_size or 0))
            files.append(measure(plan.folder, name))
        if label := table.schema.label:
            labels = (-1 if n is None else n for n in table.column(LABEL, split.start, split.stop))
            name = _name(split.name, label)
            files.append(store_array(plan.folder, name, "<i8", count, batched(labels, ROW_GROUP)))
    return files


def _map(info: DatasetInfo, split: str, field: Field) -> np.memmap[Any, Any]:
    path = info.path(_name(split, field))
    shape = (info.splits[split], *(field.shape or ()))
    try:
        array = np.lib.format.open_memmap(str(path), "r")
        if (array.shape, array.dtype) == (shape, field.stored_dtype) and array.flags.c_contiguous:
            return array
    except (OSError, ValueError):
        pass
    raise FeedrateError(
        f"{quoted(path)} is missing or damaged. Run feedrate verify {quoted(info.folder)}."
    )


def open_split(info: DatasetInfo, split: str) -> dict[str, np.memmap[Any, Any]]:
    """The payload fields, by name."""
    return {field.name: _map(info, split, field) for field in info.schema.payloads}


def read_shard(info: DatasetInfo, shard: Shard) -> Iterator[Record]:
    arrays, label = open_split(info, shard.split), info.schema.label
    labels = _map(info, shard.split, label) if label else None
    first = info.split_start(shard.split)
    for n, row in enumerate(info.table.rows(shard.start, shard.stop), shard.start - first):
        record = row.values | {name: array[n : n + 1].tobytes() for name, array in arrays.items()}
        if labels is not None and (LABEL in record or labels[n] != -1):
            record[LABEL] = int(labels[n])
        yield record


SPEC = FormatSpec(
    name="memmap",
    display_name="a NumPy memory map",
    choose_layout=choose_layout,
    footprint=footprint,
    write_shard=write_shard,
    is_whole=is_whole,
    write_index=write_index,
    read_shard=read_shard,
    takes_variants=False,
)
