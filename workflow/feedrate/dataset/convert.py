"""Writes a dataset in four steps: prepare, parts, index, finish. Each can be run again."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.console import Progress
from feedrate.dataset import claim, preparation, shard_receipts, spool, switch
from feedrate.dataset.manifest import IDS_ARE_ROWS, IDS_IN_TABLE, Manifest
from feedrate.dataset.preparation import BASIS, FINISHED, PLAN, Request, receipts_folder
from feedrate.dataset.verify import verify
from feedrate.durable import (
    BackgroundFlusher,
    StoredFile,
    copy,
    fingerprint,
    read_json,
    write_json,
)
from feedrate.errors import FeedrateError
from feedrate.formats import spec_for
from feedrate.formats.spec import WritePlan, WrittenShard
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.records.fields import LABEL, Field
from feedrate.records.filenames import (
    LABELS,
    MANIFEST,
    PATH_ENDS,
    PATHS,
    STAGED,
    TABLE,
    checksums_name,
    spans_name,
)
from feedrate.records.shards import Shard, part_of
from feedrate.records.spans import SPAN, store_array
from feedrate.records.table import Table
from feedrate.storage import Location, locate

INDEXED = "indexed.json"


class Conversion:
    """`work` holds what the steps tell each other, which would make two copies differ.

    An update writes into the dataset's staging folder, and leaves the live version as it is.
    """

    def __init__(self, table: Table, work: Path) -> None:
        saved = read_json(work / PLAN)
        self.id: str = saved["id"]
        self.kept: set[str] = {*saved.get("kept", ())}  # the shards that an update does not write
        self._live_id, self._provenance = saved.get("replaces"), saved.get("provenance", {})
        self._folder = folder = locate(saved["folder"])
        self.plan = WritePlan(
            format=saved["format"],
            folder=folder / STAGED if self._live_id else folder,
            table=table,
            shards=[Shard(**shard) for shard in saved["shards"]],
            layout=saved["layout"],
            work=receipts_folder(work, self.id),
        )
        self._claim = (folder, self._live_id or self.id, saved.get("owner", ""))
        self._work, self._spec = work, spec_for(self.plan)
        if self._spec.library:
            import_module(self._spec.library)  # now, so that it does not count as conversion time

    @classmethod
    def prepare(
        cls,
        table: Table,
        name: str,
        folder: Location,
        work: Path,
        shard_size: int | None = None,
        options: Options = DEFAULTS,
        owner: claim.Owner = claim.UNSHARED,
        provenance: dict[str, Any] | None = None,
        updates: bool = False,
    ) -> "Conversion":
        request = Request(name, folder, shard_size, options, owner, provenance or {}, updates)
        preparation.prepare(table, request, work)
        return cls(table, work)

    def write_part(self, part: int = 0, parts: int = 1) -> None:
        write_together([self], part, parts)

    @property
    def copies_by_shard(self) -> bool:
        """Whether writing a shard reads that shard's payloads, and no others."""
        return (
            not (self._spec.plugin or self._spec.users_shards) and "source" not in self.plan.layout
        )

    def _mark_unfinished(self) -> None:
        claim.check_held(*self._claim)
        if not self._live_id:
            (self._folder / MANIFEST).unlink(missing_ok=True)

    def _receipt(self, shard: Shard) -> Path:
        return self.plan.work / f"{shard.name}.json"

    def _written(self, shard: Shard) -> WrittenShard:
        return shard_receipts.load(self._receipt(shard))

    def _is_whole(self, shard: Shard) -> bool:
        """Whether an earlier run wrote the shard, and its files are still as written."""
        if shard.name in self.kept:
            return True
        has_receipt = shard_receipts.is_whole(self._receipt(shard))
        return has_receipt and self._spec.is_whole(self.plan, shard, self._written(shard))

    def write_indices(self) -> None:
        claim.check_held(*self._claim)
        plan, start = self.plan, time.perf_counter()
        files, path_counts, path_bytes, seconds, verify_s, sample_bytes = [], [], [], [], 0.0, 0
        for written in map(self._written, plan.shards):
            files += written.files
            path_counts.append(len(written.paths))
            path_bytes.append(sum(len(os.fsencode(path)) for path in written.paths))
            seconds.append(written.seconds)
            verify_s += written.verify_s
            sample_bytes += sum(sample.size for sample in written.samples)

        sample_bytes += plan.table.bytes if self._spec.in_database else 0
        offsets = [0] * len(plan.shards)
        if joined := self._spec.join_shards(plan, self._written):
            offsets, files = [0, *accumulate(piece.size for piece in files)], [joined]
        files += self._spec.write_index(plan, self._written)
        files += self._write_paths(path_counts, path_bytes)
        files += self._write_columns([0, *accumulate(path_counts)], offsets)

        manifest = Manifest(
            folder=self._folder,
            format=plan.format,
            id=self.id,
            schema=plan.table.schema,
            shards=tuple(plan.shards),
            files=tuple(files),
            layout=plan.layout,
            provenance=self._provenance,
            format_version=IDS_IN_TABLE if plan.table.has_ids else IDS_ARE_ROWS,
        )
        cost = {
            "write_s": sum(seconds),
            "index_s": time.perf_counter() - start,
            "verify_s": verify_s,
            "disk_bytes": sample_bytes + sum(file.size for file in files),
            **self._basis(fingerprint(self.id, seconds)),
        }
        write_json(self._work / INDEXED, {"manifest": manifest.to_json(), "cost": cost})

    def _basis(self, written: str) -> dict[str, Any]:
        """`writing` names the copy for its trials. Small updates keep it, and add up in `changed`.

        `written` changes when a shard is written anew.
        """
        basis = read_json(self.plan.work / BASIS)
        if not basis or basis["written"] not in (None, written):
            basis = {"writing": written, "changed": 0.0}
        write_json(self.plan.work / BASIS, basis | {"written": written})
        return {key: basis[key] for key in ("writing", "changed")}

    def _write_paths(self, counts: list[int], sizes: list[int]) -> Iterator[StoredFile]:
        """Given each shard's number of paths and their bytes, it holds one shard's at a time."""

        def paths() -> Iterator[list[bytes]]:
            return ([*map(os.fsencode, self._written(shard).paths)] for shard in self.plan.shards)

        joined = (np.frombuffer(b"".join(names), "u1") for names in paths())
        yield store_array(self.plan.folder, PATHS, "u1", sum(sizes), joined)
        ends = (
            before + np.cumsum([*map(len, names)])
            for names, before in zip(paths(), accumulate(sizes, initial=0), strict=False)
        )
        yield store_array(self.plan.folder, PATH_ENDS, "<i8", sum(counts), ends)

    def _write_columns(self, first_paths: list[int], offsets: list[int]) -> Iterator[StoredFile]:
        """A shard counts files and offsets from 0. The arguments say where each really starts."""
        folder, table = self.plan.folder, self.plan.table

        def spans(field: Field) -> Iterator[Any]:
            for shard in self.plan.shards:
                rows = shard_receipts.load_spans(self._receipt(shard), field.name)
                rows[rows[:, 0] >= 0, :2] += (first_paths[shard.number], offsets[shard.number])
                yield rows.view(SPAN)

        for field in table.schema.payloads:
            yield store_array(folder, spans_name(field), SPAN, len(table), spans(field))
            sums = table.checksums(field)
            yield store_array(folder, checksums_name(field), "<u8", len(table), sums)
        if table.schema.label:
            yield store_array(folder, LABELS, "<i8", len(table), table.integers(LABEL))
        yield copy(table.path, folder, TABLE)

    def verify_part(self, part: int = 0, parts: int = 1) -> float:
        """Gives the seconds that it took."""
        claim.check_held(*self._claim)
        indexed, start = read_json(self._work / INDEXED), time.perf_counter()
        manifest = Manifest.from_json(self._folder, indexed["manifest"])
        if self._live_id:
            manifest = replace(manifest, staged=frozenset(switch.staged_names(self._folder)))
        if problems := verify(manifest, part, parts, self.kept):
            self._mark_unfinished()
            state = "as it was" if self._live_id else "unfinished"
            raise FeedrateError(f"{problems[0]}. The {manifest.format} copy is left {state}.")
        return time.perf_counter() - start

    def finish(self, verified: Sequence[float] = ()) -> dict[str, Any]:
        """Mark the dataset as finished, and give what it cost.

        `verified` has the result of every `verify_part`. Without it, all is verified now.
        """
        seconds = sum(verified or [self.verify_part()])
        indexed = read_json(self._work / INDEXED)
        if self._live_id:
            self._switch(self._live_id, indexed["manifest"])
        else:
            with claim.holding(*self._claim):
                # Its date tells a user's rules whether the data has changed.
                if read_json(self._folder / MANIFEST) != indexed["manifest"]:
                    write_json(self._folder / MANIFEST, indexed["manifest"])
        self._spec.went_live(Manifest.from_json(self._folder, indexed["manifest"]))
        write_json(self._work / FINISHED, indexed["manifest"], indent=None)
        return indexed["cost"] | {
            "verify_s": seconds + indexed["cost"]["verify_s"],
            "seal": indexed["manifest"]["seal"],
            "shards": len(self.plan.shards),
            "records": len(self.plan.table),
            "in_place": "source" in self.plan.layout,
            "record_bytes": self.plan.table.bytes / len(self.plan.table),
        }

    def _switch(self, live_id: str, manifest: dict[str, Any]) -> None:
        plan, folder, owner = self.plan, self._folder, self._claim[2]
        if claim.claimed_id(folder) != self.id:  # or else an earlier attempt got further
            claim.check_held(*self._claim)
            samples = {file.name for s in plan.shards for file in self._written(s).samples}
            switch.begin(folder, live_id, manifest, self._spec.footprint(plan), samples)
        switch.complete(folder, owner)


