"""A plugin's format as a `FormatSpec`. Each split is a folder that only its library knows.

The library writes a whole split at once, so the first shard stands for all. What it wrote is read
back before it gets its place; from then on, the checksums of its files prove it whole.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import Buffer, StoredFile, copy, measure
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats.footprint import Footprint, claim_files, release
from feedrate.formats.info import PLUGIN
from feedrate.formats.plugin.records import fields_in_split, read_back, records_of
from feedrate.formats.spec import Fetcher, FormatSpec, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.plugins import environments
from feedrate.plugins.interface import Records
from feedrate.plugins.registry import Plugin
from feedrate.records.fields import Field, safe_key
from feedrate.records.filenames import PIXELS
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, Integers, Spans, store_array
from feedrate.storage import Location, drop_empty_folders, names_under

_WORK, _ANY, _NONE = "_writing", "(?s).*", "(?!)"


def _write(plugin: Plugin, records: Records, folder: Path) -> float:
    """Gives the seconds that it took, which leave out the start of its process."""
    start = time.perf_counter()
    plugin.module.write(records, folder)
    return time.perf_counter() - start


@contextmanager
def _staging_dir(folder: Location) -> Iterator[Path]:
    """On the dataset's own disk, so that the files need only be renamed."""
    if isinstance(folder, Path):
        (work := folder / _WORK).mkdir(exist_ok=True)
    else:
        work = Path(tempfile.mkdtemp(prefix="feedrate-"))
    try:
        yield work
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _place(work: Path, folder: Location, name: str) -> StoredFile:
    if not isinstance(folder, Path):
        return copy(work / name, folder, name)
    with open(work / name, "rb") as file:
        os.fsync(file.fileno())
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    os.replace(work / name, folder / name)
    return measure(folder, name)


def _choose_layout(plugin: Plugin, plan: WritePlan, options: Options) -> dict[str, Any]:
    table = plan.table
    if not isinstance(plan.folder, Path) and not plugin.reads_s3:
        raise Unsupported(f"{plugin.title} is not read from S3")
    if plugin.offline and not isinstance(table.root, Path):
        raise Unsupported(f"{plugin.title} runs without a network, and the source is on S3")
    fields = {split.name: fields_in_split(table, split) for split in table.splits}
    return {PLUGIN: environments.state(plugin), "fields": fields}


def _footprint(plan: WritePlan) -> Footprint:
    """The files of the splits are added once their names are known."""
    splits = {safe_key(split.name): _NONE for split in plan.table.splits}
    return Footprint(trees={_WORK: _ANY} | splits)


def _write_shard(plugin: Plugin, plan: WritePlan, shard: Shard) -> WrittenShard:
    written = WrittenShard() if shard.number else _write_splits(plugin, plan)
    for field in plan.table.schema.payloads:
        for sizes in plan.table.integers(f"{field.key}.size", shard.start, shard.stop):
            written.extend(field, NO_FILE, 0, sizes)
    return written


def _write_splits(plugin: Plugin, plan: WritePlan) -> WrittenShard:
    release(plan.folder)
    table, written, pixels = plan.table, WrittenShard(), []
    with _staging_dir(plan.folder) as work:
        for split in table.splits:
            records = records_of(table, plan.shards_in(split), plan.layout["fields"][split.name])
            (first := work / "_").mkdir()
            written.seconds += environments.call(plugin, _write, records, first)
            # Moved first, so that a library which stores its own path is found out.
            drop_empty_folders(moved := first.rename(work / safe_key(split.name)))
            start = time.perf_counter()
            try:
                pixels.append(
                    environments.call(plugin, read_back, table, split, records.fields, moved)
                )
            except Unsupported:
                raise
            except FeedrateError as error:
                left = f"The {plan.format} copy is left unfinished"
                raise FeedrateError(f"{str(error).rstrip('.')}. {left}.") from None
            written.verify_s += time.perf_counter() - start
        start = time.perf_counter()
        claim_files(plan.folder, names := sorted(names_under(work)))
        written.files = [_place(work, plan.folder, name) for name in names]
        written.seconds += time.perf_counter() - start
    if any(map(np.any, pixels)):
        written.files.append(store_array(plan.folder, PIXELS, "<u8", len(table), pixels))
    return written


class _PluginFetcher(Fetcher):
    def files(self, field: Field, numbers: Integers, spans: Spans) -> list[str]:
        folder = f"{safe_key(self.split)}/"
        return [file.name for file in self.info.files if file.name.startswith(folder)]

    def fetch(self, field: Field, numbers: Integers, spans: Spans) -> list[Buffer]:
        raise FeedrateError(f"only its own library reads the format {self.info.format}")


def plugin_spec(plugin: Plugin) -> FormatSpec:
    return FormatSpec(
        name=plugin.name,
        obstacle=partial(environments.obstacle, plugin),
        choose_layout=partial(_choose_layout, plugin),
        footprint=_footprint,
        write_shard=partial(_write_shard, plugin),
        read_shard=None,
        fetcher=_PluginFetcher,
        plugin=plugin,
        direct_reads=False,
    )
