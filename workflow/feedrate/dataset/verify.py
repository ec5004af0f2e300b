"""Reads a dataset back and compares it with its table."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, zip_longest
from typing import Any

import numpy as np

from feedrate.console import Progress
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.durable import StoredFile, damage_of
from feedrate.errors import FeedrateError, StorageError, describe, quoted
from feedrate.formats import spec_for
from feedrate.records.fields import LABEL, Field
from feedrate.records.filenames import LABELS, checksums_name, spans_name
from feedrate.records.shards import Shard, part_of
from feedrate.records.table import Origin, same_value
from feedrate.sequences import batched, in_order
from feedrate.storage import concurrency, reach
from feedrate.storage.cassandra_table import DATABASE


def verify(
    manifest: Manifest, part: int = 0, parts: int = 1, kept: Container[str] = ()
) -> list[str]:
    """What is wrong, each on a line that names the file. Nothing, if the part is whole.

    Of a staged update it reads the new files, and the shards that are not `kept`.
    """
    manifest.refresh(now=True)
    files = [file for file in manifest.files if not manifest.staged or file.name in manifest.staged]
    # A plugin's very files were read back when they were written.
    shards = [s for s in manifest.shards if s.name not in kept and not manifest.plugged]
    # A damaged file would only be reported a second time, less clearly, by its records.
    problems = [*_damaged_files(manifest, part_of(files, part, parts))]
    return problems or [*_damaged_records(manifest, part_of(shards, part, parts))]


def _damaged_files(manifest: Manifest, files: Sequence[StoredFile]) -> Iterator[str]:
    progress, folder = Progress(f"{manifest.format}, checksums", len(files)), manifest.folder
    placed = (replace(file, name=manifest.place(file.name)) for file in files)
    for problem in in_order(partial(damage_of, folder), placed, concurrency(folder)):
        if problem:
            yield problem
        progress.advance()


def _damaged_records(manifest: Manifest, shards: Sequence[Shard]) -> Iterator[str]:
    progress = Progress(f"{manifest.format}, verifying", sum(map(len, shards)))
    for split, members in groupby(shards, lambda shard: shard.split):
        dataset = Dataset(manifest, split)
        in_split = [*members]
        threads = 4 if manifest.remote else 1  # on S3 even a small shard takes several round trips
        checks = in_order(partial(_in_shard, dataset), in_split, threads)
        for shard, problems in zip(in_split, checks, strict=True):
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
    if manifest.in_database:
        return quoted(manifest.layout[DATABASE])
    path_of = spec_for(manifest).shard_path
    return quoted(path_of(manifest, shard) if path_of else manifest.folder / shard.name)


def _by_parsing(dataset: Dataset, shard: Shard) -> Iterator[str]:
    """As the format's own tools see the shard."""
    manifest = dataset.manifest
    if not (read_shard := spec_for(manifest).read_shard):
        return
    where, records = _where(manifest, shard), read_shard(manifest, shard)
    for row, record in zip_longest(dataset.table.rows(shard.start, shard.stop), records):
        if row is None or record is None:
            yield f"{where} does not hold {len(shard):,} records"
            return
        for field in manifest.schema.fields:
            if not same_value(row.values.get(field.name), record.get(field.name)):
                yield f"{where}: the {field.name} of {quoted(row.name)} differs from the source's"


def _by_spans(dataset: Dataset, shard: Shard) -> Iterator[str]:
    """As our loader sees it."""
    table, folder = dataset.table, dataset.manifest.folder
    numbered = enumerate(table.rows(shard.start, shard.stop), shard.start - dataset.start)
    for block in batched(numbered, table.rows_at_once(4096)):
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
    noted = dataset.checksums(field)[indices].tolist()
    if noted != [int(origin.checksum, 16) if origin else 0 for origin in origins]:
        yield f"{quoted(dataset.manifest.folder / checksums_name(field))} differs from the table"
    ends = dataset.ends(field, indices).tolist()
    data = dataset.read(field, indices)[0].data
    for index, origin, end in zip(indices.tolist(), origins, ends, strict=True):
        if origin and not origin.matches(data[end - origin.size : end]):
            place, name = dataset.place(field, index), quoted(dataset.name(index))
            yield f"{place}: the {field.name} of {name} differs from the scan"
