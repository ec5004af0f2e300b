"""Reads a dataset back and compares it with its table."""

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, zip_longest
from typing import Any

import numpy as np

from feedrate import formats
from feedrate.console import Progress
from feedrate.durable import Stored, checksum, measure
from feedrate.errors import FeedrateError, StorageError, describe, quoted
from feedrate.formats.dataset import Dataset
from feedrate.formats.manifest import LABELS, Manifest, spans_name
from feedrate.records.fields import LABEL, Field
from feedrate.records.shards import Shard, part_of
from feedrate.records.table import Origin
from feedrate.sequences import batched, in_order
from feedrate.storage import Location, concurrency, reach

_BYTES_AT_ONCE = 1 << 24


def verify(manifest: Manifest, part: int = 0, parts: int = 1) -> list[str]:
    """What is wrong, each on a line that names the file. Nothing, if the part is whole."""
    files, shards = part_of(manifest.files, part, parts), part_of(manifest.shards, part, parts)
    shards = () if manifest.plugged else shards  # these very files were read back when written
    # A damaged file would only be reported a second time, less clearly, by its records.
    return list(_damaged_files(manifest, files)) or list(_damaged_records(manifest, shards))


def _damage(folder: Location, expected: Stored) -> str:
    path = quoted(folder / expected.name)
    try:
        found = measure(folder, expected.name)
    except FileNotFoundError:
        return f"{path} is missing"
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    if found.size != expected.size:
        return f"{path} has {found.size:,} bytes, but {expected.size:,} were written"
    return "" if found == expected else f"{path} differs from what was written"


def _damaged_files(manifest: Manifest, files: Sequence[Stored]) -> Iterator[str]:
    progress, folder = Progress(f"{manifest.format}, checksums", len(files)), manifest.folder
    for problem in in_order(partial(_damage, folder), files, concurrency(folder)):
        if problem:
            yield problem
        progress.advance()


def _damaged_records(manifest: Manifest, shards: Sequence[Shard]) -> Iterator[str]:
    progress = Progress(f"{manifest.format}, verifying", sum(map(len, shards)))
    for split, members in groupby(shards, lambda shard: shard.split):
        dataset = Dataset(manifest, split)
        # On S3 a shard takes several round trips, however small it is.
        checks = in_order(
            partial(_in_shard, dataset), own := [*members], 4 if manifest.remote else 1
        )
        for shard, problems in zip(own, checks, strict=True):
            yield from problems
            progress.advance(len(shard))


def _in_shard(dataset: Dataset, shard: Shard) -> list[str]:
    folder = dataset.manifest.folder
    try:
        return list(_by_spans(dataset, shard)) or list(_by_parsing(dataset, shard))
    except StorageError:
        raise
    except FeedrateError as error:
        return [str(error).partition(". Run feedrate verify")[0]]
    except Exception as error:
        reach(folder)
        return [f"{_where(dataset.manifest, shard)} cannot be parsed: {describe(error)}"]


def _where(manifest: Manifest, shard: Shard) -> str:
    if manifest.format != formats.EXISTING:
        return quoted(manifest.folder / shard.name)
    module: Any = formats.load(manifest.format)
    return quoted(module.shard_path(manifest, shard))


def _same(expected: Any, found: Any) -> bool:
    if isinstance(expected, Origin):
        return found is not None and (len(found), checksum(found)) == expected[2:4]
    if isinstance(expected, float) and isinstance(found, float):
        both_nan = expected != expected and found != found
        return both_nan or struct.pack("d", expected) == struct.pack("d", found)
    return type(expected) is type(found) and expected == found


def _by_parsing(dataset: Dataset, shard: Shard) -> Iterator[str]:
    """As the format's own tools see the shard."""
    manifest = dataset.manifest
    where = _where(manifest, shard)
    records = formats.load(manifest.format).read_shard(manifest, shard)
    for row, record in zip_longest(dataset.table.rows(shard.start, shard.stop), records):
        if row is None or record is None:
            yield f"{where} does not hold {len(shard):,} records"
            return
        for field in manifest.schema.fields:
            if not _same(row.values.get(field.name), record.get(field.name)):
                yield f"{where}: the {field.name} of {quoted(row.name)} differs from the source's"


def _by_spans(dataset: Dataset, shard: Shard) -> Iterator[str]:
    """As our loader sees it."""
    table, folder = dataset.table, dataset.manifest.folder
    step = max(1, min(4096, _BYTES_AT_ONCE * len(table) // max(table.bytes, 1)))
    numbered = enumerate(table.rows(shard.start, shard.stop), shard.start - dataset.start)
    for block in batched(numbered, step):
        indices, rows = np.array([index for index, _ in block]), [row for _, row in block]
        labels = [row.values.get(LABEL, -1) for row in rows]
        if dataset.labels is not None and dataset.labels[indices].tolist() != labels:
            yield f"{quoted(folder / LABELS)} differs from the table"
        for field in table.schema.payloads:
            origins = [row.values.get(field.name) for row in rows]
            yield from _payloads(dataset, field, indices, origins)


def _payloads(
    dataset: Dataset, field: Field, indices: Any, origins: list[Origin | None]
) -> Iterator[str]:
    lengths = dataset.spans[field.name]["length"][indices].tolist()
    if lengths != [origin.size if origin else -1 for origin in origins]:
        yield f"{quoted(dataset.manifest.folder / spans_name(field))} differs from the table"
        return
    ends = dataset.ends(field, indices).tolist()
    data = dataset.read(field, indices)[0].data
    for index, origin, end in zip(indices.tolist(), origins, ends, strict=True):
        if origin and checksum(data[end - origin.size : end]) != origin.checksum:
            place, name = dataset.place(field, index), quoted(dataset.name(index))
            yield f"{place}: the {field.name} of {name} differs from the scan"
