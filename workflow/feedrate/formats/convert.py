"""Writes a dataset in four steps: prepare, parts, index, finish. Each can be run again."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import formats
from feedrate.console import Progress
from feedrate.durable import Finisher, copy, fingerprint, measure, read_json, write_json
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats import claim, receipts
from feedrate.formats.contract import Plan, Written
from feedrate.formats.manifest import (
    LABELS,
    PATH_ENDS,
    PATHS,
    TABLE,
    VERSION,
    Manifest,
    spans_name,
)
from feedrate.formats.options import DEFAULTS, Options, refusal
from feedrate.formats.pieces import Pieces
from feedrate.formats.verify import verify
from feedrate.records.fields import LABEL, Field
from feedrate.records.shards import Shard, part_of, plan_shards
from feedrate.records.spans import SPAN, store_array
from feedrate.records.table import Table
from feedrate.sequences import in_order
from feedrate.storage import Location, concurrency, locate

PLAN = "plan.json"


class Conversion:
    """`work` holds what the steps tell each other, which would make two copies differ."""

    def __init__(self, table: Table, work: Path) -> None:
        saved = read_json(work / PLAN)
        shards = [Shard(**shard) for shard in saved["shards"]]
        self.plan = Plan(saved["format"], locate(saved["folder"]), table, shards, saved["layout"])
        self.id: str = saved["id"]
        self._work, self._format = work, formats.load(saved["format"])
        if library := getattr(self._format, "LIBRARY", None):
            import_module(library)  # now, so that it does not count as conversion time
        self._pieces: Pieces | None = None
        if joined := getattr(self._format, "joined_file", lambda _: None)(self.plan.layout):
            assert isinstance(self.plan.folder, Path)
            self._pieces = Pieces(self.plan.folder, joined, work / "shards" / "joined.json")

    @classmethod
    def prepare(
        cls,
        table: Table,
        name: str,
        folder: Location,
        work: Path,
        shard_size: int | None = None,
        options: Options = DEFAULTS,
    ) -> "Conversion":
        if reason := refusal(name, options):
            raise Unsupported(reason)
        module, shards, folder = (
            formats.load(name),
            plan_shards(table, shard_size),
            folder.absolute(),
        )
        if reason := getattr(module, "obstacle", str)():  # a copy that exists is then left alone
            raise Unsupported(reason)
        try:
            layout = module.choose_layout(table, shards, folder, options) | options.layout
        except Unsupported:
            claim.release(folder)  # it would pass for a copy of the new data
            raise
        plan = Plan(name, folder, table, shards, layout)
        saved = {"format": name, "shards": [asdict(shard) for shard in shards], "layout": layout}
        dataset_id = fingerprint(VERSION, table.id, saved)
        if (read_json(work / PLAN) or {}).get("id") != dataset_id:
            shutil.rmtree(work / "shards", ignore_errors=True)
        write_json(work / PLAN, {"id": dataset_id, "folder": str(folder), **saved})
        claim.claim(folder, dataset_id, module.footprint(plan))
        if create := getattr(module, "create", None):
            create(plan)
        return cls(table, work)

    def write_part(self, part: int = 0, parts: int = 1) -> None:
        shards = part_of(self.plan.shards, part, parts)
        progress = Progress(
            f"{self.plan.format}, part {part + 1} of {parts}", sum(map(len, shards))
        )
        noted = 0.0

        def note(shard: Shard, written: Written, start: float) -> None:
            """A shard is flushed while the next is written, and that time must count only once."""
            nonlocal noted
            before, noted = noted, time.perf_counter()
            written.seconds = written.seconds or noted - max(start, before)
            receipts.save(self._receipt(shard), written)

        with Finisher() as finisher:
            for shard in shards:
                if not self._is_whole(shard):
                    (self.plan.folder / claim.MANIFEST).unlink(missing_ok=True)
                    start = time.perf_counter()
                    written = self._format.write_shard(self.plan, shard)
                    finisher.then(partial(note, shard, written, start))
                progress.advance(len(shard))

    def _receipt(self, shard: Shard) -> Path:
        return self._work / "shards" / f"{shard.name}.json"

    def _written(self, shard: Shard) -> Written:
        return receipts.load(self._receipt(shard))

    def _is_whole(self, shard: Shard) -> bool:
        """Whether an earlier run wrote the shard, and its files are still as written."""
        if not receipts.is_whole(self._receipt(shard)):
            return False
        written = self._written(shard)
        if is_whole := getattr(self._format, "is_whole", None):
            return is_whole(self.plan, shard, written)
        if self._pieces:
            return self._pieces.is_whole(written.files[0])
        try:
            folder, files = self.plan.folder, written.files + written.samples
            return all(in_order(lambda f: measure(folder, f.name) == f, files, concurrency(folder)))
        except FileNotFoundError:
            return False

    def write_indices(self) -> None:
        plan, start = self.plan, time.perf_counter()
        folder, table = plan.folder, plan.table
        files, counts, sizes, seconds, sample_bytes = [], [], [], [], 0
        verify_s = 0.0
        for shard in plan.shards:
            written = self._written(shard)
            files += written.files
            counts.append(len(written.paths))
            sizes.append(sum(len(os.fsencode(path)) for path in written.paths))
            seconds.append(written.seconds)
            verify_s += written.verify_s
            sample_bytes += sum(sample.size for sample in written.samples)

        shifts = [0] * len(plan.shards)
        if self._pieces:
            shifts = [0, *accumulate(piece.size for piece in files)]
            module: Any = self._format
            files = [self._pieces.join(files, partial(module.write_tail, plan, self._written))]

        def spans(field: Field) -> Iterator[Any]:
            for shard, before in zip(plan.shards, np.cumsum([0, *counts]), strict=False):
                rows = receipts.load_spans(self._receipt(shard), field.name)
                rows[rows[:, 0] >= 0, :2] += (before, shifts[shard.number])
                yield rows.view(SPAN)

        def paths() -> Iterator[list[bytes]]:
            return ([*map(os.fsencode, self._written(shard).paths)] for shard in plan.shards)

        ends = (
            before + np.cumsum([*map(len, names)])
            for names, before in zip(paths(), np.cumsum([0, *sizes]), strict=False)
        )
        joined = (np.frombuffer(b"".join(names), "u1") for names in paths())
        files += self._format.write_index(plan, self._written)
        files.append(store_array(folder, PATHS, "u1", sum(sizes), joined))
        files.append(store_array(folder, PATH_ENDS, "<i8", sum(counts), ends))
        for field in table.schema.payloads:
            files.append(store_array(folder, spans_name(field), SPAN, len(table), spans(field)))
        if table.schema.label:
            files.append(store_array(folder, LABELS, "<i8", len(table), table.integers(LABEL)))
        files.append(copy(table.path, folder, TABLE))

        manifest = Manifest(
            folder, plan.format, self.id, table.schema, (*plan.shards,), (*files,), plan.layout
        )
        cost = {
            "write_s": sum(seconds),
            "index_s": time.perf_counter() - start,
            "verify_s": verify_s,
            "disk_bytes": sample_bytes + sum(file.size for file in files),
            "writing": fingerprint(self.id, seconds),  # changes when a shard is written anew
        }
        write_json(self._work / "indexed.json", {"manifest": manifest.to_json(), "cost": cost})

    def verify_part(self, part: int = 0, parts: int = 1) -> float:
        """Gives the seconds that it took."""
        indexed, start = read_json(self._work / "indexed.json"), time.perf_counter()
        manifest = Manifest.from_json(self.plan.folder, indexed["manifest"])
        if problems := verify(manifest, part, parts):
            (self.plan.folder / claim.MANIFEST).unlink(missing_ok=True)
            raise FeedrateError(f"{problems[0]}. The {manifest.format} copy is left unfinished.")
        return time.perf_counter() - start

    def finish(self, verified: Sequence[float] = ()) -> dict[str, Any]:
        """Mark the dataset as finished, and give what it cost.

        `verified` has the result of every `verify_part`. Without it, all is verified now.
        """
        seconds = sum(verified or [self.verify_part()])
        indexed = read_json(self._work / "indexed.json")
        write_json(self.plan.folder / claim.MANIFEST, indexed["manifest"])
        return indexed["cost"] | {
            "verify_s": seconds + indexed["cost"].get("verify_s", 0),
            "seal": indexed["manifest"]["seal"],
            "shards": len(self.plan.shards),
            "in_place": "source" in self.plan.layout,
            "record_bytes": self.plan.table.bytes / len(self.plan.table),
        }
