"""A `.npy` file for each split and field, to be mapped into memory: the ceiling for arrays.

Every record's place is known beforehand, so the shards write into the files side by side. A file
gets its header last, and until then NumPy does not open it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from feedrate.durable import Stored, measure
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.claim import MANIFEST, Footprint
from feedrate.formats.contract import Plan, Written
from feedrate.formats.manifest import Manifest
from feedrate.formats.options import Options
from feedrate.records.fields import LABEL, Field, Record, safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import npy_header, store_array
from feedrate.records.table import ROW_GROUP, Table
from feedrate.sequences import batched
from feedrate.storage import Location, S3Path

_BLOCK = 1 << 20


def choose_layout(
    table: Table, shards: Sequence[Shard], folder: Location, options: Options
) -> dict[str, Any]:
    if isinstance(folder, S3Path):
        raise Unsupported("a memory map needs a file, and cannot be made of an object on S3")
    for field in table.schema.payloads:
        if field.shape is None or field.optional:
            kind = "holds bytes" if field.kind == "bytes" else "varies in shape or type"
            raise Unsupported(
                "a memory map holds only arrays of one shape that every record has, but "
                f"{quoted(field.name)} {kind if field.shape is None else 'is absent from some'}"
            )
    return {}


def footprint(plan: Plan) -> Footprint:
    schema = plan.table.schema
    keys = "|".join(field.key for field in (*schema.payloads, schema.label) if field)
    return Footprint(trees={safe_key(s.name): rf"({keys})\.npy" for s in plan.table.splits})


def _name(split: str, field: Field) -> str:
    return f"{safe_key(split)}/{field.key}.npy"


def _header(field: Field, count: int) -> bytes:
    return npy_header(field.stored_dtype, (count, *(field.shape or ())))


def _offset(plan: Plan, shard: Shard, field: Field) -> int:
    split = next(split for split in plan.table.splits if split.name == shard.split)
    before = (shard.start - split.start) * (field.fixed_size or 0)
    return len(_header(field, split.stop - split.start)) + before


@contextmanager
def _writing(plan: Plan, name: str, offset: int) -> Iterator[BinaryIO]:
    """Leaves the rest of the file as it is."""
    path = Path(str(plan.folder), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", _BLOCK) as file:
            file.seek(offset)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_shard(plan: Plan, shard: Shard) -> Written:
    written = Written()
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


def is_whole(plan: Plan, shard: Shard, written: Written) -> bool:
    """Whether the shard's stretch of each file is still as it was written."""
    for field, (name, left, sum_) in zip(plan.table.schema.payloads, written.members, strict=True):
        digest = xxhash.xxh3_64()
        try:
            with open(str(plan.folder / name), "rb", buffering=0) as file:
                file.seek(_offset(plan, shard, field))
                while block := file.read(min(left, _BLOCK)):
                    digest.update(block)
                    left -= len(block)
        except FileNotFoundError:
            return False
        if digest.intdigest() != sum_:
            return False
    return True


def write_index(plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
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


def _map(manifest: Manifest, split: str, field: Field) -> np.memmap[Any, Any]:
    path = manifest.folder / _name(split, field)
    shape = (manifest.splits[split], *(field.shape or ()))
    try:
        array = np.lib.format.open_memmap(str(path), "r")
        if (array.shape, array.dtype) == (shape, field.stored_dtype) and array.flags.c_contiguous:
            return array
    except (OSError, ValueError):
        pass
    raise FeedrateError(
        f"{quoted(path)} is missing or damaged. Run feedrate verify {quoted(manifest.folder)}."
    )


def open_split(manifest: Manifest, split: str) -> dict[str, np.memmap[Any, Any]]:
    """The payload fields, by name."""
    return {field.name: _map(manifest, split, field) for field in manifest.schema.payloads}


def read_shard(manifest: Manifest, shard: Shard) -> Iterator[Record]:
    arrays, label = open_split(manifest, shard.split), manifest.schema.label
    labels = _map(manifest, shard.split, label) if label else None
    first = next(other.start for other in manifest.shards if other.split == shard.split)
    for n, row in enumerate(manifest.table.rows(shard.start, shard.stop), shard.start - first):
        record = row.values | {name: array[n : n + 1].tobytes() for name, array in arrays.items()}
        if labels is not None and (LABEL in record or labels[n] != -1):
            record[LABEL] = int(labels[n])
        yield record
