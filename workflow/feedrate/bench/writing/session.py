"""Which writers are timed, and their rounds."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from feedrate import console, machine
from feedrate.adapters import OURS
from feedrate.bench.cells import UNKNOWN
from feedrate.bench.diagnosis.copies import subset_table
from feedrate.bench.isolation import Outcome, isolated
from feedrate.bench.timing.disturbance import Steadier
from feedrate.bench.writing.libraries import LIBRARIES
from feedrate.bench.writing.trial import BATCHES, WriteCell, write_trial
from feedrate.formats import spec_of
from feedrate.formats.variants import IMAGES, ORIGINAL
from feedrate.media.decoding import upright
from feedrate.records.roles import PICTURES, subject_of
from feedrate.records.table import Table
from feedrate.sources.recode import encode_pixels, recode

_DISTINCT, _DISTINCT_BYTES = 64, 1 << 26  # the samples that are repeated
_ENCODED_BATCH = 128
_LARGEST_BATCH = 1 << 29  # bytes
_PREFIX = ".trial-write-"

Samples = dict[str, tuple[Table, float]]  # by kind of images, with the seconds to encode one


def _samples(table: Table, work: Path) -> Samples:
    count = min(len(table), _DISTINCT, max(1, _DISTINCT_BYTES * len(table) // max(1, table.bytes)))
    few = subset_table(table, [*table.rows(0, count)], work / "few.parquet")
    found: Samples = {ORIGINAL: (few, 0.0)}
    subject, decoded = subject_of(table.schema, table.schema.payloads)
    if (
        subject != PICTURES
        or decoded[0].name != "image"
        or decoded[0].no_rgb
        or decoded[0].optional
    ):
        return found
    for images in IMAGES[1:]:
        seconds = 0.0
        for _, record in few.records(0, count, decoded):
            pixels, start = upright(record["image"])[0], time.perf_counter()
            encode_pixels(pixels, images)
            seconds += time.perf_counter() - start
        own = recode(few, images, None, work / images, work / f"{images}.parquet", machine.cores())
        found[images] = own, seconds / count
    return found


def _cells(storage: str, formats: Sequence[str], samples: Samples) -> Iterator[WriteCell]:
    for images in samples:
        for size in BATCHES if images == ORIGINAL else [_ENCODED_BATCH]:
            for format in formats:
                stores = spec_of(format).stores[: None if images == ORIGINAL else 1]
                library = [LIBRARIES[format].name] if format in LIBRARIES else []
                for store in stores or [""]:
                    # Our zip store is whole only once its last shard is written.
                    for writer in library if store == "zip" else [*library, OURS]:
                        yield WriteCell(storage, format, writer, size, store, images)


def _trial(cell: WriteCell, samples: Samples, parent: Path, work: Path, timeout: float) -> Outcome:
    table, encode_s = samples[cell.images]
    if (size := cell.batch_size * table.bytes / len(table)) > _LARGEST_BATCH:
        return Outcome("unsupported", f"a batch would have {console.size(size)}")
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as scratch:
        folder = Path(scratch, "data")
        return isolated(write_trial, cell, table, encode_s, folder, work / "trial", timeout=timeout)


def time_writing(
    table: Table,
    formats: Sequence[str],
    storages: Mapping[str, Path],
    rounds: int,
    work: Path,
    timeout: float,
) -> list[dict[str, Any]]:
    """A row for each trial. The cells take turns, and one that does not pass drops out."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    samples, steadier, rows = _samples(table, work), Steadier(machine.cores()), []
    cells = [cell for storage in storages for cell in _cells(storage, formats, samples)]
    for parent in storages.values():
        parent.mkdir(parents=True, exist_ok=True)
    for number in range(rounds):
        for cell in cells[:: -1 if number % 2 else 1]:
            run = partial(_trial, cell, samples, storages[cell.storage], work, timeout)
            outcome = steadier.run(run, UNKNOWN, referenced=True)
            rows.append(asdict(cell) | {"status": outcome.status, "reason": outcome.reason})
            rows[-1] |= outcome.value or {}
            what = f"write: {cell.format} + {cell.writer}, batches of {cell.batch_size}"
            what += f" encoded as {cell.images}" if cell.images != ORIGINAL else ""
            if outcome.status == "ok":
                console.status(f"{what}: {rows[-1]['samples_per_s']:,.0f} samples/s", plain=False)
            else:
                cells.remove(cell)
    shutil.rmtree(work)
    return rows
