"""Small copies of a dataset, each with one thing changed, that last as long as their trials."""

import math
import shutil
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from feedrate import console, machine
from feedrate.bench.isolation import heartbeat
from feedrate.dataset import claim
from feedrate.dataset.convert import Conversion
from feedrate.errors import Unsupported
from feedrate.formats.footprint import release
from feedrate.formats.variants import H264, Options
from feedrate.records.fields import IMAGE_MEDIA
from feedrate.records.filenames import CLAIM
from feedrate.records.table import Row, Table, write_table
from feedrate.records.tiling import Tiling
from feedrate.storage import Location, delete, drop_empty_folders

SHORT_SIDE = 256
_MOST_BYTES, _RECODED_VIDEOS = 4e9, 8
# The stored order is a shuffle, so the first few images stand for all. They are repeated.
_LEAST_RECODED, _MOST_RECODED, _RECODED_BYTES = 16, 256, 64_000_000


@dataclass(frozen=True)
class TrialCopy:
    format: str
    start: int  # its first record in the table
    records: int  # or as many as fit
    least: int  # with fewer, its trial could not be compared with the cell's
    shard_size: int | None = None
    shrunk: bool = False  # images as JPEG, or videos, with a short side of at most 256
    keyframe_interval: int | None = None  # videos as H.264
    chunks: dict[str, int] | None = None  # for tiled arrays
    compression: str | None = None
    part: Tiling = ()  # of those arrays

    @property
    def is_recoded(self) -> bool:
        return self.shrunk or bool(self.keyframe_interval)


def subset_table(table: Table, rows: list[Row], path: Path) -> Table:
    write_table(path, table.schema, rows)
    subset = Table(path, table.root, table.staging)
    subset.borrowed = table.borrowed
    return subset


def can_shrink(table: Table) -> bool:
    """Not where boxes, depth or flow are tied to the pixels."""
    images = (f for f in table.schema.payloads if f.name == "image" and f.kind == "bytes")
    return (
        any(f.media and {*f.media} <= {*IMAGE_MEDIA} for f in images) and not table.schema.content
    )


def _is_small(table: Table) -> bool:
    from feedrate.media.decoding import open_stored

    field = next(field for field in table.schema.payloads if field.name == "image")
    records = (record for _, record in table.records(0, min(len(table), 64), [field]))
    sides = [min(open_stored(record["image"])[0].size) for record in records if record]
    return median(sides or [0]) <= SHORT_SIDE * (1.1 if field.media == ("jpeg",) else 0.5)


def _fitting(recipe: TrialCopy, like: Table, folder: Location) -> int:
    """How many of the recipe's records to take, if they are like those of that table."""
    each, room = max(1.0, like.bytes / len(like)), _MOST_BYTES
    if isinstance(folder, Path):
        room = min(room, (shutil.disk_usage(folder.parent).free or math.inf) / 4)
    if (count := min(recipe.records, int(room / each))) < recipe.least:
        raise Unsupported(f"a fair trial needs a copy of {console.size(recipe.least * each)}")
    return count


def _recoded(table: Table, recipe: TrialCopy, folder: Location, work: Path) -> Table:
    from feedrate.sources.recode import recode

    affordable = max(_LEAST_RECODED, _RECODED_BYTES * len(table) // max(1, table.bytes))
    count = min(recipe.records, _MOST_RECODED, affordable)
    if interval := recipe.keyframe_interval:
        count = min(count, _RECODED_VIDEOS)
    few = subset_table(
        table, [*table.rows(recipe.start, recipe.start + count)], work / "few.parquet"
    )
    if not interval and _is_small(few):
        raise Unsupported("the images are small already")
    how = (H264 if interval else "jpeg", SHORT_SIDE if recipe.shrunk else None)
    few = recode(few, *how, work, work / "recoded.parquet", machine.cores(), interval)
    repeated = enumerate(islice(cycle([*few.rows()]), _fitting(recipe, few, folder)))
    rows = [row._replace(name=str(number), group=number) for number, row in repeated]
    return subset_table(few, rows, work / "samples.parquet")


def make(table: Table, recipe: TrialCopy, folder: Location, work: Path) -> float:
    """Converts and verifies, as for any other copy. Gives the mean size of a record."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    if recipe.is_recoded:
        subset = _recoded(table, recipe, folder, work)
    elif recipe.chunks:
        from feedrate.sources.retile import retile

        subset = retile(table, recipe.chunks, work, work / "samples.parquet", recipe.part)
    else:
        rows = [*table.rows(recipe.start, recipe.start + _fitting(recipe, table, folder))]
        subset = subset_table(table, rows, work / "samples.parquet")
    options = Options(recipe.compression)
    conversion = Conversion.prepare(subset, recipe.format, folder, work, recipe.shard_size, options)
    for part in range(parts := len(conversion.plan.shards)):
        conversion.write_part(part, parts)
        heartbeat()
    conversion.write_indices()
    return conversion.finish()["record_bytes"]


def remove(folder: Location) -> None:
    if claim.claimed_id(folder):
        release(folder)
        delete(folder, [CLAIM])
        drop_empty_folders(folder)
