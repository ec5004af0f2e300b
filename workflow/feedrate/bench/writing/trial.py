"""One trial of `write`, in a fresh process. It has a rate only if all was read back whole."""

import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.adapters import OURS
from feedrate.bench.isolation import heartbeat
from feedrate.bench.writing.libraries import LIBRARIES, Sample, Target
from feedrate.dataset import reader
from feedrate.dataset.convert import Conversion
from feedrate.errors import FeedrateError, Wrong
from feedrate.formats.variants import ORIGINAL, Options
from feedrate.records.table import Table, write_table
from feedrate.sequences import batched
from feedrate.storage import names_under

BATCHES = {1: 32, 16: 8, 128: 3, 1024: 2}  # in a trial, by their size
_READ_AT_ONCE = 128


@dataclass(frozen=True)
class WriteCell:
    storage: str
    format: str
    writer: str  # ours, or the name of the format's library
    batch_size: int
    store: str = ""  # of Zarr
    images: str = ORIGINAL


def _each_timed(steps: Iterable[Callable[[], object]]) -> list[float]:
    seconds = []
    for step in steps:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
        heartbeat()
    return seconds


def _by_library(cell: WriteCell, table: Table, folder: Path, work: Path) -> list[list[float]]:
    """Numbers and text are written as text."""
    library, fields = LIBRARIES[cell.format], table.schema.fields
    distinct: list[Sample] = [
        {
            field.key: own.get(field.name, b"")
            if field.payload
            else str(own.get(field.name)).encode()
            for field in fields
        }
        for _, own in table.records(0, len(table))
    ]
    samples = [*islice(cycle(distinct), cell.batch_size * BATCHES[cell.batch_size])]
    folder.mkdir(parents=True)
    target = Target(folder, [field.key for field in fields], cell.batch_size, cell.store)
    with closing(library.append(target)) as appender:
        next(appender)
        batches = batched(samples, cell.batch_size)
        appends = _each_timed(partial(appender.send, batch) for batch in batches)
        closings = _each_timed([appender.close])
    found: list[Sample] = []
    reads = _each_timed([lambda: found.extend(library.read(target))])
    if [{key: bytes(data) for key, data in own.items()} for own in found] != samples:
        raise Wrong("what was read back is not what was written")
    return [appends, closings, reads]


def _by_us(cell: WriteCell, table: Table, folder: Path, work: Path) -> list[list[float]]:
    """Each batch is a new shard. The indices are written at the end."""
    size, count = cell.batch_size, BATCHES[cell.batch_size]
    repeated = enumerate(islice(cycle([*table.rows()]), size * count))
    rows = (row._replace(name=str(n), split="train", group=n // size) for n, row in repeated)
    write_table(work / "samples.parquet", replace(table.schema, content="", tiling=()), rows)
    table = Table(work / "samples.parquet", table.root, table.staging)
    table.borrowed = True  # so that loose files are written too
    options = Options(store=cell.store or None)
    conversion = Conversion.prepare(table, cell.format, folder, work, 1, options)
    appends = _each_timed(partial(conversion.write_part, part, count) for part in range(count))
    closings = _each_timed([conversion.write_indices])
    try:
        conversion.finish()
    except FeedrateError as error:
        raise Wrong(str(error)) from None

    def read_all() -> None:
        dataset = reader.open(folder)
        for first in range(0, len(dataset), _READ_AT_ONCE):
            for field in table.schema.payloads:
                dataset.read(field, np.arange(first, min(first + _READ_AT_ONCE, len(dataset))))

    return [appends, closings, _each_timed([read_all])]


def write_trial(
    cell: WriteCell, table: Table, encode_s: float, folder: Path, work: Path
) -> dict[str, Any]:
    """`table` has a few samples, which are repeated. Encoding each is added as `encode_s`."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    appends, closings, reads = (_by_us if cell.writer == OURS else _by_library)(
        cell, table, folder, work
    )
    latencies, count = np.add(appends, encode_s * cell.batch_size), len(appends) * cell.batch_size
    seconds = float(latencies.sum()) + sum(closings)
    return {
        "samples_per_s": count / seconds,
        "latency_ms": 1000 * float(np.median(latencies)),
        "longest_ms": 1000 * float(latencies.max()),
        "encode_ms": 1000 * encode_s * cell.batch_size or None,
        "bytes_per_sample": sum((folder / n).stat().st_size for n in names_under(folder)) / count,
        "read_per_s": count / sum(reads),
    }
