"""A plugin's format as a `contract.Format`. Each split is a folder that only its library knows.

The library writes a whole split at once, so the first shard stands for all. What it wrote is read
back before it gets its place; from then on, the checksums of its files prove it whole.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import Stored, copy, measure
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats import claim, plugged_records
from feedrate.formats.contract import Plan, Written
from feedrate.formats.manifest import PIXELS, PLUGIN, Manifest
from feedrate.formats.options import Options
from feedrate.plugins import environments
from feedrate.plugins.interface import Records
from feedrate.plugins.registry import Plugin
from feedrate.records.fields import safe_key
from feedrate.records.shards import Shard
from feedrate.records.spans import NO_FILE, store_array
from feedrate.records.table import Table
from feedrate.storage import Location, drop_empty_folders, names_under

_WORK, _ANY, _NONE = "_writing", "(?s).*", "(?!)"


def _write(plugin: Plugin, records: Records, folder: Path) -> float:
    """Gives the seconds that it took, which leave out the start of its process."""
    start = time.perf_counter()
    plugin.module.write(records, folder)
    return time.perf_counter() - start


@contextmanager
def _workshop(folder: Location) -> Iterator[Path]:
    """On the dataset's own disk, so that the files need only be renamed."""
    if isinstance(folder, Path):
        (work := folder / _WORK).mkdir(exist_ok=True)
    else:
        work = Path(tempfile.mkdtemp(prefix="feedrate-"))
    try:
        yield work
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _place(work: Path, folder: Location, name: str) -> Stored:
    if not isinstance(folder, Path):
        return copy(work / name, folder, name)
    with open(work / name, "rb") as file:
        os.fsync(file.fileno())
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    os.replace(work / name, folder / name)
    return measure(folder, name)


@dataclass(frozen=True)
class Plugged:
    plugin: Plugin

    def obstacle(self) -> str:
        return environments.obstacle(self.plugin)

    def choose_layout(
        self, table: Table, shards: Sequence[Shard], folder: Location, options: Options
    ) -> dict[str, Any]:
        if not isinstance(folder, Path) and not self.plugin.reads_s3:
            raise Unsupported(f"{self.plugin.title} is not read from S3")
        if self.plugin.offline and not isinstance(table.root, Path):
            raise Unsupported(
                f"{self.plugin.title} runs without a network, and the source is on S3"
            )
        fields = {split.name: plugged_records.held(table, split) for split in table.splits}
        return {PLUGIN: environments.state(self.plugin), "fields": fields}

    def footprint(self, plan: Plan) -> claim.Footprint:
        """The files of the splits are added once their names are known."""
        splits = {safe_key(split.name): _NONE for split in plan.table.splits}
        return claim.Footprint(trees={_WORK: _ANY} | splits)

    def write_shard(self, plan: Plan, shard: Shard) -> Written:
        written = Written() if shard.number else self._write_all(plan)
        for field in plan.table.schema.payloads:
            for sizes in plan.table.integers(f"{field.key}.size", shard.start, shard.stop):
                written.extend(field, NO_FILE, 0, sizes)
        return written

    def _write_all(self, plan: Plan) -> Written:
        claim.release(plan.folder)
        table, written, pixels = plan.table, Written(), []
        with _workshop(plan.folder) as work:
            for split in table.splits:
                shards = [shard for shard in plan.shards if shard.split == split.name]
                records = plugged_records.records_of(
                    table, shards, plan.layout["fields"][split.name]
                )
                (first := work / "_").mkdir()
                written.seconds += environments.call(self.plugin, _write, records, first)
                # Moved first, so that a library which stores its own path is found out.
                drop_empty_folders(own := first.rename(work / safe_key(split.name)))
                start, read_back = time.perf_counter(), plugged_records.read_back
                try:
                    given = (table, split, records.fields, own)
                    pixels.append(environments.call(self.plugin, read_back, *given))
                except Unsupported:
                    raise
                except FeedrateError as error:
                    left = f"The {plan.format} copy is left unfinished"
                    raise FeedrateError(f"{str(error).rstrip('.')}. {left}.") from None
                written.verify_s += time.perf_counter() - start
            start = time.perf_counter()
            claim.name_files(plan.folder, names := sorted(names_under(work)))
            written.files = [_place(work, plan.folder, name) for name in names]
            written.seconds += time.perf_counter() - start
        if any(map(np.any, pixels)):
            written.files.append(store_array(plan.folder, PIXELS, "<u8", len(table), pixels))
        return written

    def write_index(self, plan: Plan, written: Callable[[Shard], Written]) -> list[Stored]:
        return []

    def fetched_files(self, manifest: Manifest, split: str, *_: Any) -> list[str]:
        return [f.name for f in manifest.files if f.name.startswith(f"{safe_key(split)}/")]