def write_together(conversions: Sequence[Conversion], part: int = 0, parts: int = 1) -> None:
    """For copies of one table with the same shards. Each shard is read once for them all."""
    plan = conversions[0].plan
    due = [s for s in plan.shards if not all(s.name in own.kept for own in conversions)]
    shards, what = part_of(due, part, parts), ", ".join(own.plan.format for own in conversions)
    progress = Progress(f"{what}, part {part + 1} of {parts}", sum(map(len, shards)))
    slow, last_saved = len(conversions) > 1 and spool.is_slow(plan.table), 0.0

    def save_receipt(path: Path, written: WrittenShard, start: float, reading_s: float) -> None:
        """A shard is flushed while the next is written, and that time must count only once."""
        nonlocal last_saved
        before, last_saved = last_saved, time.perf_counter()
        written.seconds = written.seconds or reading_s + last_saved - max(start, before)
        shard_receipts.save(path, written)

    with BackgroundFlusher() as flusher:
        for shard in shards:
            writers = deque(own for own in conversions if not own._is_whole(shard))
            writers.rotate(shard.number)  # the first one waits for the source's disk
            with ExitStack() as stack:
                start = time.perf_counter()
                if slow and len(writers) > 1:
                    work = writers[0]._work
                    stack.enter_context(spool.spooled(plan.table, shard.start, shard.stop, work))
                reading_s = time.perf_counter() - start
                for own in writers:
                    own._mark_unfinished()
                    start = time.perf_counter()
                    written = own._spec.write_shard(own.plan, shard)
                    flusher.then(
                        partial(save_receipt, own._receipt(shard), written, start, reading_s)
                    )
            progress.advance(len(shard))
